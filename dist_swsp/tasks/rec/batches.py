"""Turns interactions into samples.

Items are the first features. After them come the users, or else the items again, as the members of users' bags.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler, corrections
from dist_swsp.ops import keyed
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
    return _bags(history.n_items + history.of(users), sizes, sizes, settings, device)


def to_batch(samples: Samples, step: int, history: History, sampler: Sampler, device: torch.device) -> Batch:
    """Turn one rank's interactions into a batch, with negative items that all its samples share."""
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
    """Build bags from `taken` of each user's `sizes` items, weighted so that their expected sum is the whole bag's."""
    weights = (sizes.clip(1) ** (1 - settings.model.bag_power) / taken.clip(1)).astype(np.float32).repeat(taken)
    return Bags.ragged(*(to_device(values, device) for values in (ids, taken, weights)))


@kernel
def _sample_others(starts: Array, items: Array, users: Array, left_out: Array, taken: Array, draws: Array) -> Array:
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
