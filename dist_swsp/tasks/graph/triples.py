"""Holds a graph's triples and types, and finds the candidates that filtered ranking hides."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dist_swsp.core.scoring import Mask
from dist_swsp.data.shards import Records
from dist_swsp.tasks.graph.dataset import DIRECTIONS, GraphDataset

KNOWN = 2**21  # known answers held at a time
HELD = 2**21  # a split of at most this many triples stays in memory


def orient(triples: np.ndarray, backwards: np.ndarray | int) -> np.ndarray:
    """Turn triples into an array [3, samples] of query entities, directed relations and answers."""
    heads, relations, tails = triples.T
    asked, answers = np.where(backwards, tails, heads), np.where(backwards, heads, tails)
    return np.array([asked, DIRECTIONS * relations + backwards, answers], np.int64)


def both_ways(triples: np.ndarray) -> np.ndarray:
    """Orient all triples forwards, and then all backwards."""
    return np.hstack([orient(triples, direction) for direction in range(DIRECTIONS)])


class Graph:
    """Gives access to a dataset's triples and, if it has them, to its entity types."""

    def __init__(self, dataset: GraphDataset) -> None:
        self.dataset, self.held = dataset, dict[str, np.ndarray]()
        self.types = Types(dataset) if dataset.facts.types else None
        self.more: tuple[int, np.ndarray] | None = None  # the first id of the entities that were added, and triples
        self.unknowable = np.zeros(0, np.int64)  # added entities that the model can say nothing about

    def with_more(self, dataset: GraphDataset, first: int, triples: np.ndarray) -> Graph:
        """Return a graph with some more training triples, whose entities from the id `first` on are new."""
        graph = copy(self)
        graph.dataset, graph.more = dataset, (first, triples)
        graph.types = self.types and self.types.with_untyped(first, dataset.entities)
        return graph

    def blocks(self, splits: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield the triples of some splits in blocks."""
        for triples in self._stored(splits):
            yield triples[triples[:, ::2].max(1) < self.more[0]] if self.more else triples
        if self.more and "train" in splits:
            yield self.more[1]

    def _stored(self, splits: Sequence[str]) -> Iterator[np.ndarray]:
        """Small splits stay in memory for the next call."""
        for split in filter(self.dataset.sizes.get, splits):
            if self.dataset.sizes[split] > HELD:
                yield from Records(self.dataset.shards([split])).blocks()
                continue
            if split not in self.held:
                self.held[split] = np.concatenate(list(Records(self.dataset.shards([split])).blocks()))
            yield self.held[split]

    def untrained(self, entities: np.ndarray, directed: np.ndarray, trained: Mapping[str, int]) -> np.ndarray:
        """Mark the queries that training gave no meaning. It never compares entities of the wrong type."""
        found = (entities >= trained["entities"]) | (directed // DIRECTIONS >= trained["relations"])
        found |= np.isin(entities, self.unknowable)
        return found | ~self.types.fit(directed ^ 1, entities) if self.types else found

    def degrees(self, splits: Sequence[str]) -> np.ndarray:
        """Count how often each entity is a head or a tail in some splits."""
        counts = np.zeros(self.dataset.entities, np.int64)
        for triples in self.blocks(splits):
            np.add.at(counts, triples[:, ::2].ravel(), 1)
        return counts


class Types:
    """Knows which entities may answer a directed relation: those of the types that its answers have in train."""

    def __init__(self, dataset: GraphDataset) -> None:
        names = pa.array(list(dataset.facts.types), pa.string())
        first = pc.index_in(dataset.column("entities", "type"), names).fill_null(0)
        self.first = self.of_entity = first.to_numpy().astype(np.int16)
        self.allowed = np.zeros((DIRECTIONS * dataset.relations, len(names)), bool)
        for direction, column in enumerate(("tail_types", "head_types")):
            lists = dataset.column("relations", column)
            relations = DIRECTIONS * pc.list_parent_indices(lists).to_numpy() + direction
            self.allowed[relations, pc.index_in(lists.flatten(), names).to_numpy()] = True
        self.allowed[~self.allowed.any(1)] = True  # train lacks the relation
        if "types" in pq.read_schema(dataset.vocabulary_file("entities")).names:
            self._combine(dataset.column("entities", "types"), names)

    def _combine(self, lists: pa.Array, names: pa.Array) -> None:
        """Treat each combination of types as one type, which may answer a relation if any of its members may."""
        coded = pc.binary_join(lists, "\0").fill_null("").dictionary_encode()
        self.of_entity, members = coded.indices.to_numpy(), pc.split_pattern(coded.dictionary, "\0")
        places = pc.index_in(members.flatten(), names).fill_null(len(names)).to_numpy()
        allowed = np.pad(self.allowed, ((0, 0), (0, 1)))[:, places]  # the added column is for no type
        self.allowed = np.logical_or.reduceat(allowed, members.offsets.to_numpy()[:-1], axis=1)

    def with_untyped(self, first: int, entities: int) -> Types:
        """Return the same types, where the entities from the id `first` on may answer any relation."""
        types, anything = copy(self), self.allowed.shape[1]
        types.allowed = np.pad(self.allowed, ((0, 0), (0, 1)), constant_values=True)
        types.of_entity = np.pad(self.of_entity[:first], (0, entities - first), constant_values=anything)
        return types

    def fit(self, relations: np.ndarray, entities: np.ndarray) -> np.ndarray:
        """Return whether each entity has a type that may answer its own relation."""
        return self.allowed[relations, self.of_entity[entities]]

    def table(self, relations: np.ndarray, entities: np.ndarray) -> np.ndarray:
        """Return a mask [relations, entities] of the entities that may answer each relation."""
        distinct, rows = np.unique(relations, return_inverse=True)
        return self.allowed[distinct].take(self.of_entity[entities], axis=1)[rows]


class CandidateFilter:
    """Masks the candidates that some queries are not ranked against: known answers, and entities of a wrong type.

    A rank asks about its own candidates in rising order, and only the known answers among those are held. If they do
    not fit in memory, it holds those with the lowest ids and scans the splits again later. If the candidates are
    `among` some sorted entities, they are numbered by their places there.
    """

    def __init__(
        self,
        graph: Graph,
        entities: np.ndarray,
        relations: np.ndarray,
        splits: Sequence[str],
        among: np.ndarray | None = None,
    ) -> None:
        self.graph, self.dataset, self.splits, self.among = graph, graph.dataset, splits, among
        self.n_relations, self.held = DIRECTIONS * self.dataset.relations, range(0)
        self.wanted, self.key_of_query = np.unique(entities * self.n_relations + relations, return_inverse=True)

    def mask(self, candidates: range) -> Mask:
        """Return a mask [queries, candidates] that is true for the candidates to leave out."""
        start, stop, step = candidates.start, candidates[-1] + 1, candidates.step
        if start not in self.held or stop > self.held.stop or step != self.held.step:
            self._scan(start, stop, step)
        answers, keys = self.pairs[:, slice(*np.searchsorted(self.pairs[0], [start, stop]))]
        if self.graph.types:
            entities = np.arange(start, stop, step) if self.among is None else self.among[start:stop:step]
            hidden = ~self.graph.types.table(self.wanted % self.n_relations, entities)
            row_of_key = np.arange(len(self.wanted))
        else:  # queries with nothing to hide share row 0, so that less is copied to a GPU
            hides = np.bincount(keys, minlength=len(self.wanted)) > 0
            hidden, row_of_key = np.zeros((1 + hides.sum(), len(candidates)), np.bool_), hides.cumsum() * hides
        hidden[row_of_key[keys], (answers - start) // step] = True
        return Mask(hidden, row_of_key[self.key_of_query])

    def _scan(self, start: int, at_least: int, step: int) -> None:
        """Load the known answers at every `step`th id from `start` up to `at_least`, and as many more as fit."""
        stop, found, count = self.dataset.entities, [np.empty((2, 0), np.int64)], 0
        for pairs in self._matches(start, step):
            found.append(pairs[:, (pairs[0] >= start) & (pairs[0] < stop)])
            count += found[-1].shape[1]
            if count > KNOWN and stop > at_least:
                pairs = np.concatenate(found, axis=1)
                stop = max(int(np.median(pairs[0])), at_least)
                found = [pairs[:, pairs[0] < stop]]
                count = found[0].shape[1]
        pairs = np.concatenate(found, axis=1)
        self.pairs, self.held = pairs.take(pairs[0].argsort(), axis=1), range(start, stop, step)

    def _matches(self, start: int, step: int) -> Iterator[np.ndarray]:
        """Yield blocks [2, matches] of a known answer and the index of its query in `wanted`.

        Only answers that are a multiple of `step` away from `start` are looked up.
        """
        asked = np.zeros(self.dataset.entities, bool)
        asked[self.wanted // self.n_relations] = True
        for triples in self.graph.blocks(self.splits):
            for direction, column in enumerate((0, 2)):
                near = triples.compress(asked.take(triples[:, column]), axis=0)
                entity, relation, answer = orient(near, direction)
                key = entity * self.n_relations + relation
                if self.among is not None:
                    listed = np.isin(answer, self.among)
                    key, answer = key[listed], self.among.searchsorted(answer[listed])
                if step > 1:
                    mine = np.flatnonzero(answer % step == start % step)
                    key, answer = key[mine], answer[mine]
                index = np.searchsorted(self.wanted, key).clip(max=len(self.wanted) - 1)
                yield np.stack([answer, index])[:, self.wanted[index] == key]
