"""The knowledge-graph task: how triples become samples, and which answers are hidden when ranking.

A triple (h, r, t) gives the samples (h, 2r) -> t and (t, 2r + 1) -> h, so head queries have their own parameters.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dist_swsp import keyed
from dist_swsp.batch import Bags, Batch, Picked, to_device
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.loader import Records, Samples
from dist_swsp.data.sampling import negatives_for
from dist_swsp.ops.jit import kernel
from dist_swsp.ops.negatives import unequal
from dist_swsp.ops.runs import sort
from dist_swsp.settings import Settings

DIRECTIONS = 2
KNOWN = 2**21  # known answers held at a time


@kernel
def orient(triples: np.ndarray, backwards: np.ndarray) -> np.ndarray:
    """Rows of (entity, directed relation), and their answers, as one array [3, samples]."""
    oriented = np.empty((3, len(triples)), np.int64)
    for i, back in enumerate(backwards):
        oriented[0, i], oriented[2, i] = triples[i, 2 * back], triples[i, 2 - 2 * back]
        oriented[1, i] = DIRECTIONS * triples[i, 1] + back
    return oriented


def to_batch(samples: Samples, step: int, entities: int, settings: Settings, device: torch.device) -> Batch:
    columns = to_device(np.vstack([orient(samples.records, samples.variants), samples.positions]), device)
    # Samples in this order are nearly as the spaces take them, and with one space need no moving at all.
    queries, relations, targets, positions = columns.index_select(1, sort(columns[1]).order)
    negatives = negatives_for(step, entities, settings, device)
    return Batch(
        queries=Bags(queries),
        relations=relations,
        targets=Bags(targets),
        negatives=Bags(negatives),
        valid=unequal(targets, negatives),
        positions=positions,
        size=samples.size,
        noise_key=keyed.key(settings.seed, "noise", step),
    )


class KnownAnswers:
    """The answers that the splits have for some queries, each held once however often it is asked.

    Candidates are ranked in rising order, so when there are too many answers it holds the lowest and scans again later.
    """

    def __init__(self, dataset: Dataset, entities: Tensor, relations: Tensor, splits: Sequence[str] = SPLITS) -> None:
        self.dataset, self.splits, self.n_relations = dataset, splits, DIRECTIONS * dataset.relations
        keys, self.key_of_query = (entities * self.n_relations + relations).unique(return_inverse=True)
        self.wanted, self.held = keys.cpu().numpy(), range(0)

    def mask(self, start: int, stop: int) -> Picked:
        """[queries, stop - start]: which of these candidates are known answers."""
        if start < self.held.start or stop > self.held.stop:
            self._scan(start, stop)
        first, last = np.searchsorted(self.pairs[0], [start, stop])
        answers, keys = to_device(self.pairs[:, first:last], self.key_of_query.device)
        known = torch.zeros(len(self.wanted), stop - start, dtype=torch.bool, device=keys.device)
        known[keys, answers - start] = True
        return Picked(known, self.key_of_query)

    def _scan(self, start: int, at_least: int) -> None:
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
        """Blocks [2, matches] of an answer and the index of its query among the wanted."""
        asked = np.zeros(self.dataset.entities, bool)
        asked[self.wanted // self.n_relations] = True
        for triples in Records(self.dataset.shards(self.splits)).blocks():
            for direction, column in enumerate((0, 2)):
                near = triples[asked[triples[:, column]]]
                entity, relation, answer = orient(near, np.full(len(near), direction))
                key = entity * self.n_relations + relation
                index = np.searchsorted(self.wanted, key).clip(max=len(self.wanted) - 1)
                yield np.stack([answer, index])[:, self.wanted[index] == key]
