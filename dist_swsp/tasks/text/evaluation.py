"""Computes a text model's metrics."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dist_swsp.core.scoring import Pairs
from dist_swsp.evidence.shortlist import Candidates, Queries
from dist_swsp.ops import keyed
from dist_swsp.ranking.exams import OVERALL, Exam, Totals
from dist_swsp.ranking.metrics import rank_metrics, rank_terms
from dist_swsp.tasks.text.drawing import KeyedRandom, digests, draw
from dist_swsp.tasks.text.evidence.cases import Cases
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.pairs import Side
from dist_swsp.tasks.text.records import ExampleRecords
from dist_swsp.tasks.text.vocabulary import KINDS, known_ids

if TYPE_CHECKING:
    from dist_swsp.tasks.text.problem import Texts

CHUNK = 10_000  # lines; a document's rivals are the other targets of these
HITS = 1, 3, 10, 20


def exams(problem: Texts, split: str, samples: int | None) -> Iterator[Exam]:
    """Yield the lines of a split, or its first `samples`. It is shuffled, so those are a random sample."""
    records = ExampleRecords(problem.dataset.ranked(split))
    lines = min(len(records), samples or len(records))
    for numbers in np.array_split(np.arange(lines), -(-lines // CHUNK)):
        examples = Examples.of(records.body(numbers[:, None]))
        draws = KeyedRandom(keyed.key(problem.settings.seed, "held out"), numbers)
        yield _exam(problem, *draw(examples, problem.data, draws))


def _exam(problem: Texts, queries: Side, targets: Side) -> Exam:
    """A line's other labels are hidden, and a label that train lacks comes last."""
    dataset, examples, model, hidden = problem.dataset, queries.examples, problem.settings.model, None
    is_trained = known_ids([dataset.counts[kind] for kind in KINDS], [dataset.facts.in_train[kind] for kind in KINDS])
    trained, lines = is_trained[examples.features], np.arange(len(examples))
    if dataset.settings.single_targets:
        count, labels = dataset.facts.in_train[dataset.settings.ranked], Side(examples, examples.bags > 0)
        wanted = (labels if dataset.settings.pairing == "input" else targets).history(len(is_trained))
        candidates, hidden = Candidates(count, count), labels.history(len(is_trained)).hidden(lines)
        line, ids = lines.repeat(wanted.sizes(lines)), wanted.of(lines)
    else:
        _, first, ids = np.unique(digests(targets), return_index=True, return_inverse=True)
        line, count, ids, first = lines, len(first), np.argsort(np.argsort(first))[ids], np.sort(first)
        pool = Side(examples, targets.chosen & trained).bags(model).take(first)
        candidates = Candidates(pool, count, Cases(problem.words.tokens_of(examples, targets.chosen)).take(first))

    def totals(ranks: np.ndarray) -> Totals:
        every = np.full(len(ids), count + 1.0)
        every[ids < count] = ranks
        return {OVERALL: np.append(rank_terms(every, HITS).sum(1), [len(np.unique(line[every <= 1])), len(lines)])}

    bags = Side(examples, queries.chosen & trained).bags(model, problem.shift)
    asked = Queries(bags, 0 * lines, lambda: Cases(problem.words.tokens_of(examples, queries.chosen)))
    return Exam(asked, candidates, Pairs(line[ids < count], ids[ids < count]), hidden, bags.lengths == 0, totals)


def means(totals: np.ndarray) -> dict[str, float]:
    *sums, right, lines = totals.tolist()
    return {"p@1": right / lines} | rank_metrics(sums, HITS) | {"queries": int(lines)}
