"""The knowledge-graph task: how triples become samples, and which answers are hidden when ranking.

A triple (h, r, t) gives the samples (h, 2r) -> t and (t, 2r + 1) -> h, so head queries have their own parameters.
"""

import numpy as np
import pyarrow.dataset as ds
import torch
from torch import Tensor

from dist_swsp import keyed
from dist_swsp.batch import Bags, Batch
from dist_swsp.data.dataset import COLUMNS, Dataset
from dist_swsp.data.loader import Samples
from dist_swsp.settings import Settings

DIRECTIONS = 2


def orient(triples: np.ndarray, backwards: np.ndarray) -> np.ndarray:
    """Rows of (entity, directed relation), and their answers, as one array [3, samples]."""
    head, relation, tail = triples.astype(np.int64).T
    return np.stack(
        [np.where(backwards, tail, head), DIRECTIONS * relation + backwards, np.where(backwards, head, tail)]
    )


def to_batch(samples: Samples, step: int, entities: int, settings: Settings, device: torch.device) -> Batch:
    queries, relations, targets = torch.from_numpy(orient(samples.records, samples.variants)).to(device)
    if settings.train.loss == "full_softmax":
        negatives = torch.arange(entities, device=device)
    else:
        draws = torch.arange(settings.train.negatives, device=device)
        negatives = keyed.integers(keyed.key(settings.seed, "negatives", step), draws, entities)
    return Batch(
        queries=Bags(queries),
        relations=relations,
        targets=Bags(targets),
        negatives=Bags(negatives),
        valid=targets[:, None] != negatives,
        positions=torch.from_numpy(samples.positions).to(device),
        size=samples.size,
        noise_key=keyed.key(settings.seed, "noise", step),
    )


class KnownAnswers:
    """The answers that any split has for some queries. Only those are held, each once however often it is asked."""

    def __init__(self, dataset: Dataset, entities: Tensor, relations: Tensor) -> None:
        n_relations = DIRECTIONS * dataset.relations
        keys, self.key_of_query = (entities * n_relations + relations).unique(return_inverse=True)
        asked, wanted = entities.unique().cpu().numpy(), keys.cpu().numpy()
        near = ds.field("head").isin(asked) | ds.field("tail").isin(asked)
        found = [np.empty((2, 0), np.int64)]
        for batch in dataset.scan().to_batches(columns=list(COLUMNS), filter=near, fragment_readahead=1):
            triples = np.stack([column.to_numpy() for column in batch.columns], axis=1)
            for direction in range(DIRECTIONS):
                entity, relation, answer = orient(triples, np.full(len(triples), direction))
                key = entity * n_relations + relation
                index = np.searchsorted(wanted, key).clip(max=len(wanted) - 1)
                found.append(np.stack([answer, index])[:, wanted[index] == key])
        pairs = np.concatenate(found, axis=1)
        self.answers, self.keys = torch.from_numpy(pairs[:, pairs[0].argsort()].copy()).to(entities.device)
        self.distinct = len(keys)

    def mask(self, start: int, stop: int) -> Tensor:
        """[queries, stop - start]: which of these candidates are known answers."""
        first, last = torch.searchsorted(self.answers, self.answers.new_tensor([start, stop])).tolist()
        known = torch.zeros(self.distinct, stop - start, dtype=torch.bool, device=self.answers.device)
        known[self.keys[first:last], self.answers[first:last] - start] = True
        return known.index_select(0, self.key_of_query)
