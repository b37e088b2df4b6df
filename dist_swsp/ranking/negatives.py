"""Finds the negatives of a training step that are not among a query's known answers."""

import numpy as np

from dist_swsp.ops.compiler.jit import Array, kernel, lanes, prange
from dist_swsp.ops.compiler.prefetch import LINE
from dist_swsp.ranking.history import History


def lacks(history: History, users: Array, items: Array) -> Array:
    """Return a mask [users, items] that is True where the user does not have the item."""
    found, columns = np.empty((len(users), len(items)), np.bool_), np.zeros(history.n_items, np.int32)
    columns[items] = np.arange(1, len(items) + 1)
    marks = np.empty((lanes(), len(items) + 2 * LINE), np.bool_)
    _mark_lacking(history.starts, history.items, users, items, columns, columns[items], marks, found)
    return found


@kernel
def _mark_lacking(starts: Array, items: Array, users: Array, asked: Array, *rest: Array) -> None:
    """`places` has a place from 1 among the marks for each item that is asked about, and 0 for all others."""
    places, asked_places, marks, out = rest
    for lane in prange(len(marks)):
        lacking = marks[lane]
        for i in range(len(users) * lane // len(marks), len(users) * (lane + 1) // len(marks)):
            known = items[starts[users[i]] : starts[users[i] + 1]]
            if len(known) > 16 * len(asked):
                for c in range(len(asked)):
                    out[i, c] = known[min(np.searchsorted(known, asked[c]), len(known) - 1)] != asked[c]
            else:
                for c in range(len(lacking)):
                    lacking[c] = True
                for j in range(len(known)):
                    lacking[np.uintp(places[np.uintp(known[j])])] = False
                for c in range(len(asked)):
                    out[i, c] = lacking[np.uintp(asked_places[c])]
