"""Computes a graph's filtered ranking metrics: heads and tails are ranked with the other known answers hidden."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from dist_swsp.core.batch import Bags, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.shards import Records
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ranking.metrics import Metrics, rank_metrics, rank_terms
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.tasks.graph import supplied
from dist_swsp.tasks.graph.dataset import DIRECTIONS
from dist_swsp.tasks.graph.triples import CandidateFilter, Graph, orient

CHUNK = 8192  # triples that are ranked in one pass over the candidates
SUPPLIED_TILE = 8192  # supplied negatives that one rank scores at a time
HITS = (1, 3, 10)

Ranked = Iterator[tuple[np.ndarray, Tensor]]  # the samples as `orient` gives them, and their ranks


@torch.no_grad()
def evaluate(
    model: SwitchSpaces,
    graph: Graph,
    split: str,
    samples: int | None = None,
    seed: int = 0,
    known: Sequence[str] = SPLITS,
    relations: Sequence[str] | None = None,
) -> Metrics:
    """Return the metrics of a split, or of about `samples` of its queries. All ranks must call it together.

    The seed chooses the sample. Other answers in the `known` splits are hidden. The `relations` replace those that the
    data was prepared for.
    """
    dataset = graph.dataset
    names = relations or dataset.settings.relations
    chosen = np.isin(np.arange(dataset.relations), dataset.ids("relations", names or []), invert=not names)
    if split in dataset.facts.supplied:
        ranked = _among_supplied(model, graph, split, chosen, samples)
    else:
        ranked = _among_all(model, graph, _chunks(graph, split, chosen, CHUNK, samples, seed), known)
    totals = torch.zeros(dataset.relations, 3 + len(HITS), dtype=torch.float64, device="cpu")  # a GPU adds in any order
    of_new = torch.zeros_like(totals[0])
    for oriented, ranks in ranked:
        terms = rank_terms(ranks.cpu(), HITS).T
        totals.index_add_(0, torch.from_numpy(oriented[1] // DIRECTIONS), terms)
        of_new += terms[torch.from_numpy(oriented[::2].max(0) >= dataset.facts.in_train["entities"])].sum(0)
    if not (present := totals[:, 0].nonzero()[:, 0].tolist()):
        raise UserError(f"The {split} split has no triple to rank{' with those relations' * bool(names)}.")
    by_relation = (rank_metrics(row, HITS) for row in totals[present].tolist())
    overall = rank_metrics(totals.sum(0).tolist(), HITS)
    groups = {"by_relation": dict(zip(dataset.names("relations", present), by_relation, strict=True))}
    if of_new[0]:
        sums = {"warm entities": totals.sum(0) - of_new, "new entities": of_new}
        groups["by_novelty"] = {name: rank_metrics(row.tolist(), HITS) for name, row in sums.items() if row[0]}
    return Metrics(overall, **groups)


def _among_all(model: SwitchSpaces, graph: Graph, chunks: Iterator[np.ndarray], known: Sequence[str]) -> Ranked:
    """Rank each answer among all entities.

    An answer of a type that its relation never has in train comes last, as `predict` would not offer it.
    """
    group, count = model.group, graph.dataset.entities
    for triples in chunks:
        oriented = orient(triples.repeat(DIRECTIONS, axis=0), np.arange(DIRECTIONS * len(triples)) % DIRECTIONS)
        entities, relations, answers = to_device(oriented, group.device)
        ranker = Ranker(model, Bags(entities), relations, count)
        ranks = ranker.ranks(answers, CandidateFilter(graph, oriented[0], oriented[1], known).mask)
        if graph.types:
            ranks.masked_fill_(to_device(~graph.types.fit(*oriented[1:]), group.device), count)
        yield oriented, ranks


def _among_supplied(model: SwitchSpaces, graph: Graph, split: str, chosen: np.ndarray, samples: int | None) -> Ranked:
    """Rank each answer among all its supplied negatives, as OGB does.

    The file is shuffled, so its first `samples` rows are a random sample.
    """
    group, done = model.group, 0
    for triples, direction, lists in supplied.read(graph.dataset, split):
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
        if not len(rows := np.flatnonzero(chosen[triples[:, 1]] & (lengths > 0))):
            continue
        oriented, sizes = orient(triples[rows], direction), lengths[rows]
        listed = np.insert(lists.take(rows).flatten().to_numpy().astype(np.int64), sizes.cumsum() - sizes, oriented[2])
        (entities, relations, _), sizes_B = to_device(oriented, group.device), to_device(sizes + 1, group.device)
        tile = min(max(SUPPLIED_TILE * group.size // int(lengths.max()), 1), 64)
        ranker = Ranker(model, Bags(entities), relations, 0, tile)
        scores = ranker.scores(Bags(to_device(listed, group.device)), sizes_B)
        query = torch.repeat_interleave(sizes_B)
        leads = ((scores - scores[sizes_B.cumsum(0) - sizes_B][query]).sign().double() + 1) / 2  # the answer's is 1/2
        yield oriented, leads.new_full([len(rows)], 0.5).index_add_(0, query, leads)
        if samples and (done := done + len(rows)) >= samples:
            return


def _chunks(
    graph: Graph, split: str, chosen: np.ndarray, size: int, samples: int | None, seed: int
) -> Iterator[np.ndarray]:
    records = Records(graph.dataset.ranked(split))
    thinned = len(records) / max(graph.dataset.measured[split], 1)  # records for each that is ranked
    wanted = len(records) if samples is None else min(int(samples // DIRECTIONS * thinned), len(records))
    # `prepare` shuffled the split, so any run of it is a random sample.
    first = keyed.key(seed, "sample") % (len(records) - wanted + 1)
    for start in range(first, first + wanted, size):
        triples = records.read(start, min(start + size, first + wanted))
        if len(triples := triples[chosen[triples[:, 1]]]):
            yield triples
