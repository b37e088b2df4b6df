"""Measures the model that answers queries on records that came after its training.

A record that the model has seen is left out. One with a name that the model does not know is ranked last.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, islice
from typing import Any

import numpy as np
import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Hidden, Mask, Pairs
from dist_swsp.data.database import database
from dist_swsp.data.reading.location import Location
from dist_swsp.data.seen import Seen
from dist_swsp.evidence.shortlist import Candidates
from dist_swsp.ranking.exams import OVERALL, QUERIES, Exam, Totals, by_model, graded
from dist_swsp.ranking.history import History
from dist_swsp.ranking.prediction import Pool, Posed

KNOWN = "by_names", "known names"


@dataclass(frozen=True)
class Trial:
    """Some queries with their answers. The last three arrays have an entry for each answer."""

    posed: Posed
    pool: Pool
    answers: Pairs
    untrained: np.ndarray  # whether the model cannot give the answer
    records: np.ndarray  # the number of the record that it is from


class Later(ABC):
    """One task's way from a file of records to metrics. All ranks must call it together."""

    answers_compete = False  # whether a query's other answers stay among the rivals of each

    def __init__(self, questions: Any, path: Location, seen: Seen | None) -> None:
        """`seen` is None if it is not known what the model was trained on."""
        self.questions, self.path, self.seen = questions, path, seen
        self.counts: dict[str, int | None] = {}

    @abstractmethod
    def trials(self) -> Iterator[Trial]:
        """Read the file, and pose the records that `unseen` lets through."""

    @abstractmethod
    def totals(self, queries: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Sum what the metrics need, given the query and the rank of each answer. The queries are sorted."""

    @abstractmethod
    def means(self, totals: np.ndarray) -> dict[str, float]:
        """Turn sums of `totals` into metrics by name."""

    def measure(self) -> dict[str, Any]:
        """Return the metrics, with the counts of the "records"."""
        unknown, results = set[int](), []
        for trial in self.trials():
            valid = ~(trial.untrained | trial.posed.untrained[trial.answers.queries])
            unknown.update(trial.records[~valid].tolist())
            evidence = self.questions.predictor(trial.pool.documents).evidence
            results.append(by_model(self.questions.scorer, evidence, self._exam(trial, valid)))
        if not any(KNOWN in result[0] for result in results):
            raise UserError(f"None of the new {self.questions.dataset.noun} in {self.path} has only known names.")
        embeddings, *combined = graded(results, self.means)
        metrics = combined[0] if combined else embeddings
        found = {**metrics, "records": self.counts | {"with_unknown_names": len(unknown)}}
        found |= {"known_names": metrics.groups[KNOWN[0]][KNOWN[1]]} if unknown else {}
        return found | ({"embeddings": dict(embeddings)} if combined else {})

    def unseen(self, records: pa.Table) -> np.ndarray:
        """Count some records, which have the dataset's columns, and mark those that the model has not seen."""
        dataset, new = self.questions.dataset, np.ones(len(records), bool)
        if self.seen and len(records):
            with database() as db:
                self.seen.records(db).create("earlier")
                db.register("later", records.append_column("place", pa.array(np.arange(len(records)))))
                new[db.sql(f"SELECT place FROM later WHERE {dataset.is_among('earlier')}").fetchnumpy()["place"]] = 0
        if not new.any():
            reason = ", as the model has seen them all" * bool(len(records))
            raise UserError(f"{self.path} has no {dataset.noun} to measure{reason}.")
        self.counts = {"all": len(records), "seen": int((~new).sum()) if self.seen else None}
        return new

    def distinct_unseen(self, records: pa.Table) -> Iterator[tuple[str, ...]]:
        """Give each record of names that the model has not seen, once."""
        records = records.group_by(roles := list(self.questions.roles), use_threads=False).aggregate([])
        records = records.filter(self.unseen(records))
        return zip(*(records[role].to_pylist() for role in roles), strict=True)

    def by_name(self, samples: Sequence[tuple[Any, str, int]]) -> Iterator[Trial]:
        """Pose samples, each a query with the name of its answer and the number of its record."""
        answers: dict[Any, list[tuple[str, int]]] = {}
        for query, name, record in samples:
            answers.setdefault(query, []).append((name, record))
        lists = iter(answers.values())
        for queries in batched(answers, QUERIES, strict=False):
            for posed in self.questions.pose(list(queries)):
                some = list(islice(lists, len(posed.asked)))
                names, records = zip(*(answer for listed in some for answer in listed), strict=True)
                yield self.named(posed, np.arange(len(some)).repeat(list(map(len, some))), names, np.array(records))

    def named(self, posed: Posed, queries: np.ndarray, names: Sequence[str], records: np.ndarray) -> Trial:
        """Make a trial whose answers are names."""
        targets = self.questions.targets(posed.relations[queries], names)
        return Trial(posed, self.questions.pool(), Pairs(queries, targets.bags.ids), targets.untrained, records)

    def _exam(self, trial: Trial, valid: np.ndarray) -> Exam:
        posed, pool, rows = trial.posed, trial.pool, np.arange(len(trial.posed.asked))
        answers = Pairs(*(side[valid] for side in trial.answers))
        hidden = posed.hidden(rows, pool.documents is not None, None)
        if not self.answers_compete:
            sizes = np.bincount(answers.queries, minlength=len(rows))
            hidden = _either(hidden, History.of_lists(sizes, answers.candidates, len(pool)).hidden(rows))

        def totals(ranks: np.ndarray) -> Totals:
            every = np.full(len(valid), len(pool) + 1.0)
            every[valid] = ranks
            found = {OVERALL: self.totals(trial.answers.queries, every)}
            return found | ({KNOWN: self.totals(answers.queries, ranks)} if len(ranks) else {})

        candidates = Candidates(pool.candidates, len(pool), pool.documents)
        return Exam(posed.take(rows), candidates, answers, hidden, posed.untrained, totals)


def _either(first: Hidden | None, second: Hidden) -> Hidden:
    def hidden(ids: range) -> Mask:
        one, other = first and first(ids), second(ids)
        return Mask(one.rows[one.index] | other.rows[other.index], np.arange(len(other.index))) if one else other

    return hidden
