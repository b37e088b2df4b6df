"""Keeps each query's best candidates, while blocks of scores arrive in the order of their ids."""

import numpy as np


class Leaders:
    """The `k` best scores of some queries so far, falling, with their candidates. Of two that tie, the first stays."""

    def __init__(self, queries: int, k: int) -> None:
        self.scores, self.ids = np.full((queries, k), -np.inf, np.float32), np.zeros((queries, k), np.int64)

    def add(self, scores_BC: np.ndarray, first_id: int) -> None:
        """Take in a block of candidates. One that scores -inf is left out."""
        (count, k), width = self.scores.shape, scores_BC.shape[1]
        better_BC = scores_BC > self.scores[:, -1:]
        if width > k and np.count_nonzero(better_BC) > 2 * count * k:  # only the block's own best can enter
            last_B = scores_BC.max(1) if k == 1 else np.partition(scores_BC, -k, axis=1)[:, -k]
            better_BC &= scores_BC >= last_B[:, None]
        rows, columns = np.divmod(np.flatnonzero(better_BC), width)
        if not len(rows):
            return
        places = k + np.arange(len(rows)) - rows.searchsorted(np.arange(count))[rows]
        shape = count, places.max() + 1
        scores, ids = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64)
        scores[:, :k], ids[:, :k] = self.scores, self.ids
        scores[rows, places], ids[rows, places] = scores_BC[rows, columns], first_id + columns
        order = np.arange(count)[:, None], (-scores).argsort(1, kind="stable")[:, :k]
        self.scores, self.ids = scores[order], ids[order]
