"""Lets a trained model answer about things that came after its training. The stored run does not change.

The new things are numbered right after those that the model knows. Each stands for a list of the model's rows: its
features, and its *peers*, which are the known things that have the same facts.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from dist_swsp.core.scoring import Found, Hidden, Lists, Pairs, Parts, Scorer
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.reading.location import Location
from dist_swsp.evidence.content import Content
from dist_swsp.evidence.cooccurrence import product, thinned
from dist_swsp.evidence.experts import alone
from dist_swsp.evidence.ragged import Array, resized, scaled, strongest
from dist_swsp.tasks.layout import Layout

log = logging.getLogger(__name__)

PEERS = 32


@dataclass(frozen=True)
class Arrivals:
    """The new names of one vocabulary."""

    vocabulary: str
    first: int  # the id of the first, which is the number of names that the model knows
    names: list[str]
    features: csr_array | None  # [names, tokens], if the model has features

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        vocabulary: str,
        first: int,
        mentioned: Iterable[str],
        path: Location | None,
        encoding: str,
    ) -> Arrivals:
        """Find the new names among those that some facts mention, and that the file of features at `path` describes."""
        described, matrix = dataset.encoding(vocabulary).read(path, encoding) if path else ([], None)
        names = list(dict.fromkeys([*described, *mentioned]))
        ids = dataset.find(vocabulary, names)
        new = np.flatnonzero((ids < 0) | (ids >= first))
        if count := len(described) - np.count_nonzero(new < len(described)):
            log.info(
                "%s: the model knows %d of these %s, and keeps what it has learned of them.", path, count, vocabulary
            )
        if vocabulary in dataset.facts.features:
            width = dataset.facts.features[vocabulary].tokens
            matrix = resized(csr_array((0, width), dtype="f") if matrix is None else matrix, len(names), width)[new]
        return cls(vocabulary, first, [names[place] for place in new], matrix)

    @property
    def stop(self) -> int:
        return self.first + len(self.names)

    def added_to(self, dataset: Dataset) -> Dataset:
        return dataset.renamed(self.vocabulary, self.first, pa.array(self.names, pa.string()))

    def peers(self, baskets: csr_array) -> csr_array:
        """Return the share [new things, known things] of each peer, given sets of things that have the same fact."""
        known = thinned(baskets[:, : self.first], 4 * PEERS)
        shares = scaled(known, 1 / np.diff(known.indptr).clip(1))
        if not self.names:
            return csr_array((0, self.first), dtype=np.float32)
        found = product(
            baskets[:, self.first : self.stop].T.tocsr(), shares, lambda some, _: strongest(some, PEERS), alone
        )
        return scaled(found, 1 / found.sum(1).clip(1e-9))

    def lists(self, layout: Layout, block: int, peers: csr_array) -> Lists:
        """Return the model's rows for each new thing, in one block of its tables."""
        has_features = np.zeros(len(self.names)) if self.features is None else 1.0 * (np.diff(self.features.indptr) > 0)
        peers = scaled(peers, 1 - has_features / 2)
        found = Lists(layout.starts[block] + peers.indices.astype(np.int64), peers.indptr.astype(np.int64), peers.data)
        if self.features is None:
            return found
        own, shares = layout.new_things(self.features, block), (np.diff(peers.indptr) == 0) * (1 - has_features / 2)
        return found.beside(own.scaled(shares + has_features / 2))

    def content(self, content: Content | None, size: int) -> dict[str, Array]:
        """Return the arrays of a `Content` that has the new things too, with room for `size` things."""
        if not content or self.features is None:
            return {}
        features = resized(vstack([content.features[: self.first], self.features], "csr"), size, self.features.shape[1])
        return Content.count(features, np.arange(size) < self.first)


@dataclass(frozen=True)
class Widened:
    """A `Scorer` for ids that are not the model's. Each stands for its list in a table."""

    scorer: Scorer
    table: Lists

    @classmethod
    def of(cls, scorer: Scorer, pieces: Sequence[range | Lists]) -> Widened:
        """Number some ranges of the model's ids and some lists of them, one after another."""
        return cls(scorer, Lists.joined([Lists(np.array(p, np.int64)) if isinstance(p, range) else p for p in pieces]))

    def best(
        self,
        queries: Lists,
        relations: Array,
        candidates: int | Lists,
        k: int,
        hidden: Hidden | None = None,
        also: Pairs | None = None,
    ) -> Found:
        listed = Lists(np.arange(candidates)) if isinstance(candidates, int) else candidates
        return self.scorer.best(self._rows(queries), relations, self._rows(listed), k, hidden, also)

    def scores(self, queries: Lists, relations: Array, targets: Lists) -> Array:
        return self.scorer.scores(self._rows(queries), relations, self._rows(targets))

    def parts(self, query: Lists, relation: Array, candidates: Lists) -> Parts:
        return self.scorer.parts(self._rows(query), relation, self._rows(candidates))

    def vectors(self, lists: Lists) -> list[Array]:
        return self.scorer.vectors(self._rows(lists))

    def closeness(self, queries: Lists, others: Lists) -> Array:
        return self.scorer.closeness(self._rows(queries), self._rows(others))

    def curvatures(self) -> Array:
        return self.scorer.curvatures()

    def _rows(self, lists: Lists) -> Lists:
        members = self.table.take(lists.ids)
        if lists.offsets is None or lists.weights is None or members.offsets is None:
            return members
        return Lists(members.ids, members.offsets[lists.offsets], members.scaled(lists.weights).weights)
