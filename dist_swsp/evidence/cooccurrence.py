"""Counts how often two things occur in the same basket, such as two items of one user."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, vstack

from dist_swsp.evidence.experts import Share
from dist_swsp.evidence.ragged import only, rows_of

WORK = 2**22  # products that are made at a time


def thinned(baskets: csr_array, most: int) -> csr_array:
    """Leave about `most` random things in each basket that has more, since a basket's cost is its size squared."""
    sizes = np.diff(baskets.indptr)
    draws = np.random.default_rng(0).random(baskets.nnz, np.float32)
    return only(baskets, np.flatnonzero(draws * sizes.astype(np.float32).repeat(sizes) < most))


def product(left: csr_array, right: csr_array, prune: Callable[[csr_array, int], csr_array], share: Share) -> csr_array:
    """Multiply two matrices in bounded memory. `prune` is given each block of rows, and the number of its first."""
    work = np.bincount(rows_of(left.indptr), np.diff(right.indptr)[left.indices], left.shape[0]).cumsum()
    cuts = np.unique([0, *work.searchsorted(np.arange(WORK, work[-1], WORK)), len(work)]).tolist()
    blocks = share(lambda span: prune(left[span[0] : span[1]] @ right, span[0]), list(pairwise(cuts)))
    return vstack(blocks, format="csr")
