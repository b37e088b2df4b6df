"""Stores each user's items, or any other lists of known answers, and makes the masks that hide them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dist_swsp.core.batch import Picked, to_device
from dist_swsp.data.loader import Records
from dist_swsp.ops.compiler.jit import Array, kernel, lanes, prange
from dist_swsp.ops.compiler.prefetch import LINE


class History:
    """Each user's items in some splits, in rising order. It stays on the host, at 4 bytes an interaction."""

    def __init__(self, shards: Sequence[Path], users: int, items: int) -> None:
        """Read shards of (user, item)."""
        self.n_items, counts = items, np.zeros(users + 1, np.int64)
        blocks = Records(shards).blocks if shards else tuple
        for block in blocks():
            np.add.at(counts, block[:, 0] + 1, 1)
        self.starts = counts.cumsum()
        self.items, filled = np.empty(self.starts[-1], np.int32), self.starts.copy()
        for block in blocks():
            _place(block, filled, self.items)
        _sort_each(self.starts, self.items)

    @classmethod
    def of_lists(cls, sizes: Array, items: Array, n_items: int) -> History:
        """Make a history from each user's number of items, and all the items end to end."""
        history = cls.__new__(cls)
        history.n_items, history.starts, history.items = n_items, np.append(0, sizes.cumsum()), items.astype(np.int32)
        _sort_each(history.starts, history.items)
        return history

    def sizes(self, users: Array) -> Array:
        """Count each user's items."""
        return self.starts[users + 1] - self.starts[users]

    def of(self, users: Array) -> Array:
        """Return the items of each of these users, end to end."""
        sizes = self.sizes(users)
        places = np.arange(sizes.sum()) + (self.starts[users] - (sizes.cumsum() - sizes)).repeat(sizes)
        return self.items[places].astype(np.int64)

    def among(self, users: Array, items: Array | int) -> History:
        """Return the history of only these users and items, with both renumbered from zero.

        `items` is a sorted array of ids, or the number of leading ids to keep.
        """
        owner, ids = np.arange(len(users)).repeat(self.sizes(users)), self.of(users)
        kept, places = (ids < items, ids) if isinstance(items, int) else (np.isin(ids, items), items.searchsorted(ids))
        return self.of_lists(np.bincount(owner[kept], minlength=len(users)), places[kept], self.n_items)

    def lacks(self, users: Array, items: Array) -> Array:
        """Return a mask [users, items] that is True where the user does not have the item."""
        found, columns = np.empty((len(users), len(items)), np.bool_), np.zeros(self.n_items, np.int32)
        columns[items] = np.arange(1, len(items) + 1)
        marks = np.empty((lanes(), len(items) + 2 * LINE), np.bool_)
        _mark_lacking(self.starts, self.items, users, items, columns, columns[items], marks, found)
        return found

    def mask(self, users: Array, device: torch.device, items: range) -> Picked:
        """Return a mask [users, items] that is True where the user has the item."""
        found = np.zeros((len(users), len(items)), np.bool_)
        _mark_range(self.starts, self.items, users, items.start, items.step, found)
        return Picked(to_device(found, device), torch.arange(len(users), device=device))


@kernel
def _place(records: Array, filled: Array, items: Array) -> None:
    for i in range(len(records)):
        items[filled[records[i, 0]]] = records[i, 1]
        filled[records[i, 0]] += 1


@kernel
def _sort_each(starts: Array, items: Array) -> None:
    for user in range(len(starts) - 1):
        items[starts[user] : starts[user + 1]].sort()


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


@kernel
def _mark_range(starts: Array, items: Array, users: Array, start: int, step: int, out: Array) -> None:
    for i, user in enumerate(users):
        known = items[starts[user] : starts[user + 1]]
        for item in known[np.searchsorted(known, start) : np.searchsorted(known, start + step * out.shape[1])]:
            if (item - start) % step == 0:
                out[i, (item - start) // step] = True
