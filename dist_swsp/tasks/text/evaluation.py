"""Computes a text model's metrics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.batch import Bags, to_device
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ranking.metrics import Metrics, rank_metrics, rank_sums
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.tasks.text.drawing import KeyedRandom, digests, draw
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.pairs import Side
from dist_swsp.tasks.text.records import ExampleRecords
from dist_swsp.tasks.text.vocabulary import KINDS, known_ids

if TYPE_CHECKING:
    from dist_swsp.tasks.text.problem import Texts

CHUNK = 10_000  # lines; a document's rivals are the other targets of these
HITS = 1, 3, 10, 20


@torch.no_grad()
def evaluate(problem: Texts, model: SwitchSpaces, split: str, samples: int | None, known: Sequence[str]) -> Metrics:
    """Return the metrics of a split, or of its first `samples` lines.

    The split is shuffled, so those lines are a random sample.
    """
    dataset, seed, shift = problem.dataset, problem.settings.seed, problem.shift
    records, group = ExampleRecords(dataset.ranked(split)), model.group
    lines, totals = (
        min(len(records), samples or len(records)),
        torch.zeros(4 + len(HITS), device=group.device).double(),
    )
    is_trained = known_ids([dataset.counts[kind] for kind in KINDS], [dataset.facts.in_train[kind] for kind in KINDS])
    for numbers in np.array_split(np.arange(lines), -(-lines // CHUNK)):
        examples = Examples.of(records.body(numbers[:, None]))
        queries, targets = draw(examples, dataset.settings, KeyedRandom(keyed.key(seed, "held out"), numbers))
        trained = is_trained[examples.features]
        bags = Bags.of(Side(examples, queries.chosen & trained).bags(model.settings, shift), group.device)
        asked = bags, bags.ids.new_zeros(len(bags))
        if dataset.settings.single_targets:
            candidates = dataset.facts.in_train[dataset.settings.ranked]
            wanted = Side(examples, examples.bags > 0) if dataset.settings.pairing == "input" else targets
            ranks, sizes = _label_ranks(Ranker(model, *asked, candidates), wanted, len(is_trained))
        else:
            documents = Side(examples, targets.chosen & trained)
            _, distinct, answers = np.unique(digests(targets), return_index=True, return_inverse=True)
            pool = Bags.of(documents.bags(model.settings).take(distinct), group.device)
            ranks = Ranker(model, *asked, pool).ranks(to_device(answers, group.device))
            sizes = torch.ones(len(numbers), dtype=torch.int64, device=group.device)
        on_top = torch.repeat_interleave(sizes)[ranks <= 1].unique()
        totals += torch.cat([rank_sums(ranks, HITS), ranks.new_tensor([len(on_top)])])
    *sums, right = totals.tolist()
    return Metrics({"p@1": right / lines} | rank_metrics(sums, HITS) | {"queries": lines})


def _label_ranks(ranker: Ranker, wanted: Side, features: int) -> tuple[Tensor, Tensor]:
    """Return the ranks of the wanted labels, and how many each line has.

    A line's other labels are hidden, and a label that train lacks comes last.
    """
    examples, answers, lines = wanted.examples, wanted.history(features), np.arange(ranker.size)
    hidden = Side(examples, examples.bags > 0).history(features).hidden(lines)
    sizes, ids = (to_device(values, ranker.device) for values in (answers.sizes(lines), answers.of(lines)))
    ranks = ranker.ranks_of_several(sizes, ids, hidden)
    return ranks.masked_fill(ids >= ranker.candidates, ranker.candidates + 1), sizes
