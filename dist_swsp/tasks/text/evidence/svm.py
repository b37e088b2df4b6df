"""Fits a linear support vector machine for each label, by dual coordinate descent (Hsieh et al. 2008).

Many labels are fitted together, so that reading a term's weights takes a few vector operations.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array, hstack

from dist_swsp.evidence.experts import Share
from dist_swsp.evidence.ragged import Array
from dist_swsp.ops.compiler.jit import ZERO, kernel, lanes, prange

TOGETHER = 32
COST = 0.5  # of the squared hinge loss
PASSES, SKIPPING = 5, 4  # all but every fourth pass skip the lines that were far from every margin
SMALLEST = 0.02  # weight that is kept
WORK, FEWEST = 2**29, 2**13  # entries that a pass over all labels may read, and lines that each label sees at least


def fit(texts: csr_array, labels: csr_array, share: Share) -> csr_array:
    """Return the weights [terms + 1, labels], whose last row has the biases. The lines must be in random order."""
    texts = hstack([texts, csr_array(np.ones((texts.shape[0], 1), np.float32))], format="csr")
    by_label, step = labels.T.tocsr(), TOGETHER * lanes()
    lines = max(texts.shape[0] * WORK // (texts.nnz * -(-labels.shape[1] // TOGETHER)), FEWEST)
    fit_some = partial(_fit_some, texts, texts.power(2).sum(1), lines)
    parts = share(lambda first: fit_some(by_label[first : first + step]), range(0, labels.shape[1], step))
    return hstack(parts, format="csr")


def _fit_some(texts: csr_array, squares: Array, lines: int, has: csr_array) -> csr_array:
    """Fit some labels on the first `lines`, and on all later ones that have a label of the same block."""
    blocks = -(-has.shape[0] // TOGETHER)
    signs = np.full((blocks, texts.shape[0], TOGETHER), -1, np.float32)
    label, line = has.nonzero()
    signs[label // TOGETHER, line, label % TOGETHER] = 1
    is_used = (np.arange(texts.shape[0]) < lines) | (signs > 0).any(2)
    weights = np.zeros((blocks, texts.shape[1], TOGETHER), np.float32)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(texts.shape[0], dtype=np.int32), (PASSES, 1)), axis=1)
    state = np.zeros_like(signs), is_used.copy(), np.zeros((blocks, 4 * TOGETHER), np.float32)
    _descend(texts.indptr, texts.indices, texts.data, squares, signs, is_used, orders, *state, weights)
    kept = np.flatnonzero(np.abs(weights) >= SMALLEST)
    block, term, lane = np.unravel_index(kept, weights.shape)
    places = term.astype(np.int32), (block * TOGETHER + lane).astype(np.int32)
    return csr_array((weights.ravel()[kept], places), (texts.shape[1], blocks * TOGETHER))[:, : has.shape[0]]


@kernel
def _descend(offsets: Array, terms: Array, values: Array, squares: Array, signs: Array, *rest: Array) -> None:
    is_used, orders, duals, is_near, sums, weights = rest
    ridge, width = np.float32(0.5 / COST), weights.shape[2]
    for block in prange(len(weights)):
        for turn in range(len(orders)):
            for line in orders[turn]:
                if not (is_near[block, line] if turn % SKIPPING else is_used[block, line]):
                    continue
                for lane in range(width):
                    sums[block, lane] = 0
                for i in range(offsets[line], offsets[line + 1]):
                    term, value = np.uintp(terms[i]), values[i]
                    for lane in range(width):
                        sums[block, lane] += value * weights[block, term, lane]
                moved = ZERO
                for lane in range(width):
                    sign, dual = signs[block, line, lane], duals[block, line, lane]
                    slope = sign * sums[block, lane] - 1 + ridge * dual
                    duals[block, line, lane] = max(dual - slope / (squares[line] + ridge), ZERO)
                    sums[block, lane] = sign * (duals[block, line, lane] - dual)
                    moved += abs(sums[block, lane])
                is_near[block, line] = moved > 0
                for i in range(offsets[line], offsets[line + 1] if moved > 0 else 0):
                    term, value = np.uintp(terms[i]), values[i]
                    for lane in range(width):
                        weights[block, term, lane] += value * sums[block, lane]
