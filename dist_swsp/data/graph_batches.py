"""Makes training batches of triples."""

from collections.abc import Sequence

import numpy as np
import torch

from dist_swsp import keyed
from dist_swsp.batch import Bags, Batch, to_device
from dist_swsp.data.graph import Graph, orient
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler, corrections, uniform_negatives
from dist_swsp.ops.negatives import unequal
from dist_swsp.ops.runs import sort
from dist_swsp.settings import Settings


class GraphBatches:
    """With uniform negatives it holds nothing for each entity."""

    def __init__(self, graph: Graph, splits: Sequence[str], settings: Settings) -> None:
        self.settings, self.types, self.entities, train = settings, graph.types, graph.dataset.entities, settings.train
        self.sampler = None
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
            asks_relations=settings.train.relation_loss > 0,
            irreflexive=queries != targets if settings.train.self_negative else None,
        )
