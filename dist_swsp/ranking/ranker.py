"""Scores queries against all candidates, a tile at a time, and keeps only counts or the best few.

Every rank has all the queries, and candidate i belongs to rank i % ranks. That is where the rows of feature i live, so
they never travel. The ranks then add up their counts, or merge their best candidates.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.batch import Bags, Picked, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.core.progress import Bar
from dist_swsp.core.scoring import Found, Hidden, Mask, Pairs
from dist_swsp.model.gate import Routing
from dist_swsp.model.switch import Candidates, SwitchSpaces
from dist_swsp.ops.counting import count_ahead, keep_best
from dist_swsp.ops.runs import sort

QUERIES = 512  # in a tile, which with its temporaries should stay in the CPU's cache
CANDIDATES = 1024  # in a tile; fewer queries get proportionally more, up to the next limit
MAX_CANDIDATES = 2048  # between ranks, a block of bags is held several times over in each of its spaces
ROUTED = 2048  # queries that a rank routes at a time
READY = 2**14  # candidates in a block that is kept ready for a few queries
FEW_ANSWERS = 2048  # with this many candidates for each answer of a query, scoring only the answers saves a pass
GPU_SCALE = 4  # a GPU's tiles are this many times as long and as wide, or launches would take all its time


class Ranker:
    """Ranks candidates for some queries. `candidates` is a number of leading features, or some bags.

    All ranks must make it, and call each method, together and with the same arguments. All get the same results.
    """

    def __init__(
        self,
        model: SwitchSpaces,
        queries: Bags,
        relations: Tensor,
        candidates: int | Bags,
        tile: int = 0,
        ready: Sequence[Candidates] = (),
    ) -> None:
        """Encode the queries. `tile` overrides the number in a tile, and `ready` is the result of `made_ready`."""
        self.model, self.group, self.device, self.ready = model, model.group, relations.device, ready
        self.size, self.local = len(relations), isinstance(candidates, int)
        self.candidates = candidates if isinstance(candidates, int) else len(candidates)
        self.bags: Callable[[Tensor], Bags] = Bags if isinstance(candidates, int) else candidates.take
        self.largest_share = -(-self.candidates // self.group.size)
        scale = 1 if relations.is_cpu else GPU_SCALE
        self.block = READY if ready else scale * min(CANDIDATES * max(QUERIES // self.size, 1), MAX_CANDIDATES)
        count = -(-self.size // (tile or scale * QUERIES))
        if count == 1 and self.group.size == 1:  # there is nothing to sort or to agree on
            self.tiles, self.encoded = [torch.arange(self.size, device=self.device)], [model.encode(queries, relations)]
            return
        routing = _routed(model, queries, relations)
        # A tile of few relations and few spaces has little work per candidate, and large products.
        keys = (relations * model.n + routing.spaces_BK.amin(1)) * model.n + routing.spaces_BK.amax(1)
        self.tiles = list(keys.argsort(stable=True).tensor_split(count))
        self.encoded = [model.encode(queries.take(tile), relations[tile], _take(routing, tile)) for tile in self.tiles]

    def scores(self, targets: Bags, sizes: Tensor | None = None) -> Tensor:
        """Score each query against its target. With `sizes`, query i has sizes[i] targets, which lie end to end.

        A single feature is scored by the rank that holds it. Larger bags are dealt out in turn.
        """
        score_A = torch.zeros(len(targets), dtype=torch.float32, device=self.device)
        sizes = torch.ones(self.size, dtype=torch.int64, device=self.device) if sizes is None else sizes
        local = targets.offsets is None
        for (places, query), encoded in zip(self._by_tile(sizes), self.encoded, strict=True):
            if self.group.size > 1:
                mine = (targets.ids[places] if local else places) % self.group.size == self.group.rank
                places, query = places[mine], query[mine]
            candidates = self.model.candidates(targets.take(places), [encoded], local)
            if len(places):
                score_A[places] = self.model.compare(encoded, candidates).gather(0, query[None])[0]
        self._require_finite(score_A.sum())
        return self.group.sum(score_A)

    def ranks(self, answers: Tensor, hidden: Hidden | None = None, own: Tensor | None = None) -> Tensor:
        """Return each answer's rank, from 1, among the candidates that are not hidden. Ties get their mean rank.

        If the answers' scores are given as `own`, an answer need not be a candidate. Its id is then -1.
        """
        own = self.scores(self.bags(answers)) if own is None else own
        return self._count(torch.ones_like(answers), answers, own, hidden or self._hide_nothing)

    def ranks_of_several(
        self, sizes: Tensor, answers: Tensor, hidden: Hidden | None, own: Tensor | None = None
    ) -> Tensor:
        """Return ranks as `ranks` does, where query i has sizes[i] answers, which compete with one another too."""
        if own is None and FEW_ANSWERS * len(answers) < self.size * self.candidates:
            own = self.scores(self.bags(answers), sizes)
        elif own is None:
            own, gather = self._gathering(sizes, answers)
            for tile, start, scores, _ in self._scores(self._hide_nothing):
                gather(tile, start, scores)
            own = self.group.sum(own)
        return self._count(sizes, answers, own, hidden or self._hide_nothing)

    def best(self, k: int, hidden: Hidden | None = None, also: Pairs | None = None) -> Found:
        """Return each query's `k` best scores and their candidates. If there are too few, the rest score -inf.

        Of candidates that tie, the one with the lower id comes first. The pairs in `also` are scored in the same pass,
        even if they are hidden.
        """
        also_A, gather = torch.zeros(0, dtype=torch.float32, device=self.device), None
        if also is not None and len(also.queries):
            wanted = np.bincount(also.queries, minlength=self.size), also.candidates.astype(np.int64)
            also_A, gather = self._gathering(*(to_device(values, self.device) for values in wanted))
        shape, total = (self.size, min(k, self.largest_share)), torch.zeros((), dtype=torch.float32, device=self.device)
        scores = torch.full(shape, -torch.inf, dtype=torch.float32, device=self.device)
        columns = torch.zeros(shape, dtype=torch.int64, device=self.device)
        for tile, start, new, mask in self._scores(hidden or self._hide_nothing):
            some = self.tiles[tile]
            total += new.sum() * 0
            scores[some], columns[some] = keep_best(new, start, mask.rows, mask.index, scores[some], columns[some])
            if gather:
                gather(tile, start, new)
        self._require_finite(total)
        if self.group.size > 1:
            scores, columns = self._merged(scores, columns, min(k, self.candidates))
            also_A = self.group.sum(also_A) if gather else also_A
        return Found(*(values.cpu().numpy() for values in (scores, columns, also_A)))

    def _gathering(self, sizes: Tensor, answers: Tensor) -> tuple[Tensor, Callable[[int, int, Tensor], None]]:
        """Return zeros for the answers' scores, and a function that fills in those that one of our tiles has."""
        score_A, column_A = torch.zeros(len(answers), dtype=torch.float32, device=self.device), self._columns(answers)
        starts, by_tile = torch.arange(0, self.largest_share + self.block, self.block, device=self.device), []
        for places, query in self._by_tile(sizes):
            by_column = sort(column_A[places] + 1)
            bounds = torch.searchsorted(by_column.keys, starts + 1).tolist()
            by_tile.append((places[by_column.order], query[by_column.order], bounds))

        def gather(tile: int, start: int, scores: Tensor) -> None:
            places, query, bounds = by_tile[tile]
            some = slice(bounds[start // self.block], bounds[start // self.block + 1])
            score_A[places[some]] = scores[query[some], column_A[places[some]] - start]

        return score_A, gather

    def _by_tile(self, sizes: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return, for each tile, the places of its queries' answers, and each answer's query within the tile."""
        places = torch.arange(int(sizes.sum()), device=self.device)
        of_query = Bags.ragged(places, sizes, places)
        return [(of_query.take(tile).ids, torch.repeat_interleave(sizes[tile])) for tile in self.tiles]

    def _columns(self, ids: Tensor) -> Tensor:
        """Return each candidate's column, which is its place among this rank's candidates, or else -1."""
        return torch.where(ids % self.group.size == self.group.rank, ids // self.group.size, -1)

    def _count(self, sizes: Tensor, answers: Tensor, score_A: Tensor, hidden: Hidden) -> Tensor:
        ahead, by_tile = torch.zeros(len(answers), dtype=torch.float64, device=self.device), self._by_tile(sizes)
        column_A = self._columns(answers)
        for tile, start, scores, mask in self._scores(hidden):
            some, query = by_tile[tile]
            ahead[some] += count_ahead(scores, query, score_A[some], column_A[some] - start, mask.rows, mask.index)
        self._require_finite(ahead.sum())
        return 1 + self.group.sum(ahead)

    def _merged(self, scores: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Return the `k` best scores of all ranks, and their candidates' ids."""
        ids = (columns * self.group.size + self.group.rank).masked_fill(scores == -torch.inf, 0)
        scores, ids = (self.group.gather(values).transpose(0, 1).flatten(1) for values in (scores, ids))
        ids, by_id = ids.sort()
        scores, by_score = scores.gather(1, by_id).sort(descending=True, stable=True)
        return scores[:, :k], ids.gather(1, by_score[:, :k])

    def _scores(self, hidden: Hidden) -> Iterator[tuple[int, int, Tensor, Picked]]:
        """Score this rank's candidates. Yield each tile's number, first column, scores and hidden candidates."""
        starts, silent = range(0, self.largest_share, self.block), bool(self.group.rank) or None
        for start in starts if self.ready else Bar(starts, "ranking", leave=False, delay=5, disable=silent):
            self.group.check()
            ids = range(self.group.rank, self.candidates, self.group.size)[start : start + self.block]
            if not self.ready:  # a rank whose block is empty must still serve the others
                candidates = self.model.candidates(self.bags(_as_tensor(ids, self.device)), self.encoded, self.local)
            if ids:
                candidates = self.ready[start // READY] if self.ready else candidates
                rows, index = (to_device(values, self.device) for values in hidden(ids))
                for tile, (queries, encoded) in enumerate(zip(self.tiles, self.encoded, strict=True)):
                    yield tile, start, self.model.compare(encoded, candidates), Picked(rows, index[queries])

    def _hide_nothing(self, candidates: range) -> Mask:
        return Mask(np.zeros((1, len(candidates)), np.bool_), np.zeros(self.size, np.int64))

    def _require_finite(self, total: Tensor) -> None:
        gates = torch.stack([encoded.routing.logits_BN.sum() for encoded in self.encoded]).sum()
        if not self.group.sum(total + gates).isfinite():
            raise UserError("The model gives NaN or infinite scores, so nothing can be ranked.")


def made_ready(model: SwitchSpaces, candidates: int) -> list[Candidates]:
    """Gather this rank's leading features in all spaces, for reuse. That takes far longer than a few queries do."""
    held = _as_tensor(range(model.group.rank, candidates, model.group.size), model.group.device)
    return [model.candidates(Bags(ids), local=True) for ids in held.split(READY)]


def _routed(model: SwitchSpaces, queries: Bags, relations: Tensor) -> Routing:
    """Return the routing of all queries. Only one rank routes each, so rounding cannot make the ranks disagree."""
    group, k = model.group, model.k if model.gated and not model.router.by_pair else model.n
    packed = torch.zeros(len(queries), 2 * k + model.n, dtype=torch.float32, device=group.device)
    share = _as_tensor(range(group.rank, len(queries), group.size), group.device)
    for some in share.tensor_split(-(-len(queries) // (ROUTED * group.size))):
        found = model.route(queries.take(some), relations[some])
        packed[some] = torch.cat([found.spaces_BK, found.weights_BK, found.logits_BN], dim=1)
    spaces_BK, weights_BK, logits_BN = group.sum(packed).split([k, k, model.n], dim=1)
    return Routing(spaces_BK.long(), weights_BK, logits_BN, packed.new_zeros(2, model.n))  # only training has totals


def _take(routing: Routing, some: Tensor) -> Routing:
    return Routing(routing.spaces_BK[some], routing.weights_BK[some], routing.logits_BN[some], routing.totals_2N)


def _as_tensor(ids: range, device: torch.device) -> Tensor:
    return ids.start + ids.step * torch.arange(len(ids), device=device)
