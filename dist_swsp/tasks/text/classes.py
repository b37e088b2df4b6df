"""Computes a classifier's precision, recall and F1, and finds the labels that it confuses."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from statistics import fmean
from typing import TYPE_CHECKING, Any

from dist_swsp.tasks.text.tokens import LABEL, Tokens

if TYPE_CHECKING:
    from dist_swsp.tasks.text.questions import TextQuestions

MOST = 10  # labels that are accepted for a line, as `predict` gives by default
CONFUSIONS = 20


def classified(questions: TextQuestions, blocks: list[Tokens]) -> dict[str, Any]:
    """Compare the labels that some lines have with those that the model accepts.

    If any line has several labels, it accepts those that reach its threshold. Otherwise it accepts the best one.
    """
    truths = [labels for tokens in blocks for labels in _labels(tokens)]
    threshold = questions.calibration.threshold if questions.calibration and max(map(len, truths)) > 1 else None
    right, given, wanted, confused = Counter[str](), Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    for truth, accepted in zip(truths, _accepted(questions, blocks, threshold), strict=True):
        right.update(truth & accepted)
        given.update(accepted)
        wanted.update(truth)
        confused.update(product(truth - accepted, accepted - truth))
    names = sorted(wanted | given, key=lambda name: (-wanted[name], name))
    by_label = {name: _figures(right[name], given[name], wanted[name]) | {"queries": wanted[name]} for name in names}
    commonest = sorted(confused.items(), key=lambda item: (-item[1], item[0]))[:CONFUSIONS]
    return _figures(right.total(), given.total(), wanted.total()) | {
        "macro_f1": fmean(row["f1"] for row in by_label.values()),
        "queries": len(truths),
        "threshold": threshold,
        "by_label": by_label,
        "confusions": [{"label": label, "taken_for": other, "count": count} for (label, other), count in commonest],
    }


def _labels(tokens: Tokens) -> list[set[str]]:
    found = [set[str]() for _ in range(len(tokens))]
    labels = tokens.take(tokens.kinds[tokens.index] == LABEL)
    for line, name in zip(labels.line.tolist(), labels.names.take(labels.index).to_pylist(), strict=True):
        found[line].add(name)
    return found


def _accepted(questions: TextQuestions, blocks: Iterable[Tokens], threshold: float | None) -> Iterator[set[str]]:
    for tokens in blocks:
        posed, k = questions.pose_tokens([""] * len(tokens), tokens), 1 if threshold is None else MOST
        for answer in questions.predictor().answer(posed, questions.pool(), k, include_known=False, explain=False):
            yield {one["name"] for one in answer["results"] if threshold is None or one["probability"] >= threshold}


def _figures(right: int, given: int, wanted: int) -> dict[str, Any]:
    return {"precision": right / max(given, 1), "recall": right / max(wanted, 1), "f1": 2 * right / (given + wanted)}
