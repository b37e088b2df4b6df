"""Measures a recommender on later interactions. Those that are rated too low are not wanted, and so do not count."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dist_swsp.data.dataset import SPLITS
from dist_swsp.ranking.exams import OVERALL
from dist_swsp.tasks.later import Later, Trial
from dist_swsp.tasks.rec import evaluation
from dist_swsp.tasks.rec.arrivals import read_log


class LaterInteractions(Later):
    answers_compete = True

    def trials(self) -> Iterator[Trial]:
        self.seen = self.seen and replace(self.seen, splits=SPLITS)  # a user's query has their held-out items too
        log = read_log(self.questions, self.path)
        pairs = self.distinct_unseen(pa.table({"user": log.users, "item": log.items}).filter(log.liked))
        return self.by_name([(user, item, number) for number, (user, item) in enumerate(pairs)])

    def totals(self, queries: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return evaluation.totals([OVERALL], np.unique(queries, return_counts=True)[1], ranks)[OVERALL]

    def means(self, totals: np.ndarray) -> dict[str, float]:
        return evaluation.means(totals)
