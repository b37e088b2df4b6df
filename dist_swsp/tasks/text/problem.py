"""Defines the batches and the metrics of the text task."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Loader, Samples
from dist_swsp.data.sampling import Sampler, corrections, count_negatives
from dist_swsp.model.losses import loss_named
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ranking.exams import Exam
from dist_swsp.ranking.negatives import lacks
from dist_swsp.tasks.problem import Problem, bag_memory
from dist_swsp.tasks.text import pairs
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.drawing import KeyedRandom, digests, draw, with_dropout
from dist_swsp.tasks.text.evaluation import exams, means
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.pairs import Side
from dist_swsp.tasks.text.records import ExampleRecords
from dist_swsp.tasks.text.vocabulary import Vocabulary


class Texts(Problem):
    """Ranks labels, words or documents for lines. Negatives are labels, words, or the targets of other lines."""

    dataset: TextDataset
    records = ExampleRecords

    def __init__(self, settings: Settings, dataset: TextDataset, splits: Sequence[str]) -> None:
        if loss_named(loss := settings.train.loss).exhaustive and not dataset.settings.single_targets:
            raise UserError(f"Invalid setting: train.loss={loss} needs targets that are single labels or words.")
        tables = 1 if settings.model.shared_tables else 2
        super().__init__(settings, dataset, splits, [*dataset.vocabularies] * tables)
        self.data, self.vocabulary = dataset.settings, dataset.all_names
        self.candidates = dataset.counts[self.data.ranked]
        self.shift = pairs.query_shift(settings.model, self.vocabulary)
        self.samplers: dict[str, Sampler] = {}
        self.others: Iterator[Samples] = iter(())
        self.step = -1  # that `others` has reached

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        examples, train = Examples.of(samples.records), self.settings.train
        draws = KeyedRandom(keyed.key(self.settings.seed, "pairs", step), samples.positions)
        queries, targets = draw(examples, self.data, draws)
        if self.data.single_targets:
            sampler, own = self._sampler(self.data.ranked), targets.ids
            drawn = sampler.draw(step)
            wanted, negatives = Bags(to_device(own, device)), Bags(to_device(drawn, device))
            valid = lacks(Side(examples, examples.bags > 0).history(self.vocabulary), np.arange(len(examples)), drawn)
            odds = sampler.odds(own), sampler.odds(drawn)
        else:
            thinned = with_dropout(targets, train.target_dropout, draws, "target")
            wanted = Bags.of(thinned.bags(self.settings.model), device)
            negatives, valid = self._targets_of_others(targets, step, device)
            odds = np.zeros(len(wanted), np.float32), np.zeros(len(negatives), np.float32)
        if self.data.word_weight and self.data.pairing != "words":  # each kind of sample has its own negatives
            sampler, window = self._sampler("words"), examples.window
            own = examples.features[examples.count().cumsum() - 1]  # a window's centre is the last feature of its line
            drawn = sampler.draw(step)
            negatives = Bags.joined([negatives, Bags(to_device(drawn, device))])
            valid = np.hstack([valid & ~window[:, None], (own[:, None] != drawn) & window[:, None]])
            odds = np.where(window, sampler.odds(own), odds[0]), np.append(odds[1], sampler.odds(drawn))
        bags = Bags.of(
            with_dropout(queries, train.dropout, draws, "query").bags(self.settings.model, self.shift), device
        )
        parts = {"targets": wanted, "negatives": negatives, "valid": to_device(valid, device)}
        weights = None if (examples.weight == 1).all() else to_device(examples.weight.copy(), device)
        log_odds = corrections(self.settings, device, *odds)
        return self.new_batch(samples, step, bags, log_odds=log_odds, weights=weights, **parts)

    def exams(self, split: str, samples: int | None, known: Sequence[str]) -> Iterator[Exam]:
        return exams(self, split, samples)

    def means(self, totals: np.ndarray) -> dict[str, float]:
        return means(totals)

    def popularity(self, split: str) -> np.ndarray | None:
        return np.array(self.dataset.column(self.data.ranked, "count")) if self.data.single_targets else None

    def held_out(self, records: pa.Table, size: int) -> np.ndarray:
        """A line stays if no other has its label, as that label's presence would give the answer away."""
        held = super().held_out(records, size)
        if self.data.pairing == "input" and self.data.single_targets:
            lines = Examples.of(records)
            line, labels = lines.line[lines.bags > 0], lines.features[lines.bags > 0]
            held[line[~np.isin(labels, labels[~held[line]])]] = False
        return held

    @cached_property
    def words(self) -> Vocabulary:
        return Vocabulary.of(self.dataset)

    def protocol(self, split: str) -> dict[str, Any]:
        if self.data.single_targets:
            return {"candidates": f"{self.data.ranked} in train", "hidden": [split]}
        return {"candidates": "the split's documents", "hidden": []}

    def extra_memory(self, model: SwitchSpaces, samples: int) -> int:
        lines = samples + count_negatives(self.candidates, self.settings)
        members, widest = lines * self.dataset.facts.mean_features * (1 + model.k), max(s.dim for s in model.spaces)
        return bag_memory(members, model, self.features, widest)

    def _sampler(self, kind: str) -> Sampler:
        if kind not in self.samplers:
            refit, facts = len(self.splits) == len(SPLITS), self.dataset.facts
            counts = self.dataset.column(kind, "total" if refit else "count").to_numpy()
            trained = counts if refit else counts[: facts.in_train[kind]]
            self.samplers[kind] = Sampler(trained, self.settings, facts.labels * (kind == "words"))
        return self.samplers[kind]

    @cached_property
    def _negatives_loader(self) -> Loader:
        """The loader of the lines whose targets are the negatives. Every rank reads the same ones in a step."""
        shards = self.dataset.line_shards(self.splits)
        lines = len(ExampleRecords(shards))
        steps = -(-lines // self.settings.train.negatives)  # of equal size, so that none is left with very few
        return Loader(shards, 1, -(-lines // steps), keyed.key(self.settings.seed, "others"), records=ExampleRecords)

    def _targets_of_others(self, targets: Side, step: int, device: torch.device) -> tuple[Bags, np.ndarray]:
        """Return the targets of other lines as negatives, and a mask of those that are valid for each sample.

        A negative is not valid if it equals the target, or comes from a line with the same digest.
        """
        if step != self.step + 1:
            self.others = self._negatives_loader.batches(step)
        samples, self.step = next(self.others), step
        others = Examples.of(samples.records)
        draws = KeyedRandom(keyed.key(self.settings.seed, "others", step), samples.positions)
        negatives = draw(others, self.data, draws)[1]
        other_line = targets.examples.digest[:, None] != others.digest
        valid = other_line & (digests(targets)[:, None] != digests(negatives))
        thinned = with_dropout(negatives, self.settings.train.target_dropout, draws, "target")
        return Bags.of(thinned.bags(self.settings.model), device), valid
