"""Filtered ranking metrics of a graph: all entities, both directions, other known answers hidden."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dist_swsp import keyed
from dist_swsp.batch import Bags
from dist_swsp.data import graph
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.loader import Records
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking.ranker import Ranker

CHUNK = 8192  # triples that one rank ranks in one pass over the candidates
HITS = (1, 3, 10)


@torch.no_grad()
def evaluate(
    model: SwitchSpaces,
    dataset: Dataset,
    split: str,
    samples: int | None = None,
    seed: int = 0,
    known: Sequence[str] = SPLITS,
) -> dict[str, float]:
    """The metrics of a split, or of about `samples` of its queries, chosen by the seed. Collective.

    Other answers in the `known` splits are hidden.
    """
    group = model.group
    totals = torch.zeros(3 + len(HITS), dtype=torch.float64, device=group.device)
    for triples in _chunks(dataset, split, CHUNK * group.size, samples, seed):
        mine = triples[group.rank :: group.size].repeat(graph.DIRECTIONS, axis=0)
        oriented = graph.orient(mine, np.arange(len(mine)) % graph.DIRECTIONS)
        entities, relations, answers = torch.from_numpy(oriented).to(group.device)
        most = graph.DIRECTIONS * -(-len(triples) // group.size)
        ranker = Ranker(model, Bags(entities), relations, dataset.entities, most)
        totals += rank_sums(ranker.ranks(answers, graph.KnownAnswers(dataset, entities, relations, known).mask), HITS)
    return rank_metrics(group.sum(totals).tolist(), HITS)


def rank_sums(ranks: Tensor, hits: Sequence[int]) -> Tensor:
    return torch.stack([torch.ones_like(ranks), 1 / ranks, ranks, *(ranks <= k for k in hits)]).sum(1)


def rank_metrics(totals: Sequence[float], hits: Sequence[int]) -> dict[str, float]:
    (queries, *sums), names = totals, ["mrr", "mean_rank", *(f"hits@{k}" for k in hits)]
    return {name: total / queries for name, total in zip(names, sums, strict=True)} | {"queries": int(queries)}


def _chunks(dataset: Dataset, split: str, size: int, samples: int | None, seed: int) -> Iterator[np.ndarray]:
    records = Records(dataset.shards([split]))
    wanted = len(records) if samples is None else min(samples // graph.DIRECTIONS, len(records))
    # `prepare` shuffled the split, so any run of it is a random sample.
    first = keyed.key(seed, "sample") % (len(records) - wanted + 1)
    for start in range(first, first + wanted, size):
        yield records.read(start, min(start + size, first + wanted))
