"""Finds the best answers to queries of any task, scores given ones, and explains the scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from dist_swsp.config.signature import Space
from dist_swsp.core.answers import Answer, Result
from dist_swsp.core.scoring import Hidden, Lists, Pairs, Scorer
from dist_swsp.evidence.calibration import RIVALS, Calibration
from dist_swsp.evidence.experts import Names
from dist_swsp.evidence.shortlist import NO_PAIRS, Candidates, Evidence, Judged, Queries, Shortlist
from dist_swsp.ranking.history import History

CHUNK = 8192  # queries in one pass over the candidates
RESULTS = 2**18  # held at a time, unless one query asks for more
PAIRED = 256  # free texts that are scored at a time

# What to hide from the queries at some places, given whether known answers are allowed, and `Pool.among`.
Hiding = Callable[[np.ndarray, bool, np.ndarray | None], Hidden | None]


@dataclass(frozen=True)
class Posed:
    """Queries as the model takes them."""

    asked: Sequence[Any]  # the start of each Answer
    bags: Lists
    relations: np.ndarray
    untrained: np.ndarray
    hidden: Hiding
    cases: Callable[[np.ndarray], Any] = len  # it gives the experts the queries at some rising places

    def take(self, rows: np.ndarray) -> Queries:
        unfit = self.hidden(rows, True, None)
        return Queries(self.bags.take(rows), self.relations[rows], partial(self.cases, rows), unfit)


@dataclass(frozen=True)
class Pool:
    """The candidates that may be answers: a number of leading features, or some bags."""

    candidates: int | Lists
    describe: Callable[[np.ndarray], list[Any]]  # the start of the Results at some places
    among: np.ndarray | None = None  # if the bags are single features, their sorted ids
    documents: Any = None  # if they are free texts, which cannot be known answers, their cases

    def __len__(self) -> int:
        return self.candidates if isinstance(self.candidates, int) else len(self.candidates)

    def bags(self, places: np.ndarray) -> Lists:
        """Return the candidates at these places."""
        return Lists(places) if isinstance(self.candidates, int) else self.candidates.take(places)


def hiding(known: History, owners: np.ndarray) -> Hiding:
    """Return the function that hides known answers, where those of query i are the items of owners[i]."""

    def hidden(some: np.ndarray, include_known: bool, among: np.ndarray | None) -> Hidden | None:
        if include_known:
            return None
        if among is None:
            return known.hidden(owners[some])
        return known.among(owners[some], among).hidden(np.arange(len(some)))

    return hidden


@dataclass(frozen=True)
class Predictor:
    """A model's embeddings, with any evidence and calibration. All ranks must call its methods together."""

    scorer: Scorer
    spaces: Sequence[Space]
    trained: int  # names that can be answers
    names: Names
    evidence: Evidence | None = None
    calibration: Calibration | None = None

    def understood(self, posed: Posed, documents: Any) -> Posed:
        """Mark as trained the queries that the evidence can answer alone, such as a text of misspelt words."""
        if not self.evidence or not len(rows := np.flatnonzero(posed.untrained)):
            return posed
        untrained = posed.untrained.copy()
        untrained[rows] = np.logical_not(self.evidence.experts.recognised(posed.cases(rows), documents))
        return replace(posed, untrained=untrained)

    def answer(self, posed: Posed, pool: Pool, k: int, include_known: bool, explain: bool) -> Iterator[Answer]:
        """Yield the `k` best candidates of each query, in order."""
        size = max(min(CHUNK, RESULTS // min(k, len(pool))), 1)
        for rows in np.split(np.arange(len(posed.asked)), range(size, len(posed.asked), size)):
            judged = self._judged(posed, rows, pool, None if include_known else NO_PAIRS, k)
            is_usual = not include_known and pool.among is None  # then the results begin with their own rivals
            wanted = max(k, RIVALS) if is_usual and self.calibration else k
            scores, ids = self._best(posed, rows, pool, wanted, include_known, judged)
            chances = self._probabilities(posed, rows, pool, scores[:, :k], judged, scores if is_usual else None)
            shown = (scores[:, :k] > -np.inf) & ~posed.untrained[rows, None]
            distinct = np.unique(ids[:, :k][shown])
            about = dict(zip(distinct.tolist(), pool.describe(distinct), strict=True))
            lists = shown.sum(1).tolist(), ids[:, :k].tolist(), scores[:, :k].tolist()
            for number, (query, count, found, top) in enumerate(zip(rows.tolist(), *lists, strict=True)):
                results: list[Any] = [about[i] | {"score": s} for i, s in zip(found[:count], top, strict=False)]
                for result, chance in zip(results, () if chances is None else chances[number].tolist(), strict=False):
                    result["probability"] = chance
                if explain and results:
                    self._explain(posed, query, pool, ids[number, :count], results)
                    self._give_reasons(judged, number, pool, ids[number, :count], results)
                yield cast(Answer, posed.asked[query] | {"untrained": bool(posed.untrained[query]), "results": results})

    def best(self, posed: Posed, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and the ids of the `k` best new answers to each of a chunk of queries."""
        rows, pool = np.arange(len(posed.bags)), Pool(self.trained, list)
        return self._best(posed, rows, pool, k, False, self._judged(posed, rows, pool, NO_PAIRS))

    def scores(self, posed: Posed, pairs: Pairs, with_chances: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of pairs of a query and a trained name, and their probabilities or else NaN."""
        scores, chances = np.full((2, len(pairs.queries)), np.nan, np.float32)
        pool = Pool(self.trained, list)
        for start in range(0, len(posed.bags), CHUNK):
            rows = np.arange(start, min(start + CHUNK, len(posed.bags)))
            some = slice(*pairs.queries.searchsorted([start, start + CHUNK]))
            wanted = Pairs(pairs.queries[some] - start, pairs.candidates[some])
            if judged := self._judged(posed, rows, pool, wanted):
                scores[some] = judged.scores(wanted, judged.shortlist.of_wanted)
            elif len(wanted.queries):
                asked = posed.bags.take(pairs.queries[some]), posed.relations[pairs.queries[some]]
                scores[some] = self.scorer.scores(*asked, Lists(wanted.candidates))
            if with_chances and len(wanted.queries) and self.calibration:
                rivals = self._best(posed, rows, pool, RIVALS, False, judged)[0][wanted.queries]
                sizes = posed.bags.lengths[pairs.queries[some]]
                chances[some] = self.calibration.probabilities(scores[some, None], rivals, sizes)[:, 0]
        return scores, chances

    def scores_of_documents(
        self, posed: Posed, queries: np.ndarray, bags: Lists, documents: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Score some queries against a free text each, as `scores` does."""
        scores = self.scorer.scores(posed.bags.take(queries), posed.relations[queries], bags)
        for some in np.split(np.arange(len(bags)), range(PAIRED, len(bags), PAIRED)) if self.evidence else ():
            assert self.evidence
            rows, query = np.unique(queries[some], return_inverse=True)
            findings = self.evidence.experts.consult(posed.cases(rows), documents.take(some))
            columns = findings.features(Pairs(query, np.arange(len(some)))) | {"embeddings": scores[some]}
            scores[some] = self.evidence.gate.scores(columns, posed.relations[queries[some]])
        if not self.calibration or self.calibration.has_rivals:
            return scores, np.full_like(scores, np.nan)
        return scores, self.calibration.probabilities(scores[:, None], scores, posed.bags.lengths[queries])[:, 0]

    def _judged(self, posed: Posed, rows: np.ndarray, pool: Pool, wanted: Pairs | None, k: int = 0) -> Judged | None:
        if not self.evidence:
            return None
        every = Candidates(self.trained, self.trained)
        candidates = every if pool.documents is None else Candidates(pool.candidates, len(pool), pool.documents)
        shortlist = Shortlist(self.scorer, self.evidence.experts, posed.take(rows), candidates, wanted, k)
        return Judged(shortlist, self.evidence)

    def _best(
        self, posed: Posed, rows: np.ndarray, pool: Pool, k: int, include_known: bool, judged: Judged | None
    ) -> tuple[np.ndarray, np.ndarray]:
        hidden = posed.hidden(rows, include_known or pool.documents is not None, pool.among)

        def by_embeddings() -> tuple[np.ndarray, np.ndarray]:
            return self.scorer.best(posed.bags.take(rows), posed.relations[rows], pool.candidates, k, hidden)[:2]

        return judged.best(k, hidden, pool.among, by_embeddings) if judged else by_embeddings()

    def _probabilities(
        self, posed: Posed, rows: np.ndarray, pool: Pool, scores: np.ndarray, judged: Judged | None, rivals: Any
    ) -> np.ndarray | None:
        """Return the probabilities of some scores, unless the model is calibrated for another kind of candidate."""
        if not self.calibration or self.calibration.has_rivals != (pool.documents is None):
            return None
        if rivals is None:
            rivals = (
                scores
                if pool.documents
                else self._best(posed, rows, Pool(self.trained, list), RIVALS, False, judged)[0]
            )
        return self.calibration.probabilities(scores, rivals[:, :RIVALS], posed.bags.lengths[rows])

    def _explain(self, posed: Posed, query: int, pool: Pool, found: np.ndarray, results: list[Result]) -> None:
        """Add the bias and each space's score to one query's results."""
        asked = posed.bags.take(np.array([query])), posed.relations[[query]]
        parts = self.scorer.parts(*asked, pool.bags(found))
        if self.evidence:
            each = np.full(len(found), query)
            own = self.scorer.scores(posed.bags.take(each), posed.relations[each], pool.bags(found))
            for result, score in zip(results, own.tolist(), strict=True):
                result["embeddings"] = score
        for result, bias, *used in zip(results, *(values.tolist() for values in parts), strict=True):
            result["bias"] = bias
            result["spaces"] = [
                {"space": space, "kind": str(self.spaces[space]), "weight": weight, "score": score}
                for space, weight, score in zip(*used, strict=True)
            ]

    def _give_reasons(
        self, judged: Judged | None, query: int, pool: Pool, found: np.ndarray, results: list[Result]
    ) -> None:
        ids = found if pool.among is None else pool.among[found]
        for result, candidate in zip(results, ids.tolist(), strict=True) if judged else ():
            assert judged
            result["evidence"] = judged.shortlist.findings.reasons(query, candidate, self.names)
