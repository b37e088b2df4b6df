"""Draws a query and a target from each line, for training and evaluation."""

from typing import NamedTuple

import numpy as np
import torch

from dist_swsp.config.settings import DataSettings
from dist_swsp.ops import keyed
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.pairs import Side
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


def with_dropout(side: Side, dropout: float, draws: KeyedRandom, use: str) -> Side:
    """Drop each feature with probability `dropout`. A bag that would lose all its features keeps them."""
    if not dropout:
        return side
    kept = side.chosen & (draws.by_feature(use, side.examples) >= dropout)
    return Side(side.examples, np.where(side.examples.count(kept)[side.examples.line] > 0, kept, side.chosen))


def digests(side: Side) -> np.ndarray:
    """Return a hash of each line's bag, which does not depend on the order of its features."""
    mixed = keyed.integers(0, torch.from_numpy(side.ids), 2**62).numpy()
    totals = np.concatenate([[0], (mixed * side.examples.weights[side.chosen].view(np.int32)).cumsum()])
    return np.diff(totals[side.sizes.cumsum()], prepend=0)


def _all_but_keywords(examples: Examples, keywords: int, draws: KeyedRandom) -> np.ndarray:
    """Draw each line's keywords, and return a mask of the rest. One feature is always a keyword, and the next never."""
    sizes, place = examples.count()[examples.line], within(examples.line)
    sure = (draws.by_line("first")[examples.line] * sizes).astype(int)
    rest = draws.by_feature("keywords", examples) >= np.minimum((keywords - 1) / sizes, 0.5)
    return (rest | (place == (sure + 1) % sizes)) & (place != sure)
