"""Draws the bags that stand for users in training, each from a sample of the items that its target may see."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.scoring import Lists
from dist_swsp.ops import keyed
from dist_swsp.ops.compiler.jit import Array, kernel
from dist_swsp.ranking.history import History
from dist_swsp.tasks.rec.users import even_bags, member_weights, weighted_bags


class SampledBags:
    """A bag never holds its target. Where order is used, it holds only items from before the target."""

    def __init__(self, history: History, settings: Settings) -> None:
        self.history, self.settings = history, settings
        self.longest = min(settings.train.history, int(np.diff(history.starts).max()))

    def draw(self, users: Array, targets: Array, positions: Array, step: int) -> Lists:
        """Return the users' bags. Of those who have features, some get no items, as a new user has none."""
        bags, profiles = self._of_items(users, targets, positions, step), self.history.profiles
        if profiles is None or bags.weights is None:
            return bags
        own, chances = (
            profiles.take(users),
            keyed.fractions(keyed.key(self.settings.seed, "alone", step), positions.copy()),
        )
        keeps_items = (chances >= self.settings.train.own_dropout) | (own.lengths == 0)
        return replace(bags, weights=bags.weights * keeps_items.repeat(bags.lengths)).beside(own)

    def _of_items(self, users: Array, targets: Array, positions: Array, step: int) -> Lists:
        """Cut each user's items into stretches, and draw one item from each to stand for its stretch."""
        history, key = self.history, keyed.key(self.settings.seed, "bags", step)
        if history.times is None and history.weights is None:
            others = history.sizes(users) - 1
            taken = others.clip(max=self.longest)
            draws = keyed.uniform(key, torch.from_numpy(positions), taken.max(initial=0)).numpy()
            members = _sample_others(history.starts, history.items, users, targets, taken, draws)
            return even_bags(history.n_items + members, taken, others, self.settings)
        first, own = history.starts[users], _find(history.starts, history.items, users, targets)
        sizes = history.sizes(users) - 1 if history.times is None else history.times[own].astype(np.int64)
        taken = sizes.clip(max=self.longest)
        draws = keyed.uniform(key, torch.from_numpy(positions), self.longest).numpy()
        drawn, stretches = _stretches(sizes, taken, draws, 1 if history.times is None else 3)
        if history.times is None:
            places = first.repeat(taken) + drawn
            places += places >= own.repeat(taken)
        else:
            places = self._by_time[(first + sizes - 1).repeat(taken) - drawn]
        weights = stretches * member_weights(history, places, drawn, self.settings)
        return weighted_bags(history.n_items + history.items[places].astype(np.int64), taken, weights, self.settings)

    @cached_property
    def _by_time(self) -> Array:
        """The places of each user's items in the history, from the earliest to the latest."""
        starts, times = self.history.starts, self.history.times
        assert times is not None
        places = np.empty(starts[-1], np.int64)
        places[starts[:-1].repeat(np.diff(starts)) + times] = np.arange(starts[-1])
        return places


@kernel
def _find(starts: Array, items: Array, users: Array, wanted: Array) -> Array:
    places = np.empty(len(users), np.int64)
    for i, user in enumerate(users):
        places[i] = starts[user] + np.searchsorted(items[starts[user] : starts[user + 1]], wanted[i])
    return places


@kernel
def _stretches(sizes: Array, taken: Array, draws: Array, growth: int) -> tuple[Array, Array]:
    """Cut each size into `taken` stretches, and return a number from each, and the stretches' lengths.

    With a `growth` above 1, the first stretches are the shortest, so that the latest items are all drawn.
    """
    drawn, lengths, count = np.empty(taken.sum(), np.int64), np.empty(taken.sum(), np.int64), 0
    for i, size in enumerate(sizes):
        first = 0
        for j in range(taken[i]):
            stop = j + 1 + int((size - taken[i]) * ((j + 1) / taken[i]) ** growth)
            drawn[count], lengths[count] = first + int((draws[i, j] + 1) / 2 * (stop - first)), stop - first
            first, count = stop, count + 1
    return drawn, lengths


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
