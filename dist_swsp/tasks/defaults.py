"""The one place where settings are layered. Each layer replaces those before it.

1. The plain defaults, in config/settings.py.
2. The task's defaults.
3. The defaults that follow the data, which docs/training.md lists.
4. The settings of a run that is resumed or started from, in place of 3.
5. The recipe, and then the KEY=VALUE arguments.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from dist_swsp.config.recipes import Override, Values, by_key, given, settings_from
from dist_swsp.config.settings import Settings, TrainSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.tasks.registry import TASKS, problem_for, task_named
from dist_swsp.tasks.rules import default_focus, for_growing

BATCH = 4096  # the largest default batch on one rank
VALIDATING = 0.03  # the share of the training time that validation may take
OVERHEAD = 1024  # besides scoring its negatives, a training sample costs about as much as scoring this many
ABOUT_GATE = "model.combine", "model.trunk", "model.gate"
ABOUT_SPACES = "model.spaces", "model.k", "model.score", "model.grown", *ABOUT_GATE


def load_settings(
    recipe: Path | None = None,
    overrides: Sequence[Override] = (),
    base: Settings | None = None,
    task: str = "kg",
    dataset: Dataset | None = None,
    only_data: bool = False,
    ranks: int = 1,
) -> Settings:
    """Layer the settings. `base` is a stored run's, and `task` counts if no layer names one.

    With a `dataset`, the defaults that depend on the data are filled in too. With `only_data`, the scores and the loss
    are not checked, so torch is not imported.
    """
    chosen = {"task": task} | (by_key(base) if base else {}) | given(recipe, overrides)
    own = task_named(chosen["task"])
    if only_data:
        return _suited_to_task(own.defaults | chosen)
    settings = _with_model(defaults := own.defaults, chosen)
    if dataset and settings.adapt and not base:
        if not decides_spaces(chosen):
            settings = _with_model(defaults := defaults | own.spaces_for(dataset), chosen)
        grown = chosen.get("model.grown", settings.model.can_grow and not _decides_gate(chosen))
        if grown or not (settings.model.gated and dataset.facts.generated):  # the demo shows the plain defaults
            defaults = defaults | own.training_for(settings, dataset, chosen)
        if grown:
            problem = problem_for(settings, dataset)
            density = dataset.samples / (problem.candidates or problem.features)  # documents are not counted
            defaults = defaults | for_growing(defaults, density, own.repeats(dataset), default_focus(settings))
        settings = _with_model(defaults, chosen)
    if dataset:
        train = settings.train
        if not chosen.get("train.batch_size"):
            _choose_batch(train, dataset.samples, ranks if settings.adapt else 1, chosen)
        train.valid_every = train.valid_every or _epochs_between_validations(settings, dataset)
    return settings


def _epochs_between_validations(settings: Settings, dataset: Dataset) -> int:
    """Validate ten times in a run, or as few as two if that would take too much of its time.

    A patience counts validations, so a run that is given one makes them all.
    """
    train, candidates = settings.train, problem_for(settings, dataset).candidates
    queries = min(train.valid_samples, dataset.samples_per_record * dataset.sizes.get("valid", 0))
    in_epochs = queries * candidates / (dataset.samples * (train.negatives + OVERHEAD))
    affordable = min(math.ceil(in_epochs / VALIDATING), math.ceil(train.epochs / 2))
    return max(min(train.epochs // 10, 10), 1, 0 if train.patience else affordable)


def _choose_batch(train: TrainSettings, samples: int, ranks: int, chosen: Values) -> None:
    """Let the batch grow with the ranks. Higher rates and more negatives then make up for the fewer steps."""
    most = max(2 ** round(math.log2(samples / 64)), 256)
    on_one_rank = min(train.batch_size or BATCH, most)
    train.batch_size = min(on_one_rank * ranks, most)
    if (growth := train.batch_size / on_one_rank) > 1:
        if "train.negatives" not in chosen:
            train.negatives *= 2
        if "train.lr" not in chosen and train.optimizer in ("adam", "rmsprop"):
            train.lr = round(train.lr * growth**0.5, 3)


def decides_spaces(chosen: Values) -> bool:
    """Tell whether the user has said something about the spaces or the gate."""
    return any(key.startswith(ABOUT_SPACES) for key in chosen)


def _decides_gate(chosen: Values) -> bool:
    """Tell whether the user has asked for some form of the learned gate."""
    return any(key.startswith(ABOUT_GATE) and key != "model.gate_dim" for key in chosen)


def _with_model(defaults: Values, chosen: Values) -> Settings:
    """Check the scores and the loss, and fill in the defaults that depend on the scores."""
    from dist_swsp.model import losses, scores

    values = defaults | chosen
    if "model.score" in values and not scores.score_named(values["model.score"]).curved:
        values.setdefault("model.spaces", "E200")
    settings = _suited_to_task(values)
    losses.loss_named(settings.train.loss)
    by_distance = [scores.score_of(space).distance for space in settings.model.signature]
    if settings.model.biases is None:
        settings.model.biases = any(by_distance)
    return settings


def _suited_to_task(values: Values) -> Settings:
    """Build the settings, and refuse any that only other tasks accept."""
    settings, plain = settings_from(values.items()), by_key(Settings.model_validate({}))
    task = task_named(settings.task)
    foreign = {entry for other in TASKS.values() for entry in other.own_settings} - set(task.own_settings)
    for key, value in by_key(settings).items():
        if value != plain[key] and {key, f"{key}={value}"} & foreign:
            raise UserError(f"Invalid setting: {key} does not apply to --task {settings.task}.")
    return settings
