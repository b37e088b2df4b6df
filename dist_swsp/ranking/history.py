"""Stores each user's items, or any other lists of known answers, and makes the masks that hide them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dist_swsp.core.scoring import Hidden, Lists, Mask, spans
from dist_swsp.data.shards import Records


class History:
    """Each user's items in some splits, in rising order. It stays on the host, at 4 bytes an interaction.

    If it has them, `weights` and `times` have an entry for each of `items`. A time is the item's place among its user's
    items, from 0 for the earliest.
    """

    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    profiles: Lists | None = None  # the model's rows of each user's features, which join the user's bag

    def __init__(self, shards: Sequence[Path], users: int, items: int, ordered: bool = False) -> None:
        """Read shards of (user, item), with their times if `ordered`. Sorting briefly takes 8 more bytes for each."""
        records = Records(shards) if shards else None
        keys, done = np.empty(len(records or ()), np.int64), 0
        for block in records.blocks() if records else ():
            keys[done : (done := done + len(block))] = _keys(block[:, 0], block[:, 1])
        weights = records.values("weight") if records else None
        self._arrange(keys, users, items, weights, records.values("time") if records and ordered else None)

    @classmethod
    def of_lists(
        cls,
        sizes: np.ndarray,
        items: np.ndarray,
        n_items: int,
        weights: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> History:
        """Make a history from each user's number of items, and all the items end to end. Any numbers may be times."""
        history = cls.__new__(cls)
        history._arrange(_keys(np.arange(len(sizes)).repeat(sizes), items), len(sizes), n_items, weights, times)
        return history

    def _arrange(
        self, keys: np.ndarray, users: int, items: int, weights: np.ndarray | None, times: np.ndarray | None
    ) -> None:
        """Sort the interactions. Of those that have the same time, the one that is given first is the earlier."""
        order = None if weights is None and times is None else keys.argsort()
        keys.sort()
        self.n_items, self.items = items, keys.astype(np.int32)
        self.starts = keys.searchsorted(_keys(np.arange(users + 1), 0))
        if weights is not None:
            self.weights = weights[order]
        if times is not None and order is not None:
            self.times = np.empty(len(keys), np.int32)
            self.times[np.lexsort((order, times[order], keys >> 32))] = np.arange(len(keys)) - self.starts[keys >> 32]

    def sizes(self, users: np.ndarray) -> np.ndarray:
        """Count each user's items."""
        return self.starts[users + 1] - self.starts[users]

    def places(self, users: np.ndarray) -> np.ndarray:
        """Return where the entries of each of these users are in `items`, `weights` and `times`, end to end."""
        return spans(self.starts[users], self.sizes(users))

    def ages(self, users: np.ndarray) -> np.ndarray | None:
        """Return how many later items follow each item of these users, or None without times."""
        sizes = self.sizes(users)
        return None if self.times is None else (sizes - 1).repeat(sizes) - self.times[self.places(users)]

    def of(self, users: np.ndarray) -> np.ndarray:
        """Return the items of each of these users, end to end."""
        return self.items.take(self.places(users)).astype(np.int64)

    def among(self, users: np.ndarray, items: np.ndarray | int) -> History:
        """Return the history of only these users and items, with both renumbered from zero.

        `items` is a sorted array of ids, or the number of leading ids to keep.
        """
        owner, ids = np.arange(len(users)).repeat(self.sizes(users)), self.of(users)
        kept, places = (ids < items, ids) if isinstance(items, int) else (np.isin(ids, items), items.searchsorted(ids))
        weights, times = (
            None if some is None else some[self.places(users)[kept]] for some in (self.weights, self.times)
        )
        return self.of_lists(np.bincount(owner[kept], minlength=len(users)), places[kept], self.n_items, weights, times)

    def hidden(self, users: np.ndarray) -> Hidden:
        """Return the function that marks these users' items among some candidates."""
        rows = np.arange(len(users))
        bases = _keys(rows, 0)
        keys = bases.repeat(self.sizes(users))
        keys += self.of(users)

        def mask(items: range) -> Mask:
            first, stop = keys.searchsorted(bases + items.start), keys.searchsorted(bases + items.stop)
            cells = keys.take(spans(first, stop - first))  # they become places in the flat mask, times the step
            cells += (rows * len(items) * items.step - bases - items.start).repeat(stop - first)
            found = np.zeros((len(users), len(items)), np.bool_)
            found.ravel()[cells if items.step == 1 else cells[cells % items.step == 0] // items.step] = True
            return Mask(found, rows)

        return mask


def _keys(users: np.ndarray, items: np.ndarray | int) -> np.ndarray:
    """Return numbers that sort by user and then by item. Casting one to int32 gives its item."""
    return users.astype(np.int64, copy=False) << 32 | items
