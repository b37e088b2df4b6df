"""Turns scores into probabilities, by a logistic regression on held-out queries.

A probability depends on a candidate's score, and on the best scores of the query's other candidates, its *rivals*.
Free texts have no fixed rivals, so theirs depends on the score alone.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
lazy from scipy.optimize import minimize, minimize_scalar

from dist_swsp.evidence.ragged import Array

RIVALS = 20  # the best candidates that are not known answers
BINS = 10
RIDGE = 0.3  # pulls the weights to those under which the probability is the candidate's share among its rivals
START = 1.0, 1.0, 0.0, 0.0, 0.0


@dataclass(frozen=True)
class Calibration:
    """The probability that a candidate is a right answer, for a query that has a held-out answer."""

    sharpness: float  # the factor on the scores under which their softmax fits best
    centre: float  # the usual total of the rivals
    has_rivals: bool
    weights: list[float]
    threshold: float = 0.5  # the probability from which accepting candidates gave the best F1
    bins: list[list[float]] = field(
        default_factory=list
    )  # of the best candidates: count, mean probability, share right

    alone: Calibration | None = None  # the same without rivals, for whole triples

    def __post_init__(self) -> None:
        if isinstance(self.alone, dict):  # as it is stored
            object.__setattr__(self, "alone", Calibration(**self.alone))

    def probabilities(self, scores_QK: Array, rivals_QR: Array, sizes_Q: Array) -> Array:
        """Return the probabilities of some scores. `sizes_Q` counts the features of each query."""
        return _sigmoid(self._terms(scores_QK, rivals_QR, sizes_Q) @ np.array(self.weights))

    @classmethod
    def fit(cls, rivals_QR: Array, right_QR: Array, sizes_Q: Array, answers: int, has_rivals: bool) -> Self:
        """Fit to the rivals of held-out queries, which have this many `answers` in all."""
        present = rivals_QR > -np.inf
        unit = 1 / max(float(rivals_QR[present].std()), 1e-6)

        def surprise(power: float) -> float:
            logits = unit * np.exp(power) * rivals_QR
            return float((_total(logits)[:, None] - logits)[right_QR].sum()) + RIDGE * power**2

        sharpness = unit * float(np.exp(minimize_scalar(surprise, bounds=(-4, 4)).x))
        centre = float(_total(sharpness * rivals_QR).mean())
        terms = cls(sharpness, centre, has_rivals, [])._terms(rivals_QR, rivals_QR, sizes_Q)[present]
        right = right_QR[present]

        def loss(weights: Array) -> tuple[float, Array]:
            logits, moved = terms @ weights, weights - START
            value = (np.logaddexp(0, logits) - right * logits).sum() + RIDGE * moved @ moved
            return value, (_sigmoid(logits) - right) @ terms + 2 * RIDGE * moved

        rising = [(1e-3, None), (0, None), *[(None, None)] * 3]  # so that a higher score is never less likely
        weights = minimize(loss, START, jac=True, bounds=rising).x
        chances = _sigmoid(terms @ weights)
        order = np.argsort(-chances)
        best = np.argmax(right[order].cumsum() / (np.arange(1, len(order) + 1) + answers))
        is_first = np.nonzero(present)[1] == 0
        bins = reliability(chances[is_first], right[is_first])
        return cls(sharpness, centre, has_rivals, weights.tolist(), float(chances[order[best : best + 2]].mean()), bins)

    def _terms(self, scores_QK: Array, rivals_QR: Array, sizes_Q: Array) -> Array:
        total = _total(self.sharpness * rivals_QR)[:, None] if self.has_rivals else self.centre
        share = (self.sharpness * scores_QK.astype(np.float64) - total).clip(-60)
        rest = -np.log1p(-np.exp(share.clip(max=-1e-4))) * self.has_rivals
        return np.stack(np.broadcast_arrays(share, rest, total - self.centre, np.log1p(sizes_Q)[:, None], 1), axis=-1)


def reliability(chances: Array, right: Array) -> list[list[float]]:
    """Sort probabilities into equal bins. Return the count, the mean and the share that is right of each used bin."""
    bins = (chances * BINS).astype(int).clip(max=BINS - 1)
    counts, *sums = (np.bincount(bins, values, BINS) for values in (None, chances, right))
    return np.stack([counts, *(total / counts.clip(1) for total in sums)], axis=1)[counts > 0].tolist()


def error(bins: list[list[float]]) -> float:
    """Return the expected calibration error: how far the bins' probabilities are from the truth, on average."""
    counts, chances, shares = np.array(bins).T
    return float(counts @ np.abs(chances - shares) / counts.sum())


def _total(logits_QR: Array) -> Array:
    top_Q = np.nan_to_num(logits_QR.max(1), neginf=0)
    return top_Q + np.log(np.exp(logits_QR - top_Q[:, None]).sum(1).clip(1))


def _sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))
