"""Measures a graph's model on later triples, by ranking each one's tail and its head."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.ranking.metrics import rank_metrics, rank_terms
from dist_swsp.tasks.graph.evaluation import HITS
from dist_swsp.tasks.later import Later, Trial


class LaterTriples(Later):
    def trials(self) -> Iterator[Trial]:
        roles = self.questions.roles
        file = RecordFile(self.path, replace(self.questions.columns(roles), training=True))
        if not (blocks := [block.select(roles) for block in file]):
            raise UserError(f"{self.path} has no triples to measure.")
        triples = list(enumerate(self.distinct_unseen(pa.concat_tables(blocks))))
        tails = [((head, relation, None), tail, number) for number, (head, relation, tail) in triples]
        heads = [((None, relation, tail), head, number) for number, (head, relation, tail) in triples]
        return self.by_name([*tails, *heads])

    def totals(self, queries: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return rank_terms(ranks, HITS).sum(1)

    def means(self, totals: np.ndarray) -> dict[str, float]:
        return rank_metrics(totals.tolist(), HITS)
