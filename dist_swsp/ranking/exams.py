"""Measures a model on held-out queries, which every task gives in the same form."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Hidden, Pairs
from dist_swsp.evidence.shortlist import Candidates, Evidence, Judged, Queries, Shortlist
from dist_swsp.ops.counting import count_ahead
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.ranking.scorer import TorchScorer

QUERIES = 8192  # in an exam, which makes one pass over the candidates
BLOCK = 1024  # candidates whose popularity is compared at a time
OVERALL = "", ""

type Totals = dict[tuple[str, str], np.ndarray]  # sums by kind of group and group, such as ("by_relation", "likes")


@dataclass(frozen=True)
class Exam:
    """Some held-out queries with their answers."""

    queries: Queries
    candidates: Candidates
    answers: Pairs
    hidden: Hidden | None  # the candidates that an answer does not compete with
    untrained: np.ndarray  # the queries that `predict` gives no answers to. The evidence leaves them alone
    totals: Callable[[np.ndarray], Totals]  # given the answers' ranks, it returns sums that the metrics follow from


def graded(results: Iterable[Sequence[Totals]], means: Callable[[np.ndarray], dict[str, float]]) -> list[Metrics]:
    """Add up the totals of some exams, each ranked in the same few ways, and return the metrics of each way."""
    totals: dict[int, Totals] = defaultdict(dict)
    for result in results:
        for way, some in enumerate(result):
            for group, sums in some.items():
                totals[way][group] = totals[way].get(group, 0) + sums
    if not totals:
        raise UserError("The split has no triple to rank with those relations.")
    found = []
    for sums_of in totals.values():
        groups: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
        for kind, name in filter(OVERALL.__ne__, sums_of):
            groups[kind][name] = means(sums_of[kind, name])
        found.append(Metrics(means(sums_of[OVERALL]), **groups))
    return found


def by_model(scorer: TorchScorer, evidence: Evidence | None, exam: Exam) -> list[Totals]:
    """Rank the answers by the embeddings, and then with any evidence too. All ranks must call it together."""
    asked = exam.queries.bags, exam.queries.relations, exam.candidates.bags
    if not evidence:
        return [exam.totals(scorer.ranks(*asked, exam.answers, exam.hidden))]
    shortlist = Shortlist(scorer, evidence.experts, exam.queries, exam.candidates, exam.answers)
    ranks = scorer.ranks(*asked, exam.answers, exam.hidden, shortlist.of_wanted)
    combined = Judged(shortlist, evidence).ranks(ranks, exam.hidden)
    return [exam.totals(ranks), exam.totals(np.where(exam.untrained[exam.answers.queries], ranks, combined))]


def by_popularity(counts: np.ndarray, exam: Exam) -> list[Totals]:
    """Rank the answers by how often each candidate is an answer in train, whatever the query."""
    scores, size = torch.from_numpy(counts[: len(exam.candidates)]).float(), len(exam.untrained)
    queries, answers = (torch.from_numpy(side.astype(np.int64)) for side in exam.answers)
    ranks, bars = torch.ones(len(answers), dtype=torch.float64), scores[answers.clamp_max(len(scores) - 1)]
    for start in range(0, len(scores), BLOCK):
        ids = range(start, min(start + BLOCK, len(scores)))
        mask = exam.hidden(ids) if exam.hidden else (np.zeros((1, len(ids)), bool), np.zeros(size, np.int64))
        block = scores[start : start + BLOCK].expand(size, -1)
        ranks += count_ahead(block, queries, bars, answers - start, *map(torch.from_numpy, mask))
    return [exam.totals(ranks.numpy())]
