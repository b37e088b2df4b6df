"""Finds the best answers to queries of any task, and explains how the spaces arrived at their scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from dist_swsp.config.signature import Space
from dist_swsp.core.answers import Answer, Result
from dist_swsp.core.scoring import Hidden, Lists, Parts, Scorer
from dist_swsp.ranking.history import History

CHUNK = 8192  # queries in one pass over the candidates
RESULTS = 2**18  # held at a time, unless one query asks for more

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


@dataclass(frozen=True)
class Pool:
    """The candidates that may be answers: a number of leading features, or some bags."""

    candidates: int | Lists
    describe: Callable[[np.ndarray], list[Any]]  # the start of the Results at some places
    among: np.ndarray | None = None  # if the bags are single features, their sorted ids

    def __len__(self) -> int:
        return self.candidates if isinstance(self.candidates, int) else len(self.candidates)

    @property
    def are_documents(self) -> bool:
        """Whether the candidates are free texts, which cannot be known answers."""
        return isinstance(self.candidates, Lists) and self.among is None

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


def answer(
    scorer: Scorer,
    spaces: Sequence[Space],
    posed: Posed,
    pool: Pool,
    k: int,
    include_known: bool,
    explain: bool = False,
) -> Iterator[Answer]:
    """Yield the `k` best candidates of each query, in order.

    All ranks must call it together. They share out the candidates, and all get all the answers.
    """
    size = max(min(CHUNK, RESULTS // min(k, len(pool))), 1)
    for start in range(0, len(posed.asked), size):
        chunk = np.arange(start, min(start + size, len(posed.asked)))
        hidden = posed.hidden(chunk, include_known or pool.are_documents, pool.among)
        scores, ids, _ = scorer.best(posed.bags.take(chunk), posed.relations[chunk], pool.candidates, k, hidden)
        distinct = np.unique(ids)
        about = dict(zip(distinct.tolist(), pool.describe(distinct), strict=True))
        for number, (query, top, found) in enumerate(zip(chunk.tolist(), scores, ids, strict=True)):
            found = found[(top > -np.inf) & ~posed.untrained[query]]
            results: list[Any] = [about[i] | {"score": s} for i, s in zip(found.tolist(), top.tolist(), strict=False)]
            if explain and results:
                one = chunk[number, None]
                _explain(scorer.parts(posed.bags.take(one), posed.relations[one], pool.bags(found)), spaces, results)
            yield cast(Answer, posed.asked[query] | {"untrained": bool(posed.untrained[query]), "results": results})


def _explain(parts: Parts, spaces: Sequence[Space], results: list[Result]) -> None:
    """Add the bias and each space's score to one query's results."""
    for result, bias, *used in zip(results, *(values.tolist() for values in parts), strict=True):
        result["bias"] = bias
        result["spaces"] = [
            {"space": space, "kind": str(spaces[space]), "weight": weight, "score": score}
            for space, weight, score in zip(*used, strict=True)
        ]
