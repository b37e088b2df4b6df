"""Divides the held-out items into those that train has and those that are new, so that each are measured apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dist_swsp.core.scoring import Hidden, Mask
from dist_swsp.ranking.history import History
from dist_swsp.tasks.rec.dataset import RecDataset


class Goal(NamedTuple):
    """The items that each user should get, and a function that marks the candidates which do not compete for some."""

    wanted: History
    hidden: Callable[[np.ndarray], Hidden]


def by_novelty(dataset: RecDataset, wanted: History, excluded: History) -> dict[str, Goal]:
    """Return the goals of a split that has new items. Without features or a split by items, there are none."""
    is_new = wanted.items >= dataset.facts.in_train["items"]
    if not (is_new.any() and ("items" in dataset.facts.features or dataset.settings.split == "items")):
        return {}
    warm, new = _only(wanted, ~is_new), _only(wanted, is_new)
    others = ~np.isin(np.arange(wanted.n_items), new.items)

    def among_new(users: np.ndarray) -> Hidden:
        def mask(items: range) -> Mask:
            rows, index = usual(items)
            return Mask(rows | others[items.start : items.stop : items.step], index)

        usual = excluded.hidden(users)
        return mask

    goals = {"warm items": Goal(warm, excluded.hidden), "new items": Goal(new, excluded.hidden)}
    goals["new items among themselves"] = Goal(new, among_new)
    return {name: goal for name, goal in goals.items() if len(goal.wanted.items)}


def _only(history: History, kept: np.ndarray) -> History:
    sizes = np.diff(np.append(0, kept.cumsum())[history.starts])
    return History.of_lists(sizes, history.items[kept], history.n_items)
