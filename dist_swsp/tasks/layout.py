"""Numbers the rows of a model's entity tables. It needs no torch, so a bundle can use it too."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
lazy from scipy import sparse

from dist_swsp.core.scoring import Lists
from dist_swsp.data.dataset import Dataset

WEIGHT = 0.5  # of a thing's features beside its own row. They would otherwise learn faster, and memorise


class Layout:
    """First comes a block of rows for each of `vocabularies`, in which a thing has its own row.

    Then each block that has features gets a stand-in, which is the own row of any thing without facts. Last come the
    rows of each vocabulary's feature tokens.
    """

    def __init__(self, dataset: Dataset, vocabularies: Sequence[str]) -> None:
        self.dataset, self.vocabularies, described = dataset, vocabularies, dataset.facts.features
        *self.starts, self.things = accumulate((dataset.counts[name] for name in vocabularies), initial=0)
        blocks = [block for block, name in enumerate(vocabularies) if name in described]
        self.stand_ins = {block: self.things + i for i, block in enumerate(blocks)}
        *firsts, self.rows = accumulate((some.tokens for some in described.values()), initial=self.things + len(blocks))
        self.first_tokens = dict(zip(described, firsts, strict=True))

    def tokens(self, vocabulary: str, matrix: sparse.csr_array) -> Lists:
        """Return the rows of a matrix of features as lists of the model's rows."""
        ids = matrix.indices.astype(np.int64) + self.first_tokens[vocabulary]
        return Lists(ids, matrix.indptr.astype(np.int64), WEIGHT * matrix.data)

    def new_things(self, matrix: sparse.csr_array, block: int = 0) -> Lists:
        """Return things that have only features as lists that the model takes, as queries or as candidates."""
        stand_ins = Lists(np.full(matrix.shape[0], self.stand_ins[block]))
        return stand_ins.beside(self.tokens(self.vocabularies[block], matrix))

    def composition(self, splits: Sequence[str], own_weight: float = 1) -> tuple[Lists, np.ndarray]:
        """Return the rows that make up each id of a model that trains on `splits`, of which the first is its own.

        Also return for each id the row that may take the place of that first one.
        """
        own, tokens, stand_ins = np.arange(self.rows), list[Lists](), np.arange(self.rows)
        for block, (name, start) in enumerate(zip(self.vocabularies, self.starts, strict=True)):
            if (matrix := self.dataset.features(name)) is None:
                tokens.append(_empty(self.dataset.counts[name]))
                continue
            tokens.append(self.tokens(name, matrix))
            stand_ins[start + np.flatnonzero(self.dataset.described(name))] = self.stand_ins[block]
            own[start + np.flatnonzero(self.dataset.only_described(name, splits))] = self.stand_ins[block]
        tokens.append(_empty(self.rows - self.things))
        parts = zip(*((some.ids, some.lengths, some.weights) for some in tokens), strict=True)
        weights = np.where(np.isin(stand_ins, list(self.stand_ins.values())), own_weight, 1)
        return Lists.ragged(own, np.ones_like(own), weights).beside(
            Lists.ragged(*map(np.concatenate, parts))
        ), stand_ins


def _empty(count: int) -> Lists:
    return Lists.ragged(np.zeros(0, np.int64), np.zeros(count, np.int64), np.zeros(0, np.float32))
