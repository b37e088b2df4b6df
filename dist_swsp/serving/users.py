"""A recommender's queries: the names of users, or lists of new users' items."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from dist_swsp.answers import as_name
from dist_swsp.batch import to_device
from dist_swsp.data.dataset import LOW_RATED, SPLITS
from dist_swsp.data.interactions import History, queries_for
from dist_swsp.errors import UserError
from dist_swsp.ranking.prediction import CHUNK, Posed, hiding
from dist_swsp.serving.server import Listed, Server


class UserServer(Server):
    kind, roles = "items", ("user", "item")
    forms, usage = ({"user"}, {"items"}), "--user or --item (user= or items= in Python)"

    @cached_property
    def known(self) -> History:
        return History(self.dataset, SPLITS)

    @cached_property
    def hidden(self) -> History:
        return History(self.dataset, [*SPLITS, LOW_RATED]) if self.dataset.info.get(LOW_RATED) else self.known

    def query(self, parts: dict[str, Any]) -> Any:
        if "user" in parts:
            return as_name(parts["user"])
        return list(parts["items"]) if _several(parts["items"]) else [parts["items"]]

    def pose(self, queries: Listed) -> Iterator[Posed]:
        listed = self.names(queries) if isinstance(queries, Path) else queries
        for new, some in groupby(listed, _several):
            yield from (self._new if new else self._named)(list(some))

    def _named(self, queries: list[Any]) -> Iterator[Posed]:
        names = self.names(queries)
        users = self.dataset.ids("users", names)
        return self._posed([{"user": name} for name in names], users, self.known, self.hidden)

    def _new(self, queries: list[Any]) -> Iterator[Posed]:
        lists = list(map(self.names, queries))
        if self.run.settings.model.user != "bag":
            raise UserError(f"{self.run.path} knows users only by name. For new users, train with model.user=bag.")
        distinct = [list(dict.fromkeys(items)) for items in lists]
        ids = self.dataset.ids("items", [item for items in distinct for item in items])
        known = History.of_lists(np.array(list(map(len, distinct))), ids, self.dataset.info["items"])
        return self._posed([{"user": None, "items": items} for items in lists], np.arange(len(lists)), known, known)

    def _posed(self, asked: Sequence[Any], users: np.ndarray, known: History, hidden: History) -> Iterator[Posed]:
        """A chunk at a time, since bags are large."""
        settings, device, size = self.run.settings, self.group.device, CHUNK * self.group.size
        for start in range(0, len(users), size):
            some = users[start : start + size]
            bags = queries_for(some, known, settings, device, self.trained["items"])
            untrained = (
                some >= self.trained["users"] if bags.offsets is None else (bags.offsets.diff() == 0).cpu().numpy()
            )
            relations = to_device(0 * some, device)
            yield Posed(asked[start : start + size], bags, relations, untrained, hiding(hidden, some, device))


def _several(query: Any) -> bool:
    return isinstance(query, Iterable) and not isinstance(query, str | dict)
