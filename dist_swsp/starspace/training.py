"""Implements `starspace train`, which trains on every line of one file, in one process."""

import logging
import math
import os
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import cast

import torch

from dist_swsp.config.engine import EngineSettings
from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.starspace import models
from dist_swsp.starspace.flags import SHAPE, Flags, resolve, settings_for
from dist_swsp.starspace.inputs import files, paths, require_apart
from dist_swsp.starspace.models import TorchTextModel
from dist_swsp.tasks.datasets import write_dataset
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.preparing import prepare
from dist_swsp.tasks.text.problem import Texts
from dist_swsp.tasks.text.vocabulary import Vocabulary
from dist_swsp.training.learner import Learner
from dist_swsp.training.loop import Loop, Progress
from dist_swsp.training.objective import objective

log = logging.getLogger(__name__)

STEPS = 100  # in an epoch, unless that makes the batch too small or too large
MIN_BATCH, MAX_BATCH = 8, 1024
FREE_SCORES = 50 * MAX_BATCH  # scores that cost a step next to nothing
MAX_NEGATIVES = 256  # negatives that are drawn to use them


def train(given: Flags, group: Group) -> None:
    """Train a model as the flags say, and write it to -model."""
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
        fixed = Vocabulary(initial.names, settings.data) if initial else None
        write = partial(prepare, fixed=fixed, labels=True)
        dataset = cast(TextDataset, write_dataset(Path(scratch), sources, settings, write))
        log.info("%s", dataset.summary())
        _take_hints(flags, settings, dataset)
        problem = Texts(settings, dataset, ["train"])
        model = TorchTextModel.of(problem.new_model(group), Vocabulary.of(dataset))
        model.spaces.initialise()
        if initial:
            initial.fill(model)
        EpochLoop(problem, model, flags).train()
    log.info("Saving %s and %s.tsv", out, out)
    models.Stored.of(model, flags).save(out)


def _require_inputs_kept(flags: Flags) -> None:
    """Refuse to save over the examples. The -initModel may be replaced, which continues a model in place."""
    saved = [flags["model"]]
    if flags["saveEveryEpoch"] and flags["saveTempModel"]:
        saved += [f"{flags['model']}_epoch{epoch}" for epoch in range(1, flags["epoch"])]
    inputs = {flag: paths(flags, flag) for flag in ("trainFile", "validationFile") if flags[flag]}
    require_apart("model", [name + ending for name in saved for ending in ("", ".tsv")], inputs)


def _take_hints(flags: Flags, settings: Settings, dataset: TextDataset) -> None:
    """Choose the batch size, the negatives and the threads, for which StarSpace's flags are only hints."""
    train, examples = settings.train, dataset.sizes["train"]
    train.batch_size = max(min(max(examples // STEPS, MIN_BATCH), MAX_BATCH), min(flags["batchSize"], examples))
    # The original draws anew for every five examples. A larger batch that shares as few learns less.
    train.negatives = max(train.negatives, min(FREE_SCORES // train.batch_size, MAX_NEGATIVES))
    if train.optimizer == "sgd":
        # The original's rate is for one example, and its gradient skips a bag's division. The cap spares the labels.
        train.lr *= train.batch_size * min((dataset.facts.mean_features - 1) ** settings.model.bag_power, 2)
    torch.set_num_threads(min(flags["thread"], torch.get_num_threads()))
    log.info(
        "-batchSize, -thread and -maxNegSamples are hints, and -negSearchLimit is a minimum: batches of %d share %d "
        "negatives, on %d thread(s).",
        *(train.batch_size, train.negatives, torch.get_num_threads()),
    )


class EpochLoop(Loop):
    """Reports, validates and saves after each epoch, as the original does."""

    def __init__(self, problem: Texts, model: TorchTextModel, flags: Flags) -> None:
        train = problem.settings.train
        loader = problem.loader(["train"], train.batch_size or 1)
        train.log_every, train.valid_every, train.compile = loader.steps_per_epoch, 1, False
        learner = Learner(model.spaces, train, EngineSettings())
        super().__init__(problem, learner, loader, Progress(finished=not flags["epoch"]), None)
        fall = 1 - flags["termLr"] / flags["lr"]
        self.decay_steps = self.last / fall if fall > 0 else math.inf
        self.deadline = time.monotonic() + flags["maxTrainTime"]
        self.text_model, self.flags, self.best_loss = model, flags, math.inf

    @property
    def epoch(self) -> int:
        """The epoch of the latest step, counted from 0."""
        return (self.progress.step - 1) // self.loader.steps_per_epoch

    def attend(self, late: bool) -> None:
        progress, flags = self.progress, self.flags
        speed = progress.samples / progress.seconds
        log.info("Epoch %d: train error %.8f, %.0f samples/s", self.epoch, self.mean_loss, speed)
        progress.samples, progress.seconds, self.dashboard.seconds_before = 0, 0.0, 0.0  # the rate is of one epoch
        if self.problem.dataset.sizes["valid"]:
            log.info("Validation error: %.8f", loss := self._validation_loss())
            self.best_loss, progress.stale = min(self.best_loss, loss), progress.stale + (loss > self.best_loss)
        if early := late or progress.stale > flags["validationPatience"]:
            log.info("Stopping early: -%s is reached.", "maxTrainTime" if late else "validationPatience")
        progress.finished = early or progress.step >= self.last
        if flags["saveEveryEpoch"] and not progress.finished:
            path = Path(flags["model"] + f"_epoch{self.epoch + 1}" * flags["saveTempModel"])
            models.Stored.of(self.text_model, flags).save(path)

    def divergence(self) -> str:
        return f"The loss became NaN or infinite in epoch {self.epoch}. Try a lower -lr."

    @torch.no_grad()
    def _validation_loss(self) -> float:
        """Return the mean loss on the validation file, with the same random draws each time."""
        problem = Texts(self.problem.settings, cast(TextDataset, self.problem.dataset), ["train"])
        loader, total = problem.loader(["valid"], self.loader.batch_size), 0.0
        with closing(loader.batches()) as stream:
            for step, samples in enumerate(islice(stream, loader.steps_per_epoch), 1):
                batch = problem.batch(samples, step, self.group.device)
                total += batch.size * objective(self.model(batch), batch, self.model, self.settings).loss.item()
        return total / loader.samples
