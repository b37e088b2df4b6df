"""Computes a graph's filtered ranking metrics: heads and tails are ranked with the other known answers hidden."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc
import torch

from dist_swsp.core.batch import Bags, to_device
from dist_swsp.core.scoring import Lists, Pairs
from dist_swsp.data.shards import Records
from dist_swsp.evidence.shortlist import Candidates, Queries
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ranking.exams import OVERALL, QUERIES, Exam, Totals
from dist_swsp.ranking.metrics import rank_terms
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.tasks.graph import supplied
from dist_swsp.tasks.graph.dataset import DIRECTIONS, GraphDataset
from dist_swsp.tasks.graph.triples import CandidateFilter, Graph, both_ways, orient

CHUNK = 2**15  # triples that are read at a time. Those that pose the same query share its scores
SUPPLIED_TILE = 8192  # supplied negatives that one rank scores at a time
HITS = (1, 3, 10)

Ranked = Iterator[tuple[np.ndarray, np.ndarray]]  # the samples as `orient` gives them, and their ranks


def chosen_relations(dataset: GraphDataset, relations: Sequence[str]) -> np.ndarray:
    """Mark the relations that are measured: these, or else those that the data was prepared for, or else all."""
    names = relations or dataset.settings.relations
    return np.isin(np.arange(dataset.relations), dataset.ids("relations", names or []), invert=not names)


def exams(
    graph: Graph, split: str, samples: int | None, seed: int, known: Sequence[str], chosen: np.ndarray
) -> Iterator[Exam]:
    """Yield the queries of a split, or about `samples` of them, which the seed chooses."""
    for triples in _chunks(graph, split, chosen, CHUNK, samples, seed):
        entities, relations, answers = both_ways(triples)
        keys = relations * graph.dataset.entities + entities
        order = keys.argsort(kind="stable")
        keys, query = np.unique(keys[order], return_inverse=True)
        for rows in np.array_split(np.arange(len(keys)), -(-len(keys) // QUERIES)):
            some = slice(*query.searchsorted([rows[0], rows[-1] + 1]))
            asked = np.divmod(keys[rows], graph.dataset.entities)[::-1]
            yield _exam(graph, *asked, Pairs(query[some] - rows[0], answers[order[some]]), known)


def _exam(graph: Graph, entities: np.ndarray, relations: np.ndarray, answers: Pairs, known: Sequence[str]) -> Exam:
    """An answer of a type that its relation never has in train comes last, as `predict` would not offer it."""
    count, known_names = graph.dataset.entities, graph.dataset.known
    oriented = np.stack([entities[answers.queries], relations[answers.queries], answers.candidates])

    def totals(ranks: np.ndarray) -> Totals:
        fits = graph.types.fit(*oriented[1:]) if graph.types else True
        return _totals(graph.dataset, oriented, np.where(fits, ranks, count))

    unfit = CandidateFilter(graph, entities, relations, ()).mask if graph.types else None
    queries = Queries(Lists(entities), relations, lambda: np.stack([entities, relations], axis=1), unfit)
    hidden = CandidateFilter(graph, entities, relations, known).mask
    untrained = graph.untrained(entities, relations, known_names)
    return Exam(queries, Candidates(count, known_names["entities"]), answers, hidden, untrained, totals)


def _totals(dataset: GraphDataset, oriented: np.ndarray, ranks: np.ndarray) -> Totals:
    """Sum the metrics of some samples by relation and, if the data has new entities, by whether they have one."""
    terms, (present, relation) = rank_terms(ranks, HITS), np.unique(oriented[1] // DIRECTIONS, return_inverse=True)
    sums = np.stack([np.bincount(relation, values) for values in terms], axis=1)
    found = {("by_relation", name): row for name, row in zip(dataset.names("relations", present), sums, strict=True)}
    if (warm := dataset.facts.in_train["entities"]) < dataset.entities:
        is_new = oriented[::2].max(0) >= warm
        groups = ("warm entities", ~is_new), ("new entities", is_new)
        found |= {("by_novelty", name): terms[:, some].sum(1) for name, some in groups if some.any()}
    return found | {OVERALL: sums.sum(0)}


def supplied_totals(
    model: SwitchSpaces, graph: Graph, split: str, chosen: np.ndarray, samples: int | None
) -> Iterator[list[Totals]]:
    """Measure a split that has its own negatives. All ranks must call it together."""
    return ([_totals(graph.dataset, *ranked)] for ranked in _among_supplied(model, graph, split, chosen, samples))


@torch.no_grad()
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
        yield oriented, leads.new_full([len(rows)], 0.5).index_add_(0, query, leads).cpu().numpy()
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
