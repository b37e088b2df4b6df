"""Implements `Scorer` in torch, for a run's model. Arrays go to the model's device, and results come back."""

from functools import lru_cache, partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.batch import Bags, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Found, Hidden, Lists, Pairs, Parts, Scorer
from dist_swsp.model import combination
from dist_swsp.model.scores import score_of
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking.ranker import Ranker, made_ready

FEW = 16  # queries that are better served by candidates that are kept ready
SCORE_BLOCK = 128  # query-target pairs that are scored together


class TorchScorer:
    """Scores with a model in torch, as `Scorer` describes. All ranks must call its methods together.

    A `resident` model is in memory, and its candidates are kept ready for single queries.
    """

    def __init__(self, model: SwitchSpaces, resident: bool = False) -> None:
        self.model, self.resident, self.device = model, resident, model.group.device
        self._ready = lru_cache(maxsize=1)(partial(made_ready, model))

    @torch.no_grad()
    def ranker(self, queries: Lists, relations: np.ndarray, candidates: int | Lists, tile: int = 0) -> Ranker:
        """Return a ranker that scores the queries against the candidates."""
        asked = self._bags(queries), to_device(relations, self.device)
        if isinstance(candidates, Lists):
            return Ranker(self.model, *asked, self._bags(candidates), tile)
        ready = self._ready(candidates) if self.resident and candidates and len(queries) <= FEW else ()
        return Ranker(self.model, *asked, candidates, tile, ready)

    @torch.no_grad()
    def best(
        self,
        queries: Lists,
        relations: np.ndarray,
        candidates: int | Lists,
        k: int,
        hidden: Hidden | None = None,
        also: Pairs | None = None,
    ) -> Found:
        return self.ranker(queries, relations, candidates).best(k, hidden, also)

    @torch.no_grad()
    def ranks(
        self,
        queries: Lists,
        relations: np.ndarray,
        candidates: int | Lists,
        answers: Pairs,
        hidden: Hidden | None,
        own: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return each answer's rank among the candidates that are not hidden. `own` has their scores, if known."""
        wanted = np.bincount(answers.queries, minlength=len(queries)), answers.candidates.astype(np.int64)
        sizes, ids = (to_device(values, self.device) for values in wanted)
        scores = None if own is None else to_device(own, self.device)
        return self.ranker(queries, relations, candidates).ranks_of_several(sizes, ids, hidden, scores).cpu().numpy()

    @torch.no_grad()
    def scores(self, queries: Lists, relations: np.ndarray, targets: Lists) -> np.ndarray:
        return self.ranker(queries, relations, 0, SCORE_BLOCK).scores(self._bags(targets)).cpu().numpy()

    @torch.no_grad()
    def parts(self, query: Lists, relation: np.ndarray, candidates: Lists) -> Parts:
        model, count = self.model, len(candidates)
        encoded = model.encode(self._bags(query), to_device(relation, self.device))
        block = model.candidates(self._bags(candidates), [encoded])
        scores_MC, routing = model.by_space(encoded, block)
        scores_CN = scores_MC.new_zeros(count, model.n)
        scores_CN[:, encoded.routing.spaces_BK[0]] = encoded.dispatch.unsort(scores_MC).T
        spaces_CK = routing.spaces_BK.expand(count, -1)  # unless each pair has its own
        weights_CK = combination.factors(routing, model.settings).expand(count, -1)
        biases_C = scores_MC.new_zeros(count) if encoded.bias is None else encoded.bias + cast(Tensor, block.bias)
        found = biases_C, spaces_CK, weights_CK, scores_CN.gather(1, spaces_CK)
        return Parts(*(values.cpu().numpy() for values in found))

    @torch.no_grad()
    def vectors(self, lists: Lists) -> list[np.ndarray]:
        return [rows.cpu().numpy() for rows in self.model.vectors(self._bags(lists))]

    @torch.no_grad()
    def curvatures(self) -> np.ndarray:
        return torch.stack(self.model.curvatures()).cpu().numpy()

    @torch.no_grad()
    def closeness(self, queries: Lists, others: Lists) -> np.ndarray:
        model, found = self.model, []
        vectors = (model.vectors(self._bags(lists)) for lists in (queries, others))
        for space, asked, rows, k in zip(model.spaces, *vectors, model.curvatures(), strict=True):
            found.append(torch.stack([score_of(space).nearness(query, rows, k) for query in asked.split(1)]))
        return torch.stack(found).mean(0).cpu().numpy()

    def _bags(self, lists: Lists) -> Bags:
        return Bags.of(lists, self.device)


def torch_model(scorer: Scorer) -> SwitchSpaces:
    """Return the torch model behind a scorer, for work that `Scorer` does not cover."""
    if not isinstance(scorer, TorchScorer):
        raise UserError("This needs the run itself, and cannot be done with a bundle.")
    return scorer.model
