"""Counts a run's evidence, and fits its gate and its probabilities. What an earlier job has stored is not redone."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dist_swsp.config.engine import EngineSettings
from dist_swsp.core import storage
from dist_swsp.data.dataset import SPLITS
from dist_swsp.evidence import store
from dist_swsp.evidence.store import Fitted
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.scorer import TorchScorer
from dist_swsp.runs.run import Run
from dist_swsp.training import gating, rehearsal

log = logging.getLogger(__name__)


def fit(run: Run, model: SwitchSpaces, reload: Callable[[], object], engine: EngineSettings) -> None:
    """Store all that the measured `model` needs besides its weights. All ranks must call it together.

    A rehearsal takes the model's memory, and `reload` then reads its weights again.
    """
    group, started = model.group, time.perf_counter()
    if not group.once(run.gate.exists):
        found, split = None, "valid"
        needs_slice = run.experts and not run.problem().valid_suits_gate
        if needs_slice and group.once(lambda: rehearsal.is_possible(run), patient=True):
            log.info("Rehearsing without a slice of train, from which the gate will learn to weigh the evidence.")
            for table in model.tables:
                table.arrays.clear()
            with rehearsal.rehearsed(run, group, engine) as (other, its_model):
                trained = other.settings.train.epochs / run.settings.train.epochs
                found, split = _fit_on(other, its_model, rehearsal.SLICE, trained), "a slice of train"
            for table in its_model.tables:
                table.arrays.clear()
            model.allocate()
            reload()
        elif run.dataset.measured["valid"]:
            found = _fit_on(run, model, "valid")
        found = found or Fitted(None, {}, {"queries": 0, "used": False})
        about = found.about | {"fitted_on": split, "seconds": time.perf_counter() - started}
        group.once(lambda: replace(found, about=about).write(run.gate, run.id))
        group.check()
    count(run, group, refit=False)
    group.once(lambda: _tidy(run), patient=True)


def count(run: Run, group: Group, refit: bool) -> None:
    """Count what the measured or the refitted model is trained on, if the run's gate has a use for it."""
    if group.once(lambda: bool((fitted := run.fitted()) and fitted.gate)):
        _count(run, group, run.counts(refit), SPLITS if refit else SPLITS[:1])


def _fit_on(run: Run, model: SwitchSpaces, split: str, trained: float = 1) -> Fitted | None:
    group, problem, experts = model.group, run.problem(), None
    known = SPLITS[: SPLITS.index(split) + 1]  # the test split must have no say
    if not (exams := list(problem.exams(split, problem.gate_queries, known))):
        return None
    if run.experts:
        _count(run, group, run.counts(refit=False), SPLITS[:1])
        experts = run.experts(store.read(run.counts(refit=False), run.id)[0])
    sheet = gating.sheet_of(TorchScorer(model), experts, exams)
    arguments = experts, problem.relations, problem.counts_answers, run.settings.seed, trained
    return group.once(lambda: gating.fitted(sheet, *arguments), patient=True)


def _count(run: Run, group: Group, folder: Path, splits: Sequence[str]) -> None:
    def share(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        found = group.each(lambda: list(map(function, parts[group.rank :: group.size])), patient=True)
        group.check()
        return [found[number % group.size][number // group.size] for number in range(len(parts))]

    if run.experts and not group.once(folder.exists):
        arrays = run.experts.count(run.dataset, splits, share)
        group.once(lambda: store.write(folder, arrays, run.id), patient=True)


def _tidy(run: Run) -> None:
    """Remove the rehearsal, and counts that the gate has no use for."""
    is_used = (fitted := run.fitted()) and fitted.gate
    for folder in filter(Path.exists, [run.evidence / "rehearsal", *[run.counts(refit=False)] * (not is_used)]):
        storage.remove_folder(folder)
