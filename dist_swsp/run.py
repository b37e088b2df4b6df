"""A run's folder: settings, data, checkpoints and metrics. It holds all that it needs, so it can be moved."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

from dist_swsp import checkpoint
from dist_swsp.checkpoint import Checkpoint
from dist_swsp.data.dataset import Dataset
from dist_swsp.errors import UserError
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.recipes import flatten, settings_from
from dist_swsp.settings import Settings
from dist_swsp.storage import new_folder, read_versioned, remove_folder, sync, write_json
from dist_swsp.tasks import task_for

log = logging.getLogger(__name__)

FORMAT = 1


def new_model(settings: Settings, dataset: Dataset, group: Group) -> SwitchSpaces:
    """A model whose tables have no rows yet."""
    task = task_for(settings, dataset)
    return SwitchSpaces(settings.model, task.features, task.relations, group, settings.seed)


class Run:
    def __init__(self, path: Path) -> None:
        if not self.exists(path):
            raise UserError(f"{path} is not a run: it has no settings.json.")
        stored = read_versioned(path / "settings.json", FORMAT)
        self.path, self.dataset = path, Dataset(path / "data")
        self.settings = settings_from(flatten(stored["settings"]))
        self.autocast: bool = stored["autocast"]  # the one engine setting that changes the result
        self.checkpoints, self.refit, self.metrics = path / "checkpoints", path / "refit", path / "metrics.json"

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / "settings.json").is_file()

    @staticmethod
    def create(path: Path, settings: Settings, autocast: bool, dataset: Dataset) -> None:
        """Fill a folder that this process has locked. It becomes a run with the last file."""
        if (path / "data").exists():  # a job was killed just after copying it
            remove_folder(path / "data")
        with new_folder(path / "data") as folder:
            for file in dataset.files():
                copy = folder / file.relative_to(dataset.path)
                copy.parent.mkdir(exist_ok=True)
                sync(shutil.copyfile(file, copy))
        Run.write_settings(path, settings, autocast)

    @staticmethod
    def write_settings(path: Path, settings: Settings, autocast: bool) -> None:
        write_json(path / "settings.json", {"format": FORMAT, "settings": settings.model_dump(), "autocast": autocast})

    def open_model(self, source: Checkpoint, group: Group, held: int = 0) -> SwitchSpaces:
        """For ranking. Several ranks load their shares. One reads blocks as it needs them, past `held` numbers."""
        model = new_model(self.settings, self.dataset, group)
        parameters = dict(model.named_parameters())
        if group.size == 1 and model.parameter_count() > held:
            source.attach(model.tables, parameters)
        else:
            model.allocate()
            group.each(lambda: source.load(model.tables, parameters))
        return model

    def measured(self) -> Checkpoint:
        """The checkpoint that the metrics describe: the best on validation, or else the last."""
        last = newest(self.checkpoints)
        if not last:
            raise UserError(f"{self.path} has no checkpoint yet.")
        best = checkpoint.folder(self.checkpoints, last.progress["best_step"] or last.progress["step"])
        if best.exists():
            return Checkpoint(best)
        log.warning("The best checkpoint, %s, was removed. Using %s.", best, last.path)
        return last

    def serving(self) -> Checkpoint:
        """The checkpoint that answers queries: the refitted one, if that is finished."""
        refitted = newest(self.refit)
        return refitted if refitted and refitted.progress["finished"] else self.measured()

    def read_metrics(self) -> dict[str, Any]:
        """Return the content of metrics.json, which only a finished run has."""
        if not self.metrics.is_file():
            raise UserError(f"{self.path} is not finished: it has no metrics.json. Continue it with --resume.")
        return json.loads(self.metrics.read_bytes())

    def trained(self, source: Checkpoint) -> dict[str, int]:
        """How many names at the start of each vocabulary this checkpoint was trained on."""
        return self.dataset.info if source.path.parent == self.refit else self.dataset.info["in_train"]


def newest(root: Path) -> Checkpoint | None:
    steps = checkpoint.steps(root)
    return Checkpoint(checkpoint.folder(root, steps[-1])) if steps else None
