"""What a job was asked to do, and whether a stored run can be resumed that way."""

from dataclasses import dataclass
from pathlib import Path

from dist_swsp import defaults, effects
from dist_swsp.data import adding, sources
from dist_swsp.data.dataset import Dataset
from dist_swsp.errors import UserError
from dist_swsp.parallel.engine_settings import EngineSettings
from dist_swsp.recipes import Override, by_key, given, load_settings
from dist_swsp.run import Run, earlier_seen
from dist_swsp.settings import Settings
from dist_swsp.signature import SCORE_TRAITS
from dist_swsp.tasks import task_for

LENGTH = {"train.epochs", "train.max_steps"}
TOKENS = {  # they decide a line's digest, by which a warm start knows what was trained on
    f"data.{name}"
    for name in (
        "pairing",
        "documents",
        "tokenizer",
        "label_prefix",
        "label_separator",
        "ngrams",
        "buckets",
        "weighted",
    )
}
HOUSEKEEPING = {
    f"train.{name}"
    for name in ("checkpoint_every", "checkpoint_minutes", "keep_checkpoints", "log_every", "compile", "cuda_graph")
}


@dataclass(frozen=True)
class Request:
    data: sources.Source | None
    out: Path | None
    recipe: Path | None
    overrides: tuple[Override, ...]
    engine: EngineSettings
    resume: bool

    def stored(self) -> Run | None:
        """The run that is to be continued, if there is one."""
        return Run(self.out) if self.resume and self.out and Run.exists(self.out) else None

    def resolve(self, ranks: int) -> tuple[Settings, Dataset]:
        """The prepared data, and the settings with nothing left open. A resumed run's are the defaults."""
        run = self.stored()
        settings = self._settings(run.settings) if run else self._fresh_settings(ranks)
        self.engine.batch_size(settings.train.batch_size, ranks)  # a conflict need not wait for the data
        earlier = earlier_seen(settings)
        dataset = run.dataset if run and self.data is None else sources.resolve(self.data, settings, earlier)
        if earlier and not run and not settings.train.earlier_data:
            adding.require_most_names(earlier.dataset, dataset)
        samples = task_for(settings, dataset).variants * dataset.sizes["train"]
        if settings.adapt and not (run or settings.train.warm_start):
            settings = defaults.adapted(settings, dataset, samples, given(self.recipe, self.overrides))
        train = settings.train
        train.batch_size = self.engine.batch_size(train.batch_size, ranks) or defaults.batch_size(samples)
        train.valid_every = train.valid_every or min(max(train.epochs // 10, 1), 10)
        if train.relation_loss and not any(SCORE_TRAITS[space.score].bilinear for space in settings.model.signature):
            raise UserError(f"train.relation_loss needs a complex or distmult space, not {settings.model.spaces}.")
        if run:
            _require_same(run, settings, dataset, self)
        return settings, dataset

    def warn_of_unused(self, settings: Settings, dataset: Dataset) -> None:
        effects.warn_of_unused(given(self.recipe, self.overrides), settings, dataset)

    def _settings(self, base: Settings | None) -> Settings:
        settings = load_settings(self.recipe, self.overrides, base, sources.task_of(self.data))
        if settings.train.warm_start:
            settings.train.warm_start = str(Path(settings.train.warm_start).resolve())
            if not Run.exists(Path(settings.train.warm_start)):
                raise UserError(f"This run starts from {settings.train.warm_start}, which is gone. Put it back.")
        return settings

    def _fresh_settings(self, ranks: int) -> Settings:
        """A warm start takes those of its run, and cannot change the model."""
        if not (path := given(self.recipe, self.overrides).get("train.warm_start")):
            return self._settings(None)
        earlier = Run(Path(str(path)))
        earlier.measured()  # it must have one
        if self.data is None and not earlier.dataset.info["generated"]:
            raise UserError("A warm start needs --data: all of it, or only what is new with train.earlier_data=add.")
        base = earlier.settings.model_copy(deep=True)
        base.train.max_steps, base.train.freeze, base.train.valid_every = None, False, None
        base.train.earlier_data = None
        base.train.batch_size = self.engine.batch_size(None, ranks) or base.train.batch_size
        base.data = (sources.prepared(self.data) or earlier.dataset).settings
        settings = self._settings(base)
        before = earlier.settings.model_copy(update={"data": earlier.dataset.settings})
        for key, change in changes(before, settings).items():
            if key in TOKENS | {"task"} or (key.startswith("model.") and key != "model.init_scale"):
                raise UserError(f"A warm start keeps the model and the tokens of {path}, but {change}.")
        return settings


def changes(old: Settings, new: Settings) -> dict[str, str]:
    """A sentence for each key that differs."""
    before, after = by_key(old), by_key(new)
    return {key: f"{key} was {before[key]} and is now {after[key]}" for key in before if before[key] != after[key]}


def _require_same(run: Run, settings: Settings, dataset: Dataset, request: Request) -> None:
    old, new = run.settings.train, settings.train
    samples = task_for(run.settings, run.dataset).variants * run.dataset.sizes["train"]
    longer = new.epochs >= old.epochs and new.steps(samples) >= old.steps(samples)
    allowed = HOUSEKEEPING | LENGTH if longer else HOUSEKEEPING
    refused = [change for key, change in changes(run.settings, settings).items() if key not in allowed]
    if run.autocast != request.engine.torch_autocast.enabled:
        refused.append(f"DeepSpeed's torch_autocast.enabled was {run.autocast} and is now {not run.autocast}")
    if not refused and dataset.info["fingerprint"] != run.dataset.info["fingerprint"]:
        refused = [f"the data in {request.data} is not the data that it was trained on"]
    if refused:
        raise UserError(f"{run.path} can be resumed only as it is or for longer, but {'; '.join(refused)}.")
