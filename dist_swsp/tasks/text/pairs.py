"""Draws a query and a target from each line, and makes bags of them for the model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from dist_swsp.config.settings import DataSettings, ModelSettings
from dist_swsp.core.batch import Bags, to_device
from dist_swsp.ops import keyed
from dist_swsp.ranking.history import History
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.tokens import within


class KeyedRandom(NamedTuple):
    """Gives uniform random numbers from 0 to 1 that depend only on a key, their use and the lines' positions."""

    key: int
    positions: np.ndarray

    def by_line(self, use: str) -> np.ndarray:
        """Return a number for each line."""
        return self._at(use, self.positions)

    def by_feature(self, use: str, examples: Examples) -> np.ndarray:
        """Return a number for each feature."""
        return self._at(use, self.positions[examples.line] << 32 | within(examples.line))

    def _at(self, use: str, index: np.ndarray) -> np.ndarray:
        return keyed.fractions(keyed.key(self.key, use), index)


@dataclass(frozen=True)
class Side:
    """Holds one side of each line's pair, the query or the target, as a mask over the line's features."""

    examples: Examples
    chosen: np.ndarray

    @cached_property
    def ids(self) -> np.ndarray:
        """The chosen features of all lines, end to end."""
        return self.examples.features[self.chosen].astype(np.int64)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of chosen features in each line."""
        return self.examples.count(self.chosen)

    def bags(self, model: ModelSettings, device: torch.device, shift: int = 0) -> Bags:
        """Return a bag for each line, with weights scaled by its size and with `shift` added to its ids."""
        scales = (self.sizes.clip(1) ** -model.bag_power).astype(np.float32)
        weights = self.examples.weights[self.chosen] * scales.repeat(self.sizes)
        return Bags.ragged(*(to_device(values, device) for values in (self.ids + shift, self.sizes, weights)))

    def with_dropout(self, dropout: float, draws: KeyedRandom, use: str) -> Side:
        """Drop each feature with probability `dropout`. A bag that would lose all its features keeps them."""
        if not dropout:
            return self
        kept = self.chosen & (draws.by_feature(use, self.examples) >= dropout)
        return Side(self.examples, np.where(self.examples.count(kept)[self.examples.line] > 0, kept, self.chosen))

    def digests(self) -> np.ndarray:
        """Return a hash of each line's bag, which does not depend on the order of its features."""
        mixed = keyed.integers(0, torch.from_numpy(self.ids), 2**62).numpy()
        totals = np.concatenate([[0], (mixed * self.examples.weights[self.chosen].view(np.int32)).cumsum()])
        return np.diff(totals[self.sizes.cumsum()], prepend=0)

    def history(self, features: int) -> History:
        """Return the features as a set for each line, from which masks of known answers are made."""
        return History.of_lists(self.sizes, self.ids, features)


def query_shift(model: ModelSettings, vocabulary: int) -> int:
    """Return the offset of a query's feature ids, which is 0 if queries and targets share one table."""
    return 0 if model.shared_tables else vocabulary


def draw(examples: Examples, settings: DataSettings, draws: KeyedRandom) -> tuple[Side, Side]:
    """Split each line into a query and a target, as `settings.pairing` says."""
    line, bags, others, pairing = examples.line, examples.bags, examples.others, settings.pairing
    if pairing == "keywords":
        target = _all_but_keywords(examples, settings.keywords, draws)
        query = ~target
    else:
        first = np.ones_like(others) if pairing == "first_two" else 1 + (draws.by_line("first") * others).astype(int)
        query, target = bags == 0, bags == first[line]
        if pairing == "leave_one_out":
            query = ~target
        elif pairing == "keep_one":
            query, target = query | target, ~(query | target)
        elif pairing in ("any_two", "first_two"):
            skipped = (draws.by_line("second") * (others - 1)).astype(int) * (pairing == "any_two")
            query, target = query | target, bags == 1 + ((first + skipped) % others.clip(1))[line]
    if examples.window.any():
        window = examples.window[line]
        query, target = np.where(window, bags == 0, query), np.where(window, bags > 0, target)
    return Side(examples, query), Side(examples, target)


def _all_but_keywords(examples: Examples, keywords: int, draws: KeyedRandom) -> np.ndarray:
    """Draw each line's keywords, and return a mask of the rest. One feature is always a keyword, and the next never."""
    sizes, place = examples.count()[examples.line], within(examples.line)
    sure = (draws.by_line("first")[examples.line] * sizes).astype(int)
    rest = draws.by_feature("keywords", examples) >= np.minimum((keywords - 1) / sizes, 0.5)
    return (rest | (place == (sure + 1) % sizes)) & (place != sure)
