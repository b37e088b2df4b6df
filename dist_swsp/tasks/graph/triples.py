"""Holds a graph's triples and types, and finds the candidates that filtered ranking hides."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from dist_swsp.core.batch import Picked, to_device
from dist_swsp.data.loader import Records
from dist_swsp.ops.compiler.jit import kernel
from dist_swsp.tasks.graph.dataset import DIRECTIONS, GraphDataset

KNOWN = 2**21  # known answers held at a time
HELD = 2**21  # a split of at most this many triples stays in memory


@kernel
def orient(triples: np.ndarray, backwards: np.ndarray) -> np.ndarray:
    """Turn triples into an array [3, samples] of query entities, directed relations and answers."""
    oriented = np.empty((3, len(triples)), np.int64)
    for i, back in enumerate(backwards):
        oriented[0, i], oriented[2, i] = triples[i, 2 * back], triples[i, 2 - 2 * back]
        oriented[1, i] = DIRECTIONS * triples[i, 1] + back
    return oriented


class Graph:
    """Gives access to a dataset's triples and, if it has them, to its entity types."""

    def __init__(self, dataset: GraphDataset) -> None:
        self.dataset, self.held = dataset, dict[str, np.ndarray]()
        self.types = Types(dataset) if dataset.facts.types else None

    def blocks(self, splits: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield the triples of some splits in blocks. Small splits stay in memory for the next call."""
        for split in filter(self.dataset.sizes.get, splits):
            if self.dataset.sizes[split] > HELD:
                yield from Records(self.dataset.shards([split])).blocks()
                continue
            if split not in self.held:
                self.held[split] = np.concatenate(list(Records(self.dataset.shards([split])).blocks()))
            yield self.held[split]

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
        self.of_entity = pc.index_in(dataset.column("entities", "type"), names).to_numpy().astype(np.int16)
        self.allowed = np.zeros((DIRECTIONS * dataset.relations, len(names)), bool)
        for direction, column in enumerate(("tail_types", "head_types")):
            lists = dataset.column("relations", column)
            relations = DIRECTIONS * pc.list_parent_indices(lists).to_numpy() + direction
            self.allowed[relations, pc.index_in(lists.flatten(), names).to_numpy()] = True
        self.allowed[~self.allowed.any(1)] = True  # train lacks the relation

    def fit(self, relations: np.ndarray, entities: np.ndarray) -> np.ndarray:
        """Return whether each entity has a type that may answer its own relation."""
        return self.allowed[relations, self.of_entity[entities]]

    def table(self, relations: np.ndarray, entities: np.ndarray) -> np.ndarray:
        """Return a mask [relations, entities] of the entities that may answer each relation."""
        distinct, rows = np.unique(relations, return_inverse=True)
        return self.allowed[distinct].take(self.of_entity[entities], axis=1)[rows]


class CandidateFilter:
    """Masks the candidates that some queries are not ranked against: known answers, and entities of a wrong type.

    Candidates are ranked in rising order. If the known answers do not fit in memory, it holds those with the lowest ids
    and scans the splits again later. If the candidates are `among` some sorted entities, they are numbered by their
    places there.
    """

    def __init__(
        self, graph: Graph, entities: Tensor, relations: Tensor, splits: Sequence[str], among: np.ndarray | None = None
    ) -> None:
        self.graph, self.dataset, self.splits, self.among = graph, graph.dataset, splits, among
        self.n_relations, self.device = DIRECTIONS * self.dataset.relations, entities.device
        keys, self.key_of_query = (entities * self.n_relations + relations).unique(return_inverse=True)
        self.wanted, self.held = keys.cpu().numpy(), range(0)

    def mask(self, start: int, stop: int) -> Picked:
        """Return a mask [queries, stop - start] that is true for the candidates to leave out."""
        if start < self.held.start or stop > self.held.stop:
            self._scan(start, stop)
        answers, keys = to_device(self.pairs[:, slice(*np.searchsorted(self.pairs[0], [start, stop]))], self.device)
        if self.graph.types:
            entities = np.arange(start, stop) if self.among is None else self.among[start:stop]
            hidden = to_device(~self.graph.types.table(self.wanted % self.n_relations, entities), self.device)
        else:
            hidden = torch.zeros(len(self.wanted), stop - start, dtype=torch.bool, device=self.device)
        hidden[keys, answers - start] = True
        return Picked(hidden, self.key_of_query)

    def _scan(self, start: int, at_least: int) -> None:
        """Load the known answers from the id `start` up to `at_least`, and as many further ones as fit."""
        stop, found, count = self.dataset.entities, [np.empty((2, 0), np.int64)], 0
        for pairs in self._matches():
            found.append(pairs[:, (pairs[0] >= start) & (pairs[0] < stop)])
            count += found[-1].shape[1]
            if count > KNOWN and stop > at_least:
                pairs = np.concatenate(found, axis=1)
                stop = max(int(np.median(pairs[0])), at_least)
                found = [pairs[:, pairs[0] < stop]]
                count = found[0].shape[1]
        pairs = np.concatenate(found, axis=1)
        self.pairs, self.held = pairs.take(pairs[0].argsort(), axis=1), range(start, stop)

    def _matches(self) -> Iterator[np.ndarray]:
        """Yield blocks [2, matches] of a known answer and the index of its query in `wanted`."""
        asked = np.zeros(self.dataset.entities, bool)
        asked[self.wanted // self.n_relations] = True
        for triples in self.graph.blocks(self.splits):
            for direction, column in enumerate((0, 2)):
                near = triples.compress(asked.take(triples[:, column]), axis=0)
                entity, relation, answer = orient(near, np.full(len(near), direction))
                key = entity * self.n_relations + relation
                index = np.searchsorted(self.wanted, key).clip(max=len(self.wanted) - 1)
                found = self.wanted[index] == key
                if self.among is not None:
                    found, answer = found & np.isin(answer, self.among), self.among.searchsorted(answer)
                yield np.stack([answer, index])[:, found]
