"""Scores queries against all candidates, a tile at a time, and keeps only counts or the best few."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from dist_swsp.core.batch import Bags, Picked
from dist_swsp.core.errors import UserError
from dist_swsp.model.switch import Candidates, SwitchSpaces
from dist_swsp.ops.counting import count_ahead, keep_best

QUERIES = 512  # in a tile, which with its temporaries should stay in the CPU's cache
CANDIDATES = 1024  # in a tile; fewer queries get proportionally more, up to the next limit
MAX_CANDIDATES = 2048  # between ranks, a block is held several times over in each of its spaces
READY = 2**14  # candidates in a block that is kept ready for a few queries
GPU_SCALE = 4  # a GPU's tiles are this many times as long and as wide, or launches would take all its time

Hidden = Callable[[int, int], Picked]  # (start, stop) -> [queries, stop - start]: the candidates to leave out


class Ranker:
    """Ranks candidates for this rank's queries. All ranks must make it, and call each method, together.

    `candidates` is a number of leading features, or some bags. All ranks must pass the same `most`, which is an upper
    bound on any rank's number of queries.
    """

    def __init__(
        self,
        model: SwitchSpaces,
        queries: Bags,
        relations: Tensor,
        candidates: int | Bags,
        most: int,
        tile: int = 0,
        ready: Sequence[Candidates] = (),
    ) -> None:
        """Encode the queries. `tile` overrides the number in a tile, and `ready` is the result of `made_ready`."""
        self.model, self.device, self.ready = model, relations.device, ready
        self.candidates = candidates if isinstance(candidates, int) else len(candidates)
        self.bags: Callable[[Tensor], Bags] = Bags if isinstance(candidates, int) else candidates.take
        scale = 1 if relations.is_cpu else GPU_SCALE
        self.block = READY if ready else scale * min(CANDIDATES * max(QUERIES // most, 1), MAX_CANDIDATES)
        count, order = -(-most // (tile or scale * QUERIES)), torch.arange(len(relations), device=self.device)
        if count > 1:  # a tile of few relations and few spaces has little work per candidate, and large products
            pieces = order.tensor_split(-(-most // (scale * QUERIES)))
            spaces = torch.cat([model.route(queries.take(some), relations[some]).spaces_BK for some in pieces])
            order = ((relations * model.n + spaces.amin(1)) * model.n + spaces.amax(1)).argsort(stable=True)
        self.tiles = order.tensor_split(count)
        self.encoded = [model.encode(queries.take(tile), relations[tile]) for tile in self.tiles]
        self.size = len(relations)

    @classmethod
    def dealt(
        cls, model: SwitchSpaces, queries: Bags, relations: Tensor, candidates: int | Bags, **options: Any
    ) -> "Ranker":
        """Make a ranker for this rank's share of queries that all ranks have. They are dealt out in turn."""
        group = model.group
        share = torch.arange(len(queries), device=group.device)[group.rank :: group.size]
        return cls(model, queries.take(share), relations[share], candidates, -(-len(queries) // group.size), **options)

    def scores(self, targets: Bags, sizes: Tensor | None = None) -> Tensor:
        """Score each query against its target. With `sizes`, query i has sizes[i] targets, which lie end to end."""
        score_A = torch.zeros(len(targets), dtype=torch.float32, device=self.device)
        sizes = torch.ones(self.size, dtype=torch.int64, device=self.device) if sizes is None else sizes
        for (places, query), encoded in zip(self._by_tile(sizes), self.encoded, strict=True):
            candidates = self.model.candidates(targets.take(places), [encoded])
            if len(places):
                score_A[places] = self.model.compare(encoded, candidates).gather(0, query[None])[0]
        self._require_finite(score_A.sum())
        return score_A

    def ranks(self, answers: Tensor, hidden: Hidden | None = None, own: Tensor | None = None) -> Tensor:
        """Return each answer's rank, from 1, among the candidates that are not hidden. Ties get their mean rank.

        If the answers' scores are given as `own`, an answer need not be a candidate. Its id is then -1.
        """
        own = self.scores(self.bags(answers)) if own is None else own
        return self._count(torch.ones_like(answers), answers, own, hidden or self._hide_nothing)

    def ranks_of_several(self, sizes: Tensor, answers: Tensor, hidden: Hidden) -> Tensor:
        """Return ranks as `ranks` does, where query i has sizes[i] answers, which compete with one another too."""
        score_A, by_tile = torch.zeros(len(answers), dtype=torch.float32, device=self.device), self._by_tile(sizes)
        for tile, start, scores, _ in self._scores(self._hide_nothing):
            places, query = by_tile[tile]
            column = answers[places] - start
            found = scores[query, column.clamp(0, scores.shape[1] - 1)]
            score_A[places] = torch.where((column >= 0) & (column < scores.shape[1]), found, score_A[places])
        return self._count(sizes, answers, score_A, hidden)

    def best(self, k: int, hidden: Hidden | None) -> tuple[Tensor, Tensor]:
        """Return each query's `k` best scores and their candidates. If there are too few, the rest score -inf."""
        k, total = min(k, self.candidates), torch.zeros((), dtype=torch.float32, device=self.device)
        scores = torch.full((self.size, k), -torch.inf, dtype=torch.float32, device=self.device)
        ids = torch.zeros(self.size, k, dtype=torch.int64, device=self.device)
        for tile, start, new, mask in self._scores(hidden or self._hide_nothing):
            queries = self.tiles[tile]
            total += new.sum() * 0
            scores[queries], ids[queries] = keep_best(new, start, mask.rows, mask.index, scores[queries], ids[queries])
        self._require_finite(total)
        return scores, ids

    def _by_tile(self, sizes: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return, for each tile, the places of its queries' answers, and each answer's query within the tile."""
        places = torch.arange(int(sizes.sum()), device=self.device)
        of_query = Bags.ragged(places, sizes, places)
        return [(of_query.take(tile).ids, torch.repeat_interleave(sizes[tile])) for tile in self.tiles]

    def _count(self, sizes: Tensor, answers: Tensor, score_A: Tensor, hidden: Hidden) -> Tensor:
        ranks, by_tile = torch.ones(len(answers), dtype=torch.float64, device=self.device), self._by_tile(sizes)
        for tile, start, scores, mask in self._scores(hidden):
            places, query = by_tile[tile]
            ranks[places] += count_ahead(scores, query, score_A[places], answers[places] - start, mask.rows, mask.index)
        self._require_finite(ranks.sum())
        return ranks

    def _scores(self, hidden: Hidden) -> Iterator[tuple[int, int, Tensor, Picked]]:
        """Yield each tile's number, first candidate, scores and hidden candidates."""
        starts, silent = range(0, self.candidates, self.block), bool(self.model.group.rank) or None
        for start in starts if self.ready else tqdm(starts, "ranking", leave=False, delay=5, disable=silent):
            self.model.group.check()
            stop = min(start + self.block, self.candidates)
            if self.ready:
                candidates = self.ready[start // READY]
            else:
                bags = self.bags(torch.arange(start, stop, device=self.device))
                candidates = self.model.candidates(bags, self.encoded)
            mask = (hidden if self.size else self._hide_nothing)(start, stop)
            for tile, (queries, encoded) in enumerate(zip(self.tiles, self.encoded, strict=True)):
                if len(queries):
                    yield tile, start, self.model.compare(encoded, candidates), Picked(mask.rows, mask.index[queries])

    def _hide_nothing(self, start: int, stop: int) -> Picked:
        row = torch.zeros(1, stop - start, dtype=torch.bool, device=self.device)
        return Picked(row, torch.zeros(self.size, dtype=torch.int64, device=self.device))

    def _require_finite(self, total: Tensor) -> None:
        gates = torch.stack([encoded.routing.logits_BN.sum() for encoded in self.encoded]).sum()
        if not self.model.group.sum(total + gates).isfinite():
            raise UserError("The model gives NaN or infinite scores, so nothing can be ranked.")


def made_ready(model: SwitchSpaces, candidates: int) -> list[Candidates]:
    """Gather the leading features in all spaces, for reuse. That takes far longer than scoring a few queries."""
    return [model.candidates(Bags(ids)) for ids in torch.arange(candidates, device=model.group.device).split(READY)]
