"""Makes training batches of triples."""

from collections.abc import Sequence

import numpy as np
import torch

from dist_swsp import keyed
from dist_swsp.batch import Bags, Batch, to_device
from dist_swsp.data.graph import DIRECTIONS, Graph, orient
from dist_swsp.data.interactions import History
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler, corrections, uniform_negatives
from dist_swsp.ops.negatives import unequal
from dist_swsp.ops.runs import sort
from dist_swsp.settings import Settings


class GraphBatches:
    """With uniform, unfiltered negatives, it holds nothing for each entity or triple."""

    def __init__(self, graph: Graph, splits: Sequence[str], settings: Settings) -> None:
        self.settings, self.types, self.entities, train = settings, graph.types, graph.dataset.entities, settings.train
        self.answers, self.sampler = Answers(graph, splits) if train.filter_negatives else None, None
        if self.types or train.popularity:
            self.sampler = Sampler(graph.degrees(splits), settings, types=self.types.of_entity if self.types else None)

    def __call__(self, samples: Samples, step: int, device: torch.device) -> Batch:
        oriented = np.vstack([orient(samples.records, samples.variants), samples.positions])
        # Samples in this order are nearly as the spaces take them, and with one space need no moving at all.
        oriented = oriented.take(sort(torch.from_numpy(oriented[1])).order.numpy(), axis=1)
        queries, relations, targets, positions = to_device(oriented, device)
        sampler, settings = self.sampler, self.settings
        drawn = sampler.draw(step) if sampler else uniform_negatives(step, self.entities, settings)
        negatives = to_device(drawn, device)
        if self.answers:
            valid = to_device(self.answers.lack(oriented[0], oriented[1], drawn), device)
        else:
            valid = unequal(targets, negatives)
        if self.types:
            valid &= to_device(self.types.table(oriented[1], drawn), device)
        return Batch(
            queries=Bags(queries),
            relations=relations,
            targets=Bags(targets),
            negatives=Bags(negatives),
            valid=valid,
            positions=positions,
            size=samples.size,
            noise_key=keyed.key(settings.seed, "noise", step),
            log_odds=corrections(settings, device, sampler.odds(oriented[2]), sampler.odds(drawn)) if sampler else (),
            dropout=settings.train.dropout,
            irreflexive=queries != targets if settings.train.self_negative else None,
        )


class Answers:
    """Those of each query in some splits. They stay on the host, at up to 40 bytes a triple."""

    def __init__(self, graph: Graph, splits: Sequence[str]) -> None:
        self.n_relations, keys, answers = DIRECTIONS * graph.dataset.relations, [], []
        for triples in graph.blocks(splits):
            for direction in range(DIRECTIONS):
                entities, relations, found = orient(triples, np.full(len(triples), direction))
                keys.append(entities * self.n_relations + relations)
                answers.append(found.astype(np.int32))
        order = (joined := np.concatenate(keys)).argsort()
        self.keys, sizes = np.unique(joined[order], return_counts=True)
        self.lists = History.of_lists(sizes, np.concatenate(answers)[order], graph.dataset.entities)

    def lack(self, entities: np.ndarray, relations: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[queries, candidates]: True where it is no answer. The splits must have the queries."""
        return self.lists.lacks(self.keys.searchsorted(entities * self.n_relations + relations), candidates)
