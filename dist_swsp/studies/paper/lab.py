"""Trains the models that the paper's exhibits need, each once, and keeps what was measured."""

import gc
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from dist_swsp.config.recipes import load_engine_settings
from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import remove_folder, write_json
from dist_swsp.data.dataset import Dataset
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.runs.run import Run
from dist_swsp.studies import downloads
from dist_swsp.tasks.datasets import resolve
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.training import job
from dist_swsp.training.request import Request

log = logging.getLogger(__name__)

GRAPHS, RATINGS = ("wn18rr", "fb15k-237"), ("ml-100k", "ml-1m")
VARIED = {"seed", "task", "model.spaces", "model.k", "model.score"}
ROUTED = 2048  # queries at a time

Result = dict[str, Any]


def parse_epochs(pairs: Sequence[str]) -> dict[str, int]:
    """Parse the values of --epochs, such as "wn18rr=10", into epochs by dataset."""
    found = dict(pair.partition("=")[::2] for pair in pairs)
    for name, count in found.items():
        if name not in downloads.SOURCES or not count.isdecimal() or not int(count):
            raise UserError(f"--epochs takes one of {', '.join(downloads.SOURCES)} and a number, as in wn18rr=10.")
    return {name: int(count) for name, count in found.items()}


@dataclass(frozen=True)
class Lab:
    """Gives the results of a recipe on a dataset, and trains only the models whose results `out` lacks."""

    out: Path
    data: Path
    seeds: int
    epochs: dict[str, int]
    overrides: tuple[str, ...]
    group: Group

    def __post_init__(self) -> None:
        for key in {override.partition("=")[0] for override in self.overrides} & VARIED:
            raise UserError(f"{key} is what the exhibits compare, so it cannot be set here.")

    def results(self, dataset: str, recipe: str, *changes: str) -> list[Result]:
        """Return the results of a recipe with some `changes`, one for each seed. All ranks must call it together."""
        budget = [f"train.epochs={self.epochs[dataset]}"] if dataset in self.epochs else []
        overrides = *changes, *budget, "train.refit=false", "train.evidence=false", *self.overrides
        return [self._result(dataset, Path(recipe), (*overrides, f"seed={seed}")) for seed in range(self.seeds)]

    def _result(self, dataset: str, recipe: Path, overrides: tuple[str, ...]) -> Result:
        """Load or compute one result. Its file is named by a hash of the settings and data, so exhibits share it."""
        settings = load_settings(recipe, overrides)
        data = self.group.once(lambda: self._prepared(dataset, settings), patient=True)
        key = settings.model_dump_json() + data.facts.fingerprint
        name = f"{dataset}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
        folder, kept = self.out / "runs" / name, self.out / "results" / f"{name}.json"
        if not self.group.once(kept.exists):
            log.info("%s on %s: %s", recipe, dataset, " ".join(overrides))
            request = Request(str(data.path), folder, recipe, overrides, load_engine_settings(), resume=True)
            run, metrics = job.train(request, self.group)
            result = {"settings": run.settings.model_dump(), **metrics, **self._analyse(run, dataset)}
            self.group.once(lambda: self._keep(kept, result, folder))
            gc.collect()  # the engine's reference cycles would keep the tables
        return self.group.once(lambda: json.loads(kept.read_bytes()))

    def _prepared(self, name: str, settings: Settings) -> Dataset:
        """Return a dataset, and download it if it is missing. All seeds share one split."""
        if not (self.data / name).exists():
            downloads.fetch(name, self.data / name, overrides=downloads.SOURCES[name].in_the_paper)
        return resolve(self.data / name, settings.model_copy(update={"seed": 0}))

    def _analyse(self, run: Run, dataset: str) -> Result:
        model = run.open_model(self.group.once(run.measured), self.group)
        if dataset in RATINGS:
            return {"train_hidden": run.problem().evaluate(model, "test", known=["train"])}
        return {"routes": _routes(model, run)} if model.gated else {}

    def _keep(self, path: Path, result: Result, run: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        write_json(path, result)
        remove_folder(run)  # all of them would take tens of gigabytes


@torch.no_grad()
def _routes(model: SwitchSpaces, run: Run) -> dict[str, Counter[str]]:
    """Count, for each relation, the test queries that use each combination of geometries."""
    problem, found = run.problem(), dict[str, Counter[str]]()
    loader = problem.loader(["test"], ROUTED)
    for samples in islice(loader.batches(), loader.steps_per_epoch):
        batch = problem.batch(samples, 1, model.group.device)
        names = problem.relation_names(batch.relations.cpu().numpy())
        routes = model.route(batch.queries, batch.relations).spaces_BK.tolist()
        for (name, _), spaces in zip(names, routes, strict=True):
            found.setdefault(name, Counter())["".join(sorted(model.spaces[i].kind for i in spaces))] += 1
    return found
