"""Turns users into queries.

Items are the first features. After them come the users, or else the items again, as the members of users' bags.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, to_device
from dist_swsp.ops.compiler.jit import Array, kernel
from dist_swsp.ranking.history import History
from dist_swsp.tasks.rec.dataset import RecDataset


def history_of(dataset: RecDataset, splits: Sequence[str], more: Sequence[Path] = ()) -> History:
    """Read each user's items in some splits, and in any `more` shards."""
    return History([*dataset.shards(splits), *more], dataset.facts.users, dataset.facts.items)


def queries_for(users: Array, history: History, settings: Settings, device: torch.device, trained: int = 0) -> Bags:
    """Return users as queries: their ids, or bags of their items.

    If `trained` is given, only that many items at the start of the vocabulary go into the bags.
    """
    if settings.model.user == "id":
        return Bags(to_device(history.n_items + users, device))
    if 0 < trained < history.n_items:
        users, history = np.arange(len(users)), history.among(users, trained)
    sizes = history.sizes(users)
    return weighted_bags(history.n_items + history.of(users), sizes, sizes, settings, device)


def weighted_bags(ids: Array, taken: Array, sizes: Array, settings: Settings, device: torch.device) -> Bags:
    """Build bags from `taken` of each user's `sizes` items, weighted so that their expected sum is the whole bag's."""
    weights = (sizes.clip(1) ** (1 - settings.model.bag_power) / taken.clip(1)).astype(np.float32).repeat(taken)
    return Bags.ragged(*(to_device(values, device) for values in (ids, taken, weights)))


@kernel
def sample_others(starts: Array, items: Array, users: Array, left_out: Array, taken: Array, draws: Array) -> Array:
    """Sample each user's items other than `left_out`: cut them into `taken` stretches, and draw one from each."""
    members, count = np.empty(taken.sum(), np.int64), 0
    for i, user in enumerate(users):
        others = starts[user + 1] - starts[user] - 1
        for j in range(taken[i]):
            first, stop = others * j // taken[i], others * (j + 1) // taken[i]
            place = starts[user] + first + int((draws[i, j] + 1) / 2 * (stop - first))
            members[count] = items[place + (items[place] >= left_out[i])]
            count += 1
    return members
