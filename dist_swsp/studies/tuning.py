"""Searches settings on validation data with Optuna, and writes the best as a recipe."""

import copy
import gc
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from dist_swsp.config.engine import EngineSettings
from dist_swsp.config.recipes import SHIPPED, by_key, given, nested
from dist_swsp.config.settings import Settings
from dist_swsp.core import storage
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.ops import keyed
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.interrupts import Stopped
from dist_swsp.runs.inheritance import inherit
from dist_swsp.runs.run import Run
from dist_swsp.tasks.defaults import decides_spaces, load_settings
from dist_swsp.training.fit import Fit
from dist_swsp.training.request import Request, changes

log = logging.getLogger(__name__)

RANDOM_TRIALS = 6  # trials before the search is guided by their results
UNPRUNED_TRIALS = 3  # the first ones always run to their end
MARK = "# The best trial of `swsp tune`"  # begins a recipe of ours

Ranges = dict[str, BaseDistribution]  # by the setting's key


class NoLock(JournalFileOpenLock):
    """Replaces Optuna's lock, which would outlive a killed job. Our lock on the folder keeps other jobs out."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class TrialFit(Fit):
    """Trains one trial. It saves nothing, and is pruned when it falls behind the earlier trials."""

    def __init__(self, run: Run, group: Group, engine_settings: EngineSettings, trial: optuna.Trial) -> None:
        super().__init__(run, group, engine_settings)
        self.trial = trial

    def finish(self) -> str:
        """Train, give the study the best validation metric, and return a summary for the log."""
        self.train()
        self.trial.study.tell(self.trial, self.progress.best_mrr)
        return f"{self.problem.metric.upper()} {self.progress.best_mrr:.4f} in {self.progress.seconds:.0f} s"

    def _validate(self) -> None:
        super()._validate()
        percent = round(10 * self.progress.step / self.last) * 10  # trials may differ in their steps
        if percent not in self.trial.study.get_trials(deepcopy=False)[self.trial.number].intermediate_values:
            self.trial.report(self.progress.best_mrr, percent)
        if self.progress.step < self.last and self.trial.should_prune():
            raise optuna.TrialPruned

    def _save(self) -> None:
        pass


def tune(request: Request, out: Path, search: Path | None, trials: int, minutes: float | None, group: Group) -> Path:
    """Continue the study in `out` until it has that many trials or the time is up, and return the recipe's path."""
    started, recipe = time.monotonic(), out / "recipe.yaml"
    with _open_study(request, out, search) as (run, study, ranges):
        request = replace(request, data=run.dataset.path)
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # it was cut short, and is run again
            study.tell(trial.number, state=TrialState.FAIL)
        while (done := len(study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))) < trials:
            if done and minutes and time.monotonic() - started > 60 * minutes:
                break
            seed = keyed.key(run.settings.seed, "trial", done) % 2**32
            study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
            _run_trial(study.ask(ranges if done else {}), f"{done + 1} of {trials}", request, run, group)
            _write_recipe(recipe, request, run, study)
        _write_recipe(recipe, request, run, study)  # a job may have been killed just after its last trial
    if not recipe.exists():
        raise UserError("No trial finished. Their messages are above.")
    return recipe


@contextmanager
def _open_study(request: Request, out: Path, search: Path | None) -> Iterator[tuple[Run, optuna.Study, Ranges]]:
    """Lock and open the study in `out`, or create it.

    It yields a run that holds the data and the starting settings but is never trained, the study, and the ranges.
    """
    settings, dataset = request.resolve(1)
    if not dataset.measured["valid"]:
        raise UserError("The data has no validation split to tune on.")
    searched, fixed = given(search or SHIPPED / f"search/{settings.task}.yaml", ()), set(given(None, request.overrides))
    if not search and (decides_spaces(given(request.recipe, request.overrides)) or not settings.adapt):
        fixed.add("model.spaces")
    fixed |= {key for key in searched if key.startswith("model.") and settings.train.warm_start}
    searched = {key: values for key, values in searched.items() if key not in fixed}
    ranges = {key: _range(key, values, request, settings) for key, values in searched.items()}
    if not ranges:
        raise UserError("Every searched setting is fixed, so there is nothing to tune.")
    _require_own_folder(out, dataset)
    (out / "start").mkdir(parents=True, exist_ok=True)
    with storage.lock(out), storage.lock(out / "start"):
        if not Run.exists(out / "start"):
            Run.create(out / "start", settings, request.engine.torch_autocast.enabled, dataset)
        inherit(Run(out / "start"))
        run, journal = Run(out / "start"), _journal(out / "trials.jsonl")
        if not run.dataset.measured["valid"]:
            raise UserError("The earlier model may have seen all of the validation split, so it cannot be tuned on.")
        optuna.logging.set_verbosity(logging.WARNING)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=UNPRUNED_TRIALS, n_warmup_steps=30)
        study = optuna.create_study(
            storage=journal, study_name="swsp", direction="maximize", pruner=pruner, load_if_exists=True
        )
        refused = list(changes(run.settings, settings).values())
        refused += ["the data differs"] * (run.dataset.facts.fingerprint != dataset.facts.fingerprint)
        refused += ["other settings are searched"] * (study.user_attrs.get("searched", searched) != searched)
        if refused:
            raise UserError(f"{out} holds another search: {'; '.join(refused)}. Choose another --out.")
        study.set_user_attr("searched", searched)
        log.info("%s", dataset.summary())
        request.warn_of_unused(settings, dataset)
        yield run, study, ranges


def _require_own_folder(out: Path, dataset: Dataset) -> None:
    """Refuse a folder unless it is free, or holds a search whose files are the only ones that would be replaced."""
    start = out / "start"
    if Run.exists(start) and not Run(start).checkpoints.exists():
        storage.require_own(out / "recipe.yaml", MARK.encode(), "recipe of this search")
    elif out.is_dir() and storage.contents(out) == [start]:  # a job was killed as it began
        Run.require_room(start, dataset)
    else:
        storage.require_free(out)


def _journal(path: Path) -> JournalStorage:
    """Open the journal of trials, without the part of a line that a killed job may have left at its end."""
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    return JournalStorage(JournalFileBackend(str(path), NoLock(str(path))))


def _range(key: str, values: Any, request: Request, start: Settings) -> BaseDistribution:
    """Return a distribution from a list of choices, from `low`, `high` and `log`, or from a `factor`.

    A factor spans that much on either side of the starting value.
    """
    if not key.startswith(("model.", "train.")):
        raise UserError(f"{key} cannot be searched: only settings of the model and of training can.")

    def checked(value: Any) -> Any:
        try:
            settings = load_settings(request.recipe, [*request.overrides, (key, value)], task=start.task)
        except UserError as error:
            raise UserError(f"The search cannot try {key}={value}. {error}") from None
        return by_key(settings)[key]

    try:
        if isinstance(values, list):
            return CategoricalDistribution(list(map(checked, values)))
        if "factor" in values:
            middle = by_key(start)[key]
            return FloatDistribution(middle / values["factor"], middle * values["factor"], log=True)
        bounds = {name: checked(values[name]) for name in ("low", "high")}
        return (IntDistribution if isinstance(bounds["low"], int) else FloatDistribution)(**values | bounds)
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(f"{key} needs a list of choices, a low and a high, or a factor: {error}") from None


def _run_trial(trial: optuna.Trial, place: str, request: Request, start: Run, group: Group) -> None:
    chosen, run, quiet = _chosen(trial, start.settings), copy.copy(start), logging.getLogger(Fit.__module__)
    engine_settings = request.engine.model_copy(deep=True)
    engine_settings.tensorboard.enabled, quiet.disabled = False, True
    try:
        run.settings, _ = replace(request, overrides=(*request.overrides, *chosen.items())).resolve(1)
        outcome = TrialFit(run, group, engine_settings, trial).finish()
    except Stopped as stop:
        raise Stopped(stop.number, "Repeat the command to continue.") from None
    except (optuna.TrialPruned, UserError) as error:  # such as a loss that diverged
        outcome = f"pruned. {error}".rstrip(". ")
        trial.study.tell(trial, state=TrialState.PRUNED)
    finally:
        quiet.disabled = False
    gc.collect()  # the engine's reference cycles would keep the tables
    tried = " ".join(f"{key}={value}" for key, value in chosen.items())
    log.info("Trial %s, %s: %s", place, tried or "as given", outcome)


def _chosen(trial: optuna.Trial | FrozenTrial, start: Settings) -> dict[str, Any]:
    """Return a trial's settings. A rate comes with its optimizer, whose default would otherwise depend on the trial."""
    sampled = {key for key, values in trial.distributions.items() if isinstance(values, FloatDistribution)}
    chosen = {key: float(f"{value:.2g}") if key in sampled else value for key, value in trial.params.items()}
    if "train.lr" in chosen:
        chosen.setdefault("train.optimizer", start.train.optimizer)
    return chosen


def _write_recipe(path: Path, request: Request, run: Run, study: optuna.Study) -> None:
    if not study.get_trials(states=[TrialState.COMPLETE]):
        return
    chosen = {"task": run.settings.task} | given(request.recipe, request.overrides)
    chosen |= _chosen(study.best_trial, run.settings)
    with storage.new_file(path) as scratch:
        head = f"{MARK}, with {study.best_value:.4f} on a sample of the validation split.\n"
        scratch.write_text(head + yaml.safe_dump(nested(chosen.items()), sort_keys=False, allow_unicode=True), "utf-8")
