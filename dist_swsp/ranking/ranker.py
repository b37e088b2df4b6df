"""Scores queries against all candidates, a tile at a time, and keeps only counts or the best few."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from tqdm import tqdm

from dist_swsp.batch import Bags
from dist_swsp.errors import UserError
from dist_swsp.model.switch import SwitchSpaces

QUERIES = 256  # in a tile, which with its temporaries should stay in the CPU's cache
CANDIDATES = 1024  # in a tile; fewer queries get proportionally more, up to the next limit
MAX_CANDIDATES = 2048  # between ranks, a block is held several times over in each of its spaces

Hidden = Callable[[int, int], Tensor]  # (start, stop) -> [queries, stop - start]: the candidates to leave out


class Ranker:
    """Ranks candidates 0 to `candidates` - 1 for this rank's queries. Every method is collective.

    All ranks must pass the same `most`: an upper bound on any rank's number of queries.
    """

    def __init__(self, model: SwitchSpaces, queries: Bags, relations: Tensor, candidates: int, most: int) -> None:
        self.model, self.candidates, self.device = model, candidates, relations.device
        self.block = min(CANDIDATES * max(QUERIES // most, 1), MAX_CANDIDATES)
        # A tile of few relations and few spaces has little work per candidate, and large matrix products.
        count, everyone = -(-most // QUERIES), torch.arange(len(relations), device=self.device)
        routed = [model.route(queries.take(some), relations[some]) for some in everyone.tensor_split(count)]
        spaces = torch.cat([routing.spaces_BK for routing in routed])
        keys = (relations * model.n + spaces.amin(1)) * model.n + spaces.amax(1)
        self.tiles = keys.argsort(stable=True).tensor_split(count)
        self.encoded = [model.encode(queries.take(tile), relations[tile]) for tile in self.tiles]
        self.size = len(relations)

    def ranks(self, answers: Tensor, hidden: Hidden) -> Tensor:
        """Each answer's rank from 1 among the candidates that are not hidden. Ties get their mean rank."""
        own = torch.zeros(self.size, device=self.device)
        for tile, encoded in zip(self.tiles, self.encoded, strict=True):
            candidates = self.model.candidates(Bags(answers[tile]), [encoded])
            if len(tile):
                own[tile] = self.model.compare(encoded, candidates).diagonal()
        ranks = torch.ones(self.size, dtype=torch.float64, device=self.device)
        for tile, start, scores in self._scores(hidden):
            # Each rival adds 1 if it is better, 1/2 if it ties and 0 if it is worse: (sign + 1) / 2.
            signs = scores.sub_(own[tile, None]).sign_()
            column = answers[tile] - start
            (here,) = ((column >= 0) & (column < signs.shape[1])).nonzero(as_tuple=True)
            signs[here, column[here]] = -1  # the answer is not its own rival
            ranks[tile] += (signs.sum(1) + signs.shape[1]) / 2
        return ranks

    def best(self, k: int, hidden: Hidden | None) -> tuple[Tensor, Tensor]:
        """Each query's `k` best scores and their candidates. Scores of -inf fill up if there are too few."""
        k = min(k, self.candidates)
        scores = torch.full((self.size, k), -torch.inf, device=self.device)
        ids = torch.zeros(self.size, k, dtype=torch.int64, device=self.device)
        for tile, start, new in self._scores(hidden):
            scores[tile], place = torch.cat([scores[tile], new], dim=1).topk(k)
            ids[tile] = torch.where(place < k, ids[tile].gather(1, place.clamp_max(k - 1)), start + place - k)
        return scores, ids

    def _scores(self, hidden: Hidden | None) -> Iterator[tuple[Tensor, int, Tensor]]:
        """Each tile's queries, first candidate and scores, with -inf for the hidden."""
        total = torch.stack([encoded.routing.probabilities_BN.sum() for encoded in self.encoded]).sum() * 0
        starts, silent = range(0, self.candidates, self.block), bool(self.model.group.rank) or None
        for start in tqdm(starts, "ranking", leave=False, delay=5, unit="block", disable=silent):
            self.model.group.check()
            stop = min(start + self.block, self.candidates)
            candidates = self.model.candidates(Bags(torch.arange(start, stop, device=self.device)), self.encoded)
            mask = hidden(start, stop) if hidden and self.size else None
            for tile, encoded in zip(self.tiles, self.encoded, strict=True):
                if len(tile):
                    scores = self.model.compare(encoded, candidates)
                    total += scores.sum() * 0  # NaN if any score is not finite
                    yield tile, start, scores if mask is None else scores.masked_fill_(mask[tile], -torch.inf)
        if self.model.group.sum(total).isnan():
            raise UserError("The model gives NaN or infinite scores, so nothing can be ranked.")
