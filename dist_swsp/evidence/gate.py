"""The gate that weighs the experts' features and the embeddings' score.

`judge` runs on NumPy, and on torch when training/gating.py fits it. Shapes: P pairs, which may be several axes;
F features; U features that may only raise a score; H hidden units.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_swsp.evidence.experts import Arrays, Columns
from dist_swsp.evidence.ragged import Array

FOLDS = 2
WEIGHTS = "hidden", "shift", "output", "linear", "rising"
COLD = "cold"  # a column that the experts may add: the share of each score that must do without the embeddings
FARTHEST = 8  # standard deviations from its mean, at which a feature is cut off
BLOCK = 2**12  # pairs that are judged at a time, which keeps them in the cache


def judge(weights: Mapping[str, Any], features_PF: Any, rising_PU: Any, relations_P: Any) -> Any:
    """Score pairs by a small network plus a linear term. Each relation has its own `shift` and `linear` weights."""
    hidden_PH = abs(features_PF @ weights["hidden"] + weights["shift"][relations_P])
    linear_P = (features_PF * weights["linear"][relations_P]).sum(-1)
    return hidden_PH @ weights["output"] + linear_P + rising_PU @ abs(weights["rising"])


@dataclass(frozen=True)
class Gate:
    """The mean of two gates, each fitted on half of the held-out queries. Either can measure the other's half."""

    features: Sequence[str]
    rising: Sequence[str]
    arrays: Arrays  # the features' `mean` and `spread`, and the WEIGHTS, whose first axis is the fold
    alone: Gate | None = None  # the same without the embeddings

    def inputs(self, columns: Columns) -> tuple[Array, Array]:
        """Return the two kinds of features as `judge` takes them."""
        # A refit's graph may be too dense for the longest paths that the gate knows. They then get their mean.
        usual = dict(zip(self.features, self.arrays["mean"], strict=True)) | columns
        features_PF = np.array(np.broadcast_arrays(*(usual[name] for name in self.features)), np.float32).T
        rising_UP = np.array([columns[name] for name in self.rising], np.float32).reshape(-1, len(features_PF) or 1)
        features_PF = ((features_PF - self.arrays["mean"]) / self.arrays["spread"]).clip(-FARTHEST, FARTHEST)
        return features_PF, rising_UP.T

    def scores(self, columns: Columns, relations_P: Array, folds_P: Array | None = None) -> Array:
        """Score some pairs. Given their queries' folds, each is scored only by the gate that has not seen it."""
        features_PF, rising_PU = self.inputs(columns)
        found = np.empty((FOLDS, len(relations_P)), np.float32)
        for fold in range(FOLDS):
            weights = {name: self.arrays[name][fold] for name in WEIGHTS}
            for some in (slice(start, start + BLOCK) for start in range(0, len(relations_P), BLOCK)):
                found[fold, some] = judge(weights, features_PF[some], rising_PU[some], relations_P[some])
        scores_P = found.mean(0) if folds_P is None else found[1 - folds_P, np.arange(len(folds_P))]
        if self.alone and COLD in columns:
            scores_P += columns[COLD] * (self.alone.scores(columns, relations_P) - scores_P)
        return scores_P
