"""A run's folder: settings, data, checkpoints and metrics. It holds all that it needs, so it can be moved."""

import shutil
from pathlib import Path

from dist_swsp import checkpoint
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.graph import DIRECTIONS
from dist_swsp.errors import UserError
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.settings import Settings
from dist_swsp.storage import new_folder, read_versioned, write_json

FORMAT = 1


class Run:
    def __init__(self, path: Path) -> None:
        if not (path / "settings.json").is_file():
            raise UserError(f"{path} is not a run: it has no settings.json.")
        stored = read_versioned(path / "settings.json", FORMAT)
        self.path, self.settings, self.dataset = path, Settings(**stored["settings"]), Dataset(path / "data")
        self.checkpoints, self.refit, self.metrics = path / "checkpoints", path / "refit", path / "metrics.json"

    @staticmethod
    def create(path: Path, settings: Settings, dataset: Dataset) -> None:
        with new_folder(path) as folder:
            for file in dataset.files():
                copy = folder / "data" / file.relative_to(dataset.path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            write_json(folder / "settings.json", {"format": FORMAT, "settings": settings.model_dump()})

    def new_model(self, group: Group) -> SwitchSpaces:
        relations = DIRECTIONS * self.dataset.relations
        return SwitchSpaces(self.settings.model, self.dataset.entities, relations, group, self.settings.seed)

    def load_model(self, source: Path, group: Group) -> SwitchSpaces:
        model = self.new_model(group)
        group.each(lambda: checkpoint.load(source, model.tables, dict(model.named_parameters())))
        return model

    def measured(self) -> Path:
        """The checkpoint that the metrics describe: the best on validation, or else the last."""
        steps = checkpoint.steps(self.checkpoints)
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet.")
        best = checkpoint.read_state(checkpoint.folder(self.checkpoints, steps[-1]))["progress"]["best_step"]
        return checkpoint.folder(self.checkpoints, best or steps[-1])

    def serving(self) -> Path:
        """The checkpoint that answers queries: the refitted one, if that is finished."""
        for step in checkpoint.steps(self.refit)[-1:]:
            if checkpoint.read_state(checkpoint.folder(self.refit, step))["progress"]["finished"]:
                return checkpoint.folder(self.refit, step)
        return self.measured()
