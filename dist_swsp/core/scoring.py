"""What queries need of a model's embeddings, in NumPy. A run's model and a bundle both provide it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np


@dataclass(frozen=True)
class Lists:
    """Ragged, weighted lists of ids, which `Bags` holds on a device. Without offsets each id is a list of one."""

    ids: np.ndarray
    offsets: np.ndarray | None = None  # list i is ids[offsets[i] : offsets[i + 1]]
    weights: np.ndarray | None = None  # one for each id, given together with offsets

    def __len__(self) -> int:
        return len(self.ids) if self.offsets is None else len(self.offsets) - 1

    @classmethod
    def ragged(cls, ids: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> Self:
        """Make lists from all their ids end to end, the length of each list, and a weight for each id."""
        return cls(ids, np.append(0, lengths.cumsum()), weights)

    @classmethod
    def joined(cls, pieces: Sequence[Lists]) -> Self:
        """Concatenate several sets of lists."""
        weights = [np.ones(len(some), np.float32) if some.weights is None else some.weights for some in pieces]
        ids, lengths = [some.ids for some in pieces], [some.lengths for some in pieces]
        return cls.ragged(np.concatenate(ids), np.concatenate(lengths), np.concatenate(weights))

    @property
    def lengths(self) -> np.ndarray:
        """The number of ids in each list."""
        return np.ones(len(self.ids), np.int64) if self.offsets is None else np.diff(self.offsets)

    def take(self, index: np.ndarray) -> Lists:
        """Return the lists at `index`, which may repeat."""
        if self.offsets is None or self.weights is None:
            return Lists(self.ids[index])
        lengths = self.offsets[index + 1] - self.offsets[index]
        places = spans(self.offsets[index], lengths)
        return Lists.ragged(self.ids[places], lengths, self.weights[places])

    def scaled(self, factors: np.ndarray) -> Lists:
        """Multiply the weights of each list by its factor."""
        weights = (1 if self.weights is None else self.weights) * factors.repeat(self.lengths)
        return Lists.ragged(self.ids, self.lengths, weights.astype(np.float32))

    def beside(self, others: Lists) -> Lists:
        """Return each list joined with the one at the same place in `others`."""
        lengths = self.lengths + others.lengths
        ids, weights = np.empty(lengths.sum(), np.int64), np.empty(lengths.sum(), np.float32)
        for some, starts in (self, lengths.cumsum() - lengths), (others, lengths.cumsum() - others.lengths):
            places = spans(starts, some.lengths)
            ids[places], weights[places] = some.ids, 1 if some.weights is None else some.weights
        return Lists.ragged(ids, lengths, weights)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges that have these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + (starts - (lengths.cumsum() - lengths)).repeat(lengths)


def normalized(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays as it is."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


class Mask(NamedTuple):
    """A mask [queries, candidates] in which queries may share a row: query i has rows[index[i]]."""

    rows: np.ndarray
    index: np.ndarray  # type: ignore[assignment]  # it hides a method of tuple


type Hidden = Callable[[range], Mask]  # given some candidates, it marks those to leave out


class Pairs(NamedTuple):
    """Pairs of a query and a candidate, each given by its place. They are sorted by query."""

    queries: np.ndarray
    candidates: np.ndarray


class Found(NamedTuple):
    """The result of one pass over the candidates."""

    scores: np.ndarray  # [queries, k], falling. If there are too few candidates, the rest are -inf
    ids: np.ndarray  # [queries, k]. Of candidates that tie, the one with the lower id comes first
    also: np.ndarray  # the score of each of the pairs that were asked for too


class Parts(NamedTuple):
    """How one query's scores of C candidates came about in their K spaces."""

    biases_C: np.ndarray
    spaces_CK: np.ndarray
    weights_CK: np.ndarray
    scores_CK: np.ndarray


class Scorer(Protocol):
    """Scores queries, which are lists of features with a relation each. All ranks must call it together."""

    def best(
        self,
        queries: Lists,
        relations: np.ndarray,
        candidates: int | Lists,
        k: int,
        hidden: Hidden | None = None,
        also: Pairs | None = None,
    ) -> Found:
        """Find each query's `k` best candidates, which are a number of leading features or some lists.

        The pairs in `also` are scored too, even if they are hidden.
        """

    def scores(self, queries: Lists, relations: np.ndarray, targets: Lists) -> np.ndarray:
        """Score each query against its own target."""

    def parts(self, query: Lists, relation: np.ndarray, candidates: Lists) -> Parts:
        """Take apart the scores of a single query."""

    def vectors(self, lists: Lists) -> list[np.ndarray]:
        """Return the lists' vectors in each space, before any relation acts."""

    def curvatures(self) -> np.ndarray:
        """Return each space's curvature, averaged over the relations."""

    def closeness(self, queries: Lists, others: Lists) -> np.ndarray:
        """Return how near [queries, others] some neighbours are, as the mean of `Score.nearness` over all spaces."""
