"""The recommendation task: each user's items, and how interactions become samples.

Items are the first features. After them come the users, or else the items again, as the members of users' bags.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dist_swsp import keyed
from dist_swsp.batch import Bags, Batch, Picked, to_device
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.loader import Records, Samples
from dist_swsp.data.sampling import Sampler, corrections
from dist_swsp.ops.jit import Array, kernel, lanes, prange
from dist_swsp.settings import Settings


class History:
    """Each user's items in some splits, in rising order. It stays on the host, at 4 bytes an interaction."""

    def __init__(self, dataset: Dataset, splits: Sequence[str] = (), more: Sequence[Path] = ()) -> None:
        """`more` are further shards to read."""
        self.n_items, counts = dataset.info["items"], np.zeros(dataset.info["users"] + 1, np.int64)
        blocks = Records(shards).blocks if (shards := [*dataset.shards(splits), *more]) else tuple
        for block in blocks():
            np.add.at(counts, block[:, 0] + 1, 1)
        self.starts = counts.cumsum()
        self.items, filled = np.empty(self.starts[-1], np.int32), self.starts.copy()
        for block in blocks():
            _place(block, filled, self.items)
        _sort_each(self.starts, self.items)

    @classmethod
    def of_lists(cls, sizes: Array, items: Array, n_items: int) -> "History":
        """From each user's number of items, and all of them end to end."""
        history = cls.__new__(cls)
        history.n_items, history.starts, history.items = n_items, np.append(0, sizes.cumsum()), items.astype(np.int32)
        _sort_each(history.starts, history.items)
        return history

    def sizes(self, users: Array) -> Array:
        return self.starts[users + 1] - self.starts[users]

    def of(self, users: Array) -> Array:
        """The items of each of these users, end to end."""
        sizes = self.sizes(users)
        places = np.arange(sizes.sum()) + (self.starts[users] - (sizes.cumsum() - sizes)).repeat(sizes)
        return self.items[places].astype(np.int64)

    def among(self, users: Array, items: Array | int) -> "History":
        """Of only these users, numbered from zero, and of the first `items`, or of sorted ones numbered from zero."""
        owner, own = np.arange(len(users)).repeat(self.sizes(users)), self.of(users)
        kept, places = (own < items, own) if isinstance(items, int) else (np.isin(own, items), items.searchsorted(own))
        return self.of_lists(np.bincount(owner[kept], minlength=len(users)), places[kept], self.n_items)

    def lacks(self, users: Array, items: Array) -> Array:
        """[users, items]: True where the user does not have the item."""
        found = np.empty((len(users), len(items)), np.bool_)
        _mark_lacking(self.starts, self.items, users, items, np.zeros((lanes(), self.n_items), np.bool_), found)
        return found

    def mask(self, users: Array, device: torch.device, start: int, stop: int) -> Picked:
        """[users, stop - start]: which of these items they have."""
        found = np.zeros((len(users), stop - start), np.bool_)
        _mark_range(self.starts, self.items, users, start, found)
        return Picked(to_device(found, device), torch.arange(len(users), device=device))


def queries_for(users: Array, history: History, settings: Settings, device: torch.device, trained: int = 0) -> Bags:
    """If only the first items are `trained`, the others stay out of the bags."""
    if settings.model.user == "id":
        return Bags(to_device(history.n_items + users, device))
    if 0 < trained < history.n_items:
        users, history = np.arange(len(users)), history.among(users, trained)
    sizes = history.sizes(users)
    return _bags(history.n_items + history.of(users), sizes, sizes, settings, device)


def to_batch(samples: Samples, step: int, history: History, sampler: Sampler, device: torch.device) -> Batch:
    (users, items), positions, settings = samples.records.T.copy(), samples.positions, sampler.settings
    if settings.model.user == "id":
        queries = queries_for(users, history, settings, device)
    else:  # a bag never holds the item that it is asked for
        others = history.sizes(users) - 1
        taken = others.clip(max=settings.train.history)
        draws = keyed.uniform(keyed.key(settings.seed, "bags", step), torch.from_numpy(positions), taken.max(initial=0))
        members = _sample_others(history.starts, history.items, users, items, taken, draws.numpy())
        queries = _bags(history.n_items + members, taken, others, settings, device)
    negatives = sampler.draw(step)
    return Batch(
        queries=queries,
        relations=torch.zeros(len(users), dtype=torch.int64, device=device),
        targets=Bags(to_device(items, device)),
        negatives=Bags(to_device(negatives, device)),
        valid=to_device(history.lacks(users, negatives), device),
        positions=to_device(positions, device),
        size=samples.size,
        noise_key=keyed.key(settings.seed, "noise", step),
        log_odds=corrections(settings, device, sampler.odds(items), sampler.odds(negatives)),
    )


def _bags(ids: Array, taken: Array, sizes: Array, settings: Settings, device: torch.device) -> Bags:
    """Weighted so that a sample of a bag has the whole bag's sum on average."""
    weights = (sizes.clip(1) ** (1 - settings.model.bag_power) / taken.clip(1)).astype(np.float32).repeat(taken)
    return Bags.ragged(*(to_device(values, device) for values in (ids, taken, weights)))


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
def _mark_lacking(starts: Array, items: Array, users: Array, asked: Array, marks: Array, out: Array) -> None:
    for lane in prange(len(marks)):
        for i in range(len(users) * lane // len(marks), len(users) * (lane + 1) // len(marks)):
            own = items[starts[users[i]] : starts[users[i] + 1]]
            if len(own) > 16 * len(asked):
                for c in range(len(asked)):
                    out[i, c] = own[min(np.searchsorted(own, asked[c]), len(own) - 1)] != asked[c]
            else:
                for item in own:
                    marks[lane, item] = True
                for c in range(len(asked)):
                    out[i, c] = not marks[lane, asked[c]]
                for item in own:
                    marks[lane, item] = False


@kernel
def _mark_range(starts: Array, items: Array, users: Array, start: int, out: Array) -> None:
    for i, user in enumerate(users):
        own = items[starts[user] : starts[user + 1]]
        for item in own[np.searchsorted(own, start) : np.searchsorted(own, start + out.shape[1])]:
            out[i, item - start] = True


@kernel
def _sample_others(starts: Array, items: Array, users: Array, left_out: Array, taken: Array, draws: Array) -> Array:
    """Cuts a user's other items into `taken` stretches, and draws one from each."""
    members, count = np.empty(taken.sum(), np.int64), 0
    for i, user in enumerate(users):
        others = starts[user + 1] - starts[user] - 1
        for j in range(taken[i]):
            first, stop = others * j // taken[i], others * (j + 1) // taken[i]
            place = starts[user] + first + int((draws[i, j] + 1) / 2 * (stop - first))
            members[count] = items[place + (items[place] >= left_out[i])]
            count += 1
    return members
