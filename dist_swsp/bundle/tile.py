"""Scores a few queries from a bundle: gate, dispatch, score, combine. Shapes: B queries, K spaces, C candidates."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dist_swsp.bundle.embeddings import Embeddings, Formula
from dist_swsp.bundle.program import Program, across, down
from dist_swsp.bundle.tables import Rows, grouped
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists


class Block:
    """Some candidates, which are a slice of the features or some lists. Their vectors are read when first needed."""

    def __init__(self, embeddings: Embeddings, candidates: slice | Lists) -> None:
        self.embeddings, self.candidates = embeddings, candidates
        self.size = candidates.stop - candidates.start if isinstance(candidates, slice) else len(candidates)
        self._vectors: dict[int, np.ndarray] = {}

    def vectors(self, space: int) -> np.ndarray:
        if space not in self._vectors:
            self._vectors[space] = self._read(self.embeddings.spaces[space].vectors)
        return self._vectors[space]

    @cached_property
    def biases(self) -> np.ndarray | None:
        return self.embeddings.biases and self._read(self.embeddings.biases[1])[:, 0]

    def _read(self, rows: Rows) -> np.ndarray:
        return rows.take(self.candidates) if isinstance(self.candidates, slice) else rows.pooled(self.candidates)


class Tile:
    """Queries that are routed and encoded, ready to be compared with any number of blocks."""

    def __init__(self, embeddings: Embeddings, queries: Lists, relations: np.ndarray) -> None:
        self.embeddings, self.mixture = embeddings, _given(embeddings.mixture, queries, relations)
        self.biases = embeddings.biases and embeddings.biases[0].pooled(queries)
        by_query = (self.mixture.output(name)[0, :, :, 0].T for name in ("spaces", "weights"))
        self.spaces_BK, self.weights_BK = (np.broadcast_to(rows, (len(queries), rows.shape[1])) for rows in by_query)
        self.shares: list[tuple[int, np.ndarray, np.ndarray, Program]] = []
        for space, places in grouped(self.spaces_BK.ravel()):
            some, slots = np.divmod(places, self.spaces_BK.shape[1])
            own = queries if len(some) == len(queries) else queries.take(some)
            self.shares.append((space, some, slots, _given(embeddings.spaces[space].score, own, relations[some])))

    def compare(self, block: Block) -> np.ndarray:
        """Return the scores [B, C] against a block."""
        return self._combined(self.by_space(block), block.biases)

    def paired(self, targets: Lists) -> np.ndarray:
        """Return each query's score [B] against its own target."""
        spaces, biases = self.embeddings.spaces, self.embeddings.biases
        scores_KB1 = self._by_space(1, lambda space, some: down(spaces[space].vectors.pooled(targets.take(some))))
        return self._combined(scores_KB1, biases and biases[1].pooled(targets))[:, 0]

    def by_space(self, block: Block) -> np.ndarray:
        """Return the scores [K, B, C] against a block, before they are combined."""
        return self._by_space(block.size, lambda space, _: across(block.vectors(space)))

    def _by_space(self, count: int, candidates: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        scores_KBC = np.empty((*self.spaces_BK.T.shape, count), np.float32)
        for space, some, slots, program in self.shares:
            scores_KBC[slots, some] = program.run({"candidate": candidates(space, some)}, "score")[0, 0]
        return scores_KBC

    def _combined(self, scores_KBC: np.ndarray, answer_biases: np.ndarray | None) -> np.ndarray:
        scores_BC = self.mixture.run({"scores": scores_KBC[None]}, "combined")[0, 0]
        if self.biases is not None and answer_biases is not None:
            scores_BC += self.biases + answer_biases
        if not np.isfinite(scores_BC).all():
            raise UserError("The model gives NaN or infinite scores, so nothing can be ranked.")
        return scores_BC


def _given(formula: Formula, queries: Lists, relations: np.ndarray) -> Program:
    """Give a formula the rows of its queries and their relations.

    A row that all the queries share is given once, so what it does to a candidate is computed once too.
    """
    inputs = {name: down(rows.pooled(queries)) for name, rows in formula.of_query.items()}
    distinct = relations[:1] if (relations == relations[0]).all() else relations
    for name, rows in formula.of_relation.items():
        inputs[name] = down(rows.take(distinct if len(rows.values) > 1 else slice(1)))
    return formula.program.given(inputs)
