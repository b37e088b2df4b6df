"""A run's folder: settings, data, checkpoints and metrics. It holds all that it needs, so it can be moved."""

import filecmp
import json
import logging
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dist_swsp.config.recipes import flatten, settings_from
from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import LOCK, contents, new_folder, read_versioned, require_free, sync, write_json
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.seen import Seen
from dist_swsp.evidence import store
from dist_swsp.evidence.experts import Experts
from dist_swsp.evidence.shortlist import Evidence
from dist_swsp.evidence.store import Fitted
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.scorer import TorchScorer
from dist_swsp.runs import checkpoint
from dist_swsp.runs.checkpoint import Checkpoint
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.problem import Problem
from dist_swsp.tasks.questions import Questions
from dist_swsp.tasks.registry import problem_for, task_named

log = logging.getLogger(__name__)

FORMAT = 3
RESIDENT = 2**28  # the most parameters of a model that is held in memory, where it takes three times their size


class Run:
    """A stored run. It has a measured model and, if the data was split for the user, a refit on all of the data."""

    def __init__(self, path: Path) -> None:
        if not self.exists(path):
            raise UserError(f"{path} is not a run: it has no settings.json.")
        stored = read_versioned(path / "settings.json", FORMAT)
        self.path, self.dataset = path, open_dataset(path / "data")
        self.settings = settings_from([("train.evidence", False), *flatten(stored["settings"])])  # new in format 3
        self.task = task_named(self.settings.task)
        self.autocast: bool = stored["autocast"]  # the one engine setting that changes the result
        self.checkpoints, self.refit, self.metrics = path / "checkpoints", path / "refit", path / "metrics.json"
        self.evidence, self.gate = path / "evidence", path / "evidence" / "gate"
        self.id: str | None = stored.get("id")  # its checkpoints carry it. Format 1 has none
        self.identity = [self.id, self.dataset.facts.fingerprint]
        if stored.get("data", self.identity[1]) != self.identity[1]:
            raise UserError(f"{self.dataset.path} is not the data that {path} was trained on. Put that back.")
        self.inherited, self.origin = path / "inherited", dict[str, Any]()  # inheritance.py describes them
        if self.inherited.exists():
            self.origin = read_versioned(self.inherited / "origin.json", FORMAT)
            for split, counts in self.origin["splits"].items():
                self.dataset.rank_only(split, self.inherited / split, counts["measured"])
        elif self.id and self.settings.train.warm_start and checkpoint.steps(self.checkpoints):
            raise UserError(f"{self.inherited} is missing. It lists what the model has seen, so put it back.")
        self._warned = False

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / "settings.json").is_file()

    @staticmethod
    def require_room(path: Path, dataset: Dataset | None = None) -> None:
        """Refuse a folder that holds anything, except the copy of the dataset that a killed job had just made."""
        half_made = path.is_dir() and (path / LOCK).exists() and contents(path) == [path / "data"]
        if not (half_made and (dataset is None or _is_copy(path / "data", dataset))):
            require_free(path, "Choose another --out" + ", or continue it with --resume." * Run.exists(path))

    @staticmethod
    def create(path: Path, settings: Settings, autocast: bool, dataset: Dataset) -> None:
        """Fill a folder that this process has locked. It becomes a run with the last file."""
        Run.require_room(path, dataset)
        if not (path / "data").exists():
            with new_folder(path / "data") as folder:
                for file in dataset.files():
                    copy = folder / file.relative_to(dataset.path)
                    copy.parent.mkdir(exist_ok=True)
                    sync(shutil.copyfile(file, copy))
        write_settings(path, settings, autocast, uuid.uuid4().hex, dataset)

    def replace_settings(self, settings: Settings) -> None:
        write_settings(self.path, settings, self.autocast, self.id, self.dataset)

    def checkpoint(self, root: Path, step: int) -> Checkpoint:
        """Open one of the run's checkpoints, and refuse one that another run wrote."""
        found = Checkpoint(checkpoint.folder(root, step))
        if found.state.get("owner") != self.id:
            raise UserError(f"{found.path} was written by another run than {self.path}. Move it away.")
        return found

    def newest(self, root: Path) -> Checkpoint | None:
        steps = checkpoint.steps(root)
        return self.checkpoint(root, steps[-1]) if steps else None

    def problem(self, splits: Sequence[str] = SPLITS[:1]) -> Problem:
        return problem_for(self.settings, self.dataset, splits)

    def open_model(self, source: Checkpoint, group: Group, held: int = 0) -> SwitchSpaces:
        """Open a model for ranking.

        Several ranks each load their share. One rank loads a model of up to `held` parameters, and reads a larger one
        from its files as it is needed.
        """
        model = self.problem(self.splits(source)).new_model(group)
        parameters = dict(model.named_parameters())
        source.verify(group, only_weights=True)
        if group.size == 1 and model.parameter_count() > held:
            source.attach(model.tables, parameters)
        else:
            model.allocate()
            group.each(lambda: source.load(model.tables, parameters))
        return model

    def questions(
        self, group: Group | None = None, resident: bool = False, evidence: bool = True, split: str = ""
    ) -> Questions:
        """Open the model that answers queries, or the one that measures a `split`.

        A `resident` one is held in memory if it is small, to answer faster.
        """
        source = (group := group or Group()).once(self.measured if split else self.serving)
        model = self.open_model(source, group, RESIDENT * resident)
        scorer = TorchScorer(model, resident and not model.tables[0].read)
        weighed = self.open_evidence(source.path.parent == self.refit, split) if evidence else None
        fitted = self.fitted() if evidence or self.gate.exists() else None  # the embeddings can do without it
        calibration = fitted.calibrations.get("gate" if weighed else "embeddings") if fitted else None
        parts = scorer, self.trained(source), weighed, calibration
        return self.task.questions()(self.path, self.settings, self.dataset, *parts)

    @property
    def experts(self) -> type[Experts] | None:
        """The class of the run's evidence experts, or None if it has only embeddings."""
        return self.task.experts(self.dataset) if self.settings.train.evidence else None

    def counts(self, refit: bool) -> Path:
        """Return the folder of what the experts have counted for the measured or the refitted model."""
        return self.evidence / ("refit" if refit else "measured")

    def fitted(self) -> Fitted | None:
        """Return the gate and the probabilities. An unfinished run has none, and nor has one of an older format."""
        is_due = self.metrics.exists() and "evidence" in self.read_metrics()
        return Fitted.read(self.gate, self.id) if is_due or self.gate.exists() else None

    def open_evidence(self, refit: bool = False, split: str = "") -> Evidence | None:
        """Open the evidence of the measured or the refitted model, if it has any, to answer or to measure a split."""
        fitted, folder = self.fitted(), self.counts(refit)
        if not (self.experts and fitted and fitted.gate and (folder.exists() or self.metrics.exists())):
            return None
        return Evidence(self.experts(store.read(folder, self.id)[0]), fitted.gate, split == fitted.about["fitted_on"])

    def measured(self) -> Checkpoint:
        """Return the checkpoint that the metrics describe: the best on validation, or else the last."""
        last = self.newest(self.checkpoints)
        if not last:
            raise UserError(f"{self.path} is unfinished: it has no checkpoint yet.")
        step = last.progress["best_step"] or last.progress["step"]
        if (best := checkpoint.folder(self.checkpoints, step)).exists():
            return self.checkpoint(self.checkpoints, step)
        log.warning("The best checkpoint, %s, was removed. Using %s.", best, last.path)
        return last

    def has_refit(self) -> bool:
        refitted = self.newest(self.refit)
        return bool(refitted and refitted.progress["finished"])

    def wants_refit(self) -> bool:
        """Tell whether the run ends with a refit on all of its data."""
        facts, settings = self.dataset.facts, self.settings.train
        ours = facts.split_by_us and self.dataset.holds_out and not facts.generated
        return ours and settings.refit and not settings.max_steps

    def serving(self) -> Checkpoint:
        """Return the checkpoint that answers queries: the refitted one, if that is finished."""
        found = (self.has_refit() and self.newest(self.refit)) or self.measured()
        if self.wants_refit() and self.metrics.exists() and not self.has_refit():
            self._warn("its refit on all the data has not ended", found)
        self.warn_if_unfinished(found)
        return found

    def warn_if_unfinished(self, used: Checkpoint) -> None:
        if (last := self.newest(self.checkpoints)) and not last.progress["finished"]:
            self._warn(f"its training has not ended, and was last saved at step {last.progress['step']}", used)
        elif not self.metrics.exists():
            self._warn("it has not been measured", used)

    def _warn(self, reason: str, used: Checkpoint) -> None:
        if not self._warned:
            message = "%s is unfinished: %s. This uses the model of step %d. --resume finishes the run."
            log.warning(message, self.path, reason, used.progress["step"])
        self._warned = True

    def seen(self, refit: bool) -> Seen:
        """Return all that the measured or the refitted model has been trained on."""
        splits, stage = (SPLITS, "refit") if refit else (SPLITS[:1], "measured")
        if self.origin:
            inherited = self.inherited / f"{stage}.parquet"
            return Seen(self.dataset, splits, (inherited,), complete=self.origin["complete"][stage])
        return self._seen_in_format_1(refit, ()) if self.settings.train.warm_start else Seen(self.dataset, splits)

    def seen_in_training(self) -> Seen:
        """Return all that the model which answers queries has been trained on."""
        return self.seen(self.has_refit())

    def _seen_in_format_1(self, refit: bool, later: tuple[Path, ...]) -> Seen:
        """Work out what a model of format 1 has seen from the runs before it, since that format has no full list."""
        splits, listed = SPLITS if refit else SPLITS[:1], tuple(self.path.glob("inherited.parquet"))
        if not self.settings.train.warm_start:
            return Seen(self.dataset, splits)
        path = Path(self.settings.train.warm_start)
        if path in later or not Run.exists(path) or (earlier := Run(path)).id:
            return Seen(self.dataset, splits, listed, complete=False)
        from_refit = earlier.wants_refit() and (refit or not self.dataset.holds_out)  # its refit may be gone since
        before = earlier._seen_in_format_1(from_refit, (*later, path))
        return Seen(self.dataset, splits, listed, before, before.complete)

    def read_metrics(self) -> dict[str, Any]:
        """Return the content of metrics.json, which only a finished run has."""
        if not self.metrics.is_file():
            last = self.newest(self.checkpoints)
            saved = f"was last saved at step {last.progress['step']}" if last else "has no checkpoint"
            raise UserError(f"{self.path} is unfinished: it {saved}, and has no metrics. Continue it with --resume.")
        return json.loads(self.metrics.read_bytes())

    def trained(self, source: Checkpoint) -> dict[str, int]:
        """Count the names, at the start of each vocabulary, that a checkpoint knows by their facts or features."""
        return self.dataset.counts if source.path.parent == self.refit else self.dataset.known

    def splits(self, source: Checkpoint) -> Sequence[str]:
        """Name the splits that a checkpoint was trained on."""
        return SPLITS if source.path.parent == self.refit else SPLITS[:1]


def earlier_seen(settings: Settings) -> Seen | None:
    """Return the records that a warm start's measured model inherits as seen, or None without a warm start."""
    return Run(Path(settings.train.warm_start)).seen(refit=False) if settings.train.warm_start else None


def write_settings(path: Path, settings: Settings, autocast: bool, run_id: str | None, dataset: Dataset) -> None:
    about = {"format": FORMAT, "id": run_id, "data": dataset.facts.fingerprint}
    write_json(path / "settings.json", about | {"settings": settings.model_dump(), "autocast": autocast})


def _is_copy(folder: Path, dataset: Dataset) -> bool:
    names = {str(file.relative_to(dataset.path)) for file in dataset.files()}
    found = {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}
    return found == names and len(filecmp.cmpfiles(folder, dataset.path, names, shallow=False)[0]) == len(names)
