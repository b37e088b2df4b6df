"""`starspace train`: every line of one file, an epoch at a time, in one process."""

import logging
import math
import os
import tempfile
import time
from collections.abc import Generator
from contextlib import closing
from itertools import islice
from pathlib import Path

import torch

from dist_swsp.batch import Batch
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.loader import Loader
from dist_swsp.errors import UserError
from dist_swsp.parallel.engine_settings import EngineSettings
from dist_swsp.parallel.group import Group
from dist_swsp.run import new_model
from dist_swsp.settings import Settings
from dist_swsp.starspace import models
from dist_swsp.starspace.flags import SHAPE, Flags, resolve, settings_for
from dist_swsp.starspace.inputs import files, paths, require_apart
from dist_swsp.tasks import task_for
from dist_swsp.text.model import TextModel
from dist_swsp.text.prepare import prepare
from dist_swsp.text.vocabulary import Vocabulary
from dist_swsp.training.learner import Learner, objective

log = logging.getLogger(__name__)

STEPS = 100  # in an epoch, unless that makes the batch too small or too large
SMALLEST, LARGEST = 8, 1024
SPARE = 50 * LARGEST  # scores that cost a step next to nothing
MOST = 256  # negatives that are drawn to use them


def train(given: Flags, group: Group) -> None:
    out = Path(given["model"])
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise UserError(f"-model {out} must name a file in a folder that exists and can be written.")
    initial = models.load(Path(given["initModel"]), given) if given.get("initModel") else None
    flags = resolve(given, initial.flags if initial else {}, SHAPE)
    settings = settings_for(flags)
    inputs = {"train": "trainFile", "valid": "validationFile"}
    _require_inputs_kept(flags)
    sources = {split: files(flags, flag, settings) for split, flag in inputs.items() if flags[flag]}
    with tempfile.TemporaryDirectory() as scratch:
        prepare(
            sources,
            Path(scratch),
            settings,
            False,
            Vocabulary(initial.names, settings.data) if initial else None,
            labels=True,
        )
        dataset = Dataset(Path(scratch))
        log.info("%s", dataset.summary())
        _take_hints(flags, settings, dataset)
        model = TextModel(new_model(settings, dataset, group), Vocabulary.of(dataset))
        model.spaces.initialise()
        if initial:
            initial.fill(model)
        _fit(model, flags, settings, dataset)
    log.info("Saving %s and %s.tsv", out, out)
    models.Stored.of(model, flags).save(out)


def _require_inputs_kept(flags: Flags) -> None:
    """Refuse to save over the examples. The -initModel may be replaced, which continues a model in place."""
    saved = [flags["model"]]
    if flags["saveEveryEpoch"] and flags["saveTempModel"]:
        saved += [f"{flags['model']}_epoch{epoch}" for epoch in range(1, flags["epoch"])]
    inputs = {flag: paths(flags, flag) for flag in ("trainFile", "validationFile") if flags[flag]}
    require_apart("model", [name + ending for name in saved for ending in ("", ".tsv")], inputs)


def _take_hints(flags: Flags, settings: Settings, dataset: Dataset) -> None:
    train, examples = settings.train, dataset.sizes["train"]
    train.batch_size = max(min(max(examples // STEPS, SMALLEST), LARGEST), min(flags["batchSize"], examples))
    # The original draws anew for every five examples. A larger batch that shares as few learns less.
    train.negatives = max(train.negatives, min(SPARE // train.batch_size, MOST))
    if train.optimizer == "sgd":
        # The original's rate is for one example, and its gradient skips a bag's division. The cap spares the labels.
        train.lr *= train.batch_size * min((dataset.info["mean_features"] - 1) ** settings.model.bag_power, 2)
    torch.set_num_threads(min(flags["thread"], torch.get_num_threads()))
    log.info(
        "-batchSize, -thread and -maxNegSamples are hints, and -negSearchLimit is a minimum: batches of %d share %d "
        "negatives, on %d thread(s).",
        *(train.batch_size, train.negatives, torch.get_num_threads()),
    )


def _fit(model: TextModel, flags: Flags, settings: Settings, dataset: Dataset) -> None:
    learner, best, impatience = Learner(model.spaces, settings.train, EngineSettings()), math.inf, 0
    steps = -(-dataset.sizes["train"] // (settings.train.batch_size or 1))
    deadline, fall = time.monotonic() + flags["maxTrainTime"], max(1 - flags["termLr"] / flags["lr"], 0)
    with closing(_batches(settings, dataset, "train", model.spaces.group.device)) as batches:
        for epoch in range(flags["epoch"]):
            if epoch and flags["saveEveryEpoch"]:
                models.Stored.of(model, flags).save(Path(flags["model"] + f"_epoch{epoch}" * flags["saveTempModel"]))
            started, losses, samples = time.monotonic(), [], 0
            for step, batch in enumerate(islice(batches, steps), epoch * steps):
                losses.append(learner.step(batch, step + 1, 1 - fall * step / (steps * flags["epoch"])).loss)
                samples += batch.size
                if late := time.monotonic() > deadline:
                    break
            if not math.isfinite(loss := torch.stack(losses).mean().item()):
                raise UserError(f"The loss became NaN or infinite in epoch {epoch}. Try a lower -lr.")
            log.info("Epoch %d: train error %.8f, %.0f samples/s", epoch, loss, samples / (time.monotonic() - started))
            if dataset.sizes["valid"]:
                log.info("Validation error: %.8f", loss := _validation_loss(model, settings, dataset))
                best, impatience = min(best, loss), impatience + (loss > best)
            if late or impatience > flags["validationPatience"]:
                log.info("Stopping early: -%s is reached.", "maxTrainTime" if late else "validationPatience")
                return


@torch.no_grad()
def _validation_loss(model: TextModel, settings: Settings, dataset: Dataset) -> float:
    """With the same draws each time."""
    steps = -(-dataset.sizes["valid"] // (settings.train.batch_size or 1))
    with closing(_batches(settings, dataset, "valid", model.spaces.group.device)) as batches:
        losses = (
            batch.size * objective(model.spaces(batch), batch, model.spaces, settings.train).loss.item()
            for batch in islice(batches, steps)
        )
        return sum(losses) / dataset.sizes["valid"]


def _batches(settings: Settings, dataset: Dataset, split: str, device: torch.device) -> Generator[Batch, None, None]:
    task = task_for(settings, dataset)
    loader = Loader(dataset.shards([split]), task.variants, settings.train.batch_size or 1, settings.seed)
    with closing(loader.batches()) as stream:
        for step, samples in enumerate(stream, 1):
            yield task.batch(samples, step, device)
