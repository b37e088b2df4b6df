"""Finds the best answers to queries of any task, and explains how the spaces arrived at their scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.answers import Answer, Result
from dist_swsp.core.batch import Bags, to_device
from dist_swsp.model import combination
from dist_swsp.model.switch import Candidates, SwitchSpaces
from dist_swsp.ranking.history import History
from dist_swsp.ranking.ranker import Hidden, Ranker

CHUNK = 8192  # queries in one pass over the candidates
RESULTS = 2**18  # held at a time, unless one query asks for more
FEW = 16  # queries that are better served by candidates that are kept ready

# What to hide from the queries at some places, given whether known answers are allowed, and `Pool.among`.
Hiding = Callable[[np.ndarray, bool, np.ndarray | None], Hidden | None]


@dataclass(frozen=True)
class Posed:
    """Queries as the model takes them."""

    asked: Sequence[Any]  # the start of each Answer
    bags: Bags
    relations: Tensor
    untrained: np.ndarray
    hidden: Hiding


@dataclass(frozen=True)
class Pool:
    """The candidates that may be answers: a number of leading features, or some bags."""

    candidates: int | Bags
    describe: Callable[[np.ndarray], list[Any]]  # the start of the Results at some places
    among: np.ndarray | None = None  # if the bags are single features, their sorted ids
    ready: Callable[[], Sequence[Candidates]] = tuple

    def __len__(self) -> int:
        return self.candidates if isinstance(self.candidates, int) else len(self.candidates)

    @property
    def are_documents(self) -> bool:
        """Whether the candidates are free texts, which cannot be known answers."""
        return isinstance(self.candidates, Bags) and self.among is None

    def bags(self, places: Tensor) -> Bags:
        """Return the candidates at these places."""
        return Bags(places) if isinstance(self.candidates, int) else self.candidates.take(places)


def hiding(known: History, owners: np.ndarray, device: torch.device) -> Hiding:
    """Return the function that hides known answers, where those of query i are the items of owners[i]."""

    def hidden(some: np.ndarray, include_known: bool, among: np.ndarray | None) -> Hidden | None:
        if among is None:
            return None if include_known else partial(known.mask, owners[some], device)
        return None if include_known else partial(known.among(owners[some], among).mask, np.arange(len(some)), device)

    return hidden


@torch.no_grad()
def answer(
    model: SwitchSpaces, posed: Posed, pool: Pool, k: int, include_known: bool, explain: bool = False
) -> Iterator[Answer]:
    """Yield the `k` best candidates of each query, in order.

    All ranks must call it together. They share out the queries, and all get all the answers.
    """
    group = model.group
    size = max(min(CHUNK * group.size, RESULTS // min(k, len(pool))), 1)
    for start in range(0, len(posed.asked), size):
        chunk = np.arange(start, min(start + size, len(posed.asked)))
        index, ready = to_device(chunk, group.device), pool.ready() if len(chunk) <= FEW else ()
        ranker = Ranker.dealt(model, posed.bags.take(index), posed.relations[index], pool.candidates, ready=ready)
        include = include_known or pool.are_documents
        best = ranker.best(k, posed.hidden(chunk[group.rank :: group.size].copy(), include, pool.among))
        shares: list[list[np.ndarray]] = group.each(partial(list, [rows.cpu().numpy() for rows in best]))
        distinct = np.unique(np.concatenate([found for _, found in shares]))
        about = dict(zip(distinct.tolist(), pool.describe(distinct), strict=True))
        for number, query in enumerate(chunk.tolist()):
            top, found = (rows[number // group.size] for rows in shares[number % group.size])
            found = found[(top > -np.inf) & ~posed.untrained[query]]
            results: list[Any] = [about[i] | {"score": s} for i, s in zip(found.tolist(), top.tolist(), strict=False)]
            if explain and results:
                _explain(model, posed, index[number, None], pool.bags(to_device(found, group.device)), results)
            yield cast(Answer, posed.asked[query] | {"untrained": bool(posed.untrained[query]), "results": results})


def _explain(model: SwitchSpaces, posed: Posed, query: Tensor, bags: Bags, results: list[Result]) -> None:
    """Add the bias and each space's score to one query's results. All ranks must call it together."""
    encoded = model.encode(posed.bags.take(query), posed.relations[query])
    candidates = model.candidates(bags, [encoded])
    scores_MC, routing = model.by_space(encoded, candidates)
    scores_CN = scores_MC.new_zeros(len(bags), model.n)
    scores_CN[:, encoded.routing.spaces_BK[0]] = encoded.dispatch.unsort(scores_MC).T
    spaces_CK = routing.spaces_BK.expand(len(bags), -1)  # unless each pair has its own
    weights_CK = combination.factors(routing, model.settings).expand(len(bags), -1)
    biases = scores_MC.new_zeros(len(bags)) if encoded.bias is None else encoded.bias + cast(Tensor, candidates.bias)
    rows = (values.tolist() for values in (biases, spaces_CK, weights_CK, scores_CN.gather(1, spaces_CK)))
    for result, bias, *used in zip(results, *rows, strict=True):
        result["bias"] = bias
        result["spaces"] = [
            {"space": space, "kind": str(model.spaces[space]), "weight": weight, "score": score}
            for space, weight, score in zip(*used, strict=True)
        ]
