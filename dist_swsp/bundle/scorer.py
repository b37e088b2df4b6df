"""Answers the `Scorer` protocol from a bundle's files, with NumPy alone."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dist_swsp.bundle.embeddings import Embeddings
from dist_swsp.bundle.leaders import Leaders
from dist_swsp.bundle.program import across, down
from dist_swsp.bundle.tile import Block, Tile
from dist_swsp.core.allocator import keep_freed_memory
from dist_swsp.core.scoring import Found, Hidden, Lists, Pairs, Parts, spans

PAIRS = 2**17  # of a query and a candidate that are scored at a time, so that they stay in the CPU's cache
NUMBERS = 2**20  # in one value, for a formula that holds a vector for each pair
QUERIES = 128  # in a tile, unless there are few candidates
LONGEST = 4096  # side of a tile
NO_PAIRS = Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64))


class BundleScorer:
    """Scores queries with the embeddings in a folder. It keeps nothing between calls, so threads can share it."""

    def __init__(self, folder: Path) -> None:
        keep_freed_memory()
        self.embeddings = Embeddings.open(folder)

    def best(
        self,
        queries: Lists,
        relations: np.ndarray,
        candidates: int | Lists,
        k: int,
        hidden: Hidden | None = None,
        also: Pairs | None = None,
    ) -> Found:
        """Find each query's `k` best candidates, which are a number of leading features or some lists.

        The pairs in `also` are scored too, even if they are hidden.
        """
        count, also = candidates if isinstance(candidates, int) else len(candidates), also or NO_PAIRS
        none = Leaders(len(queries), k)
        found = Found(none.scores, none.ids, np.zeros(len(also.queries), np.float32))
        if not count:
            return found
        tiles, width = self._tiling(queries, relations, count)
        leaders = [Leaders(len(some), min(k, count)) for some, _ in tiles]
        wanted = _Wanted(also, [some for some, _ in tiles])
        for ids, block in self._blocks(candidates, width):
            mask = hidden(ids) if hidden and tiles else None
            for number, ((some, tile), best) in enumerate(zip(tiles, leaders, strict=True)):
                scores_BC = tile.compare(block)
                places, rows, columns = wanted.within(number, ids)
                found.also[places] = scores_BC[rows, columns]
                if mask:
                    np.copyto(scores_BC, -np.inf, where=mask.rows[mask.index[some]])
                if k:
                    best.add(scores_BC, ids.start)
        for (some, _), best in zip(tiles, leaders, strict=True):
            found.scores[some, :count], found.ids[some, :count] = best.scores, best.ids
        return found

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
        bars = self.best(queries, relations, candidates, 0, also=answers).also if own is None else own
        tiles, width = self._tiling(queries, relations, candidates if isinstance(candidates, int) else len(candidates))
        wanted, ranks = _Wanted(answers, [some for some, _ in tiles]), np.ones(len(bars))
        for ids, block in self._blocks(candidates, width):
            mask = hidden and hidden(ids)
            for (some, tile), (places, rows, answer_ids) in zip(tiles, wanted.by_tile, strict=True):
                scores_BC = tile.compare(block)
                if mask:
                    np.copyto(scores_BC, -np.inf, where=mask.rows[mask.index[some]])
                leads_AC = np.sign(scores_BC[rows] - bars[places, None])
                leads_AC[answer_ids[:, None] == np.arange(ids.start, ids.stop)] = -1
                ranks[places] += (leads_AC.sum(1) + len(ids)) / 2  # a tie counts half
        return ranks

    def scores(self, queries: Lists, relations: np.ndarray, targets: Lists) -> np.ndarray:
        """Score each query against its own target."""
        found = np.empty(len(queries), np.float32)
        for some, tile in self._tiles(queries, relations, LONGEST):
            found[some] = tile.paired(targets.take(some))
        return found

    def parts(self, query: Lists, relation: np.ndarray, candidates: Lists) -> Parts:
        """Take apart the scores of a single query."""
        tile, count = Tile(self.embeddings, query, relation), len(candidates)
        biases_C, scores_CK = np.zeros(count, np.float32), np.empty((count, tile.spaces_BK.shape[1]), np.float32)
        for ids, block in self._blocks(candidates, LONGEST):
            scores_CK[ids] = tile.by_space(block)[:, 0].T
            if tile.biases is not None and block.biases is not None:
                biases_C[ids] = tile.biases[0] + block.biases
        return Parts(biases_C, tile.spaces_BK.repeat(count, 0), tile.weights_BK.repeat(count, 0), scores_CK)

    def vectors(self, lists: Lists) -> list[np.ndarray]:
        """Return the lists' vectors in each space, before any relation acts."""
        return [space.vectors.pooled(lists) for space in self.embeddings.spaces]

    def curvatures(self) -> np.ndarray:
        """Return each space's curvature, averaged over the relations."""
        return self.embeddings.curvatures

    def closeness(self, queries: Lists, others: Lists) -> np.ndarray:
        """Return how near [queries, others] some neighbours are, as the mean of `Score.nearness` over all spaces."""
        total = np.zeros((len(queries), len(others)), np.float32)
        for space in self.embeddings.spaces:
            vectors, curvature = space.vectors.pooled(queries), np.full((1, 1), space.curvature, np.float32)
            program = space.closeness.given({"query": down(vectors), "curvature": down(curvature)})
            for ids in _ranges(len(others), _side(NUMBERS // max(vectors.size, 1))):
                candidates = across(space.vectors.pooled(others.take(np.arange(ids.start, ids.stop))))
                total[:, ids.start : ids.stop] += program.run({"candidate": candidates}, "closeness")[0]
        return total / len(self.embeddings.spaces)

    def _tiling(self, queries: Lists, relations: np.ndarray, count: int) -> tuple[list[tuple[np.ndarray, Tile]], int]:
        """Return the tiles of some queries, and how many of `count` candidates a block should have."""
        pairs = min(PAIRS, NUMBERS // self.embeddings.pair_width)
        width = min(_side(pairs // min(max(len(queries), 1), QUERIES)), count)
        return list(self._tiles(queries, relations, _side(pairs // width))), width

    def _tiles(self, queries: Lists, relations: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, Tile]]:
        """Yield the places of some queries with their tile.

        A tile of one relation has less work for a candidate, and lists of one length are pooled together.
        """
        order = np.lexsort([relations] if queries.offsets is None else [np.diff(queries.offsets), relations])
        for places in _ranges(len(order), size):
            some = order[places.start : places.stop]
            yield some, Tile(self.embeddings, queries.take(some), relations[some])

    def _blocks(self, candidates: int | Lists, size: int) -> Iterator[tuple[range, Block]]:
        for ids in _ranges(candidates if isinstance(candidates, int) else len(candidates), size):
            bounds = ids.start, ids.stop
            some = slice(*bounds) if isinstance(candidates, int) else candidates.take(np.arange(*bounds))
            yield ids, Block(self.embeddings, some)


class _Wanted:
    """Finds which of some pairs lie in a tile and a block."""

    def __init__(self, pairs: Pairs, tiles: list[np.ndarray]) -> None:
        self.by_tile = []
        for some in tiles:
            starts, stops = pairs.queries.searchsorted(some), pairs.queries.searchsorted(some, "right")
            places, rows = spans(starts, stops - starts), np.arange(len(some)).repeat(stops - starts)
            order = pairs.candidates[places].argsort()
            self.by_tile.append((places[order], rows[order], pairs.candidates[places[order]]))

    def within(self, tile: int, ids: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the places of those pairs among all, and their rows and columns."""
        places, rows, candidates = self.by_tile[tile]
        inside = slice(*candidates.searchsorted([ids.start, ids.stop]))
        return places[inside], rows[inside], candidates[inside] - ids.start


def _ranges(count: int, size: int) -> Iterator[range]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def _side(size: int) -> int:
    return min(max(size, 1), LONGEST)
