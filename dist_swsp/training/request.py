"""What a job was asked to do, and whether a stored run can be resumed that way."""

from dataclasses import dataclass
from pathlib import Path

from dist_swsp.config.engine import EngineSettings
from dist_swsp.config.recipes import Override, by_key, given
from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.sources import Source, is_prepared
from dist_swsp.model.scores import score_of
from dist_swsp.runs.inheritance import require_most_names
from dist_swsp.runs.run import Run, earlier_seen
from dist_swsp.tasks.datasets import open_dataset, resolve, task_of
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.effects import warn_of_unused
from dist_swsp.tasks.registry import task_named

LENGTH = {"train.epochs", "train.max_steps"}
EVIDENCE = "train.evidence"  # it does not change the embeddings, so a resumed run may turn it on or off
# Preparing takes these from the earlier dataset itself, unless they are given anew.
FROM_DATASET = "features", "user_features", "feature_columns", "user_feature_columns"
HOUSEKEEPING = {
    f"train.{name}"
    for name in ("checkpoint_every", "checkpoint_minutes", "keep_checkpoints", "log_every", "compile", "cuda_graph")
}


@dataclass(frozen=True)
class Request:
    """The arguments of `swsp train`."""

    data: Source | None
    out: Path | None
    recipe: Path | None
    overrides: tuple[Override, ...]
    engine: EngineSettings
    resume: bool

    def stored(self) -> Run | None:
        """Return the run that is to be continued, if there is one."""
        return Run(self.out) if self.resume and self.out and Run.exists(self.out) else None

    def resolve(self, ranks: int) -> tuple[Settings, Dataset]:
        """Prepare the data, and decide every setting. If a run is resumed, its settings are the defaults."""
        run = self.stored()
        base = run.settings if run else self._warm_start_base(ranks)
        settings = self._settings(base)
        batch_size = self.engine.batch_size(settings.train.batch_size, ranks)  # a conflict need not wait for the data
        earlier = earlier_seen(settings)
        if earlier and base and not run:
            _require_same_model(base.model_copy(update={"data": earlier.dataset.settings}), settings)
        dataset = run.dataset if run and self.data is None else resolve(self.data, settings, earlier)
        if earlier and not run and not settings.train.earlier_data:
            require_most_names(earlier.dataset, dataset)
        settings = self._settings(base, dataset, 1 if batch_size else ranks)
        settings.train.batch_size = batch_size or settings.train.batch_size
        if settings.train.relation_loss and not any(score_of(space).bilinear for space in settings.model.signature):
            raise UserError(f"train.relation_loss needs a complex or distmult space, not {settings.model.spaces}.")
        if run:
            _require_same(run, settings, dataset, self)
        return settings, dataset

    def warn_of_unused(self, settings: Settings, dataset: Dataset) -> None:
        warn_of_unused(given(self.recipe, self.overrides), settings, dataset)

    def _settings(self, base: Settings | None, dataset: Dataset | None = None, ranks: int = 1) -> Settings:
        settings = load_settings(self.recipe, self.overrides, base, task_of(self.data), dataset, ranks=ranks)
        if settings.train.warm_start:
            settings.train.warm_start = str(Path(settings.train.warm_start).resolve())
            if not Run.exists(Path(settings.train.warm_start)):
                raise UserError(f"This run starts from {settings.train.warm_start}, which is gone. Put it back.")
        return settings

    def _warm_start_base(self, ranks: int) -> Settings | None:
        """Return the settings that a warm start takes over from its run."""
        if not (path := given(self.recipe, self.overrides).get("train.warm_start")):
            return None
        earlier = Run(Path(str(path)))
        earlier.measured()  # it must have one
        if self.data is None and not earlier.dataset.facts.generated:
            raise UserError("A warm start needs --data: all of it, or only what is new with train.earlier_data=add.")
        base = earlier.settings.model_copy(deep=True)
        base.train.max_steps = base.train.valid_every = base.train.earlier_data = None
        base.train.freeze = False
        base.train.batch_size = self.engine.batch_size(None, ranks) or base.train.batch_size
        base.data = (open_dataset(Path(str(self.data))) if is_prepared(self.data) else earlier.dataset).settings
        base.data = base.data.model_copy(update=dict.fromkeys(FROM_DATASET))
        return base


def changes(old: Settings, new: Settings) -> dict[str, str]:
    """Describe in a sentence each setting that differs."""
    before, after = by_key(old), by_key(new)
    return {key: f"{key} was {before[key]} and is now {after[key]}" for key in before if before[key] != after[key]}


def _require_same_model(earlier: Settings, settings: Settings) -> None:
    fixed = {"task", *task_named(earlier.task).fixed_settings}
    for key, change in changes(earlier, settings).items():
        if key in fixed or (key.startswith("model.") and key != "model.init_scale"):
            raise UserError(
                f"A warm start keeps the model and the tokens of {settings.train.warm_start}, but {change}."
            )


def _require_same(run: Run, settings: Settings, dataset: Dataset, request: Request) -> None:
    old, new, samples = run.settings.train, settings.train, run.dataset.samples
    longer = new.epochs >= old.epochs and new.steps(samples) >= old.steps(samples)
    allowed = {EVIDENCE, *HOUSEKEEPING, *(LENGTH if longer else ())}
    if request.data is not None:  # the fingerprint tells whether their content is the same
        allowed = allowed | {"data.features", "data.user_features"}
    refused = [change for key, change in changes(run.settings, settings).items() if key not in allowed]
    if run.autocast != request.engine.torch_autocast.enabled:
        refused.append(f"DeepSpeed's torch_autocast.enabled was {run.autocast} and is now {not run.autocast}")
    if not refused and dataset.facts.fingerprint != run.dataset.facts.fingerprint:
        advice = "Leave out --data to continue on the run's own copy"
        refused = [f"the data in {request.data} is not the data that it was trained on, or is split anew. {advice}"]
    if refused:
        raise UserError(f"{run.path} can be resumed only as it is or for longer, but {'; '.join(refused)}.")
