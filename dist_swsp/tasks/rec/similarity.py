"""Counts which items go together. Each matrix [items, items] leads from an item that a user has to others."""

import numpy as np
from scipy.sparse import csr_array, diags_array
lazy from scipy import linalg

from dist_swsp.evidence.cooccurrence import product, thinned
from dist_swsp.evidence.experts import Share
from dist_swsp.evidence.ragged import Array, rows_of, scaled, strongest
from dist_swsp.ranking.history import History

BASKET = 512  # items of one user that are counted together
NEIGHBOURS = 100  # that are kept for each item
HOLDERS = 256  # users that are kept for each item
HEAD, COVERED, PREDICTORS = (
    3072,
    0.8,
    300,
)  # the most popular items get a regression if they have this share of the data
REACH, FADING, BACKWARDS = 10, 0.75, 0.6  # pairs so far apart count, less with each step, and less in reverse


def together(log: csr_array, share: Share, more: Array | int = 0) -> csr_array:
    """Count the users that two items share. Popular items and busy users count for less.

    If the log has only some of the users, `more` counts each item's others.
    """
    log = thinned(log, BASKET)
    of_users, of_items = log.sum(1).clip(1), (log.sum(0) + more).clip(1)
    from_items = scaled(log, of_users**-0.6, of_items**-0.6).T.tocsr()
    to_items = scaled(log, np.ones_like(of_users), of_items**-0.4)
    return product(from_items, to_items, lambda block, _: strongest(block, NEIGHBOURS), share)


def holders(log: csr_array) -> csr_array:
    """Return some users [items, users] of each item. A basket's product with it is its likeness to each user's."""
    by_item = log.T.tocsr()
    of_items, of_users = (log.sum(axis).clip(1) for axis in (0, 1))
    return thinned(scaled(by_item, of_items**-0.5, of_users**-0.5), HOLDERS)


def regression(log: csr_array) -> csr_array | None:
    """Predict each popular item from the others by ridge regression (Steck 2019), if those have most of the data."""
    counts = np.bincount(log.indices, minlength=log.shape[1])
    head = np.argsort(-counts, stable=True)[:HEAD].astype(np.int32)
    if counts[head].sum() < COVERED * log.nnz:
        return None
    of_head = thinned(log[:, head], 4 * BASKET)
    sizes = of_head.sum(1).clip(1)
    gram = (
        scaled(of_head, sizes**-0.5 * sizes.sum() / np.sqrt(sizes).sum()).T @ of_head
    ).toarray()  # busy users count less
    gram[np.diag_indices(len(head))] += 50 + 25 * np.sqrt(gram.diagonal())
    inverse = linalg.inv(gram, assume_a="pos")
    weights = -inverse / inverse.diagonal()
    np.fill_diagonal(weights, 0)
    kept = strongest(csr_array(weights), PREDICTORS).tocoo()
    return csr_array((kept.data, (head[kept.row], head[kept.col])), (log.shape[1],) * 2)


def following(history: History) -> csr_array:
    """Count how closely one item follows another in the users' histories, which must have times."""
    users, in_order = rows_of(history.starts), np.empty_like(history.items)
    in_order[history.starts[users] + history.times] = history.items
    found = csr_array((history.n_items,) * 2, dtype=np.float32)
    for gap in range(1, REACH + 1):
        same = users[gap:] == users[:-gap]
        counts = np.full(np.count_nonzero(same), FADING ** (gap - 1), np.float32)
        found += csr_array((counts, (in_order[:-gap][same], in_order[gap:][same])), found.shape)
    found += BACKWARDS * found.T
    degrees = diags_array(found.sum(1).clip(1) ** -0.5)
    return strongest(csr_array(degrees @ found @ degrees), NEIGHBOURS)
