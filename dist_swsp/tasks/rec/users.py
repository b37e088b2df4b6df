"""Turns users into queries.

Items are the first features. After them come the users, or else the items again, as the members of users' bags.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dist_swsp.config.settings import Settings
from dist_swsp.core.scoring import Lists
from dist_swsp.ranking.history import History
from dist_swsp.tasks.layout import Layout
from dist_swsp.tasks.rec.dataset import RecDataset


def history_of(dataset: RecDataset, splits: Sequence[str], more: Sequence[Path] = ()) -> History:
    """Read each user's items in some splits, and in any `more` shards."""
    history = History([*dataset.shards(splits), *more], dataset.facts.users, dataset.facts.items, dataset.ordered)
    if (matrix := dataset.features("users")) is not None:
        history.profiles = Layout(dataset, ["items", "items"]).tokens("users", matrix)
    return history


def queries_for(users: np.ndarray, history: History, settings: Settings, trained: int = 0) -> Lists:
    """Return users as queries: their ids, or bags of their items and their own features.

    If `trained` is given, only that many items at the start of the vocabulary go into the bags.
    """
    if settings.model.user == "id":
        return Lists(history.n_items + users)
    if 0 < trained < history.n_items:
        bags = _bags(np.arange(len(users)), history.among(users, trained), settings)
    else:
        bags = _bags(users, history, settings)
    return bags if history.profiles is None else bags.beside(history.profiles.take(users))


def _bags(users: np.ndarray, history: History, settings: Settings) -> Lists:
    sizes, ids = history.sizes(users), history.n_items + history.of(users)
    if history.times is None and history.weights is None:
        return even_bags(ids, sizes, sizes, settings)
    weights = member_weights(history, history.places(users), history.ages(users), settings)
    return weighted_bags(ids, sizes, weights, settings)


def member_weights(history: History, places: np.ndarray, ages: np.ndarray | None, settings: Settings) -> np.ndarray:
    """Return how much some entries of a history count in a bag, by their own weights and by how recent they are."""
    weights = np.ones(len(places)) if history.weights is None else history.weights[places]
    return weights if history.times is None or ages is None else weights * (1.0 + ages) ** -settings.model.recency


def weighted_bags(ids: np.ndarray, sizes: np.ndarray, weights: np.ndarray, settings: Settings) -> Lists:
    """Build bags whose members count by their weights. A bag's size is the sum of those."""
    owners = np.arange(len(sizes)).repeat(sizes)
    scales = np.bincount(owners, weights, len(sizes)).clip(1e-9) ** -settings.model.bag_power
    return Lists.ragged(ids, sizes, (weights * scales[owners]).astype(np.float32))


def even_bags(ids: np.ndarray, taken: np.ndarray, sizes: np.ndarray, settings: Settings) -> Lists:
    """Build bags from `taken` of each user's `sizes` items, weighted so that their expected sum is the whole bag's."""
    weights = (sizes.clip(1) ** (1 - settings.model.bag_power) / taken.clip(1)).astype(np.float32).repeat(taken)
    return Lists.ragged(ids, taken, weights)
