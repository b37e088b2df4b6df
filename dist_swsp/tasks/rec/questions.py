"""Poses a recommender's queries, which are the names of users or lists of new users' items."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from dist_swsp.core.answers import Answer, as_name
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.cells import MAX_NAME
from dist_swsp.data.reading.dialect import of_line
from dist_swsp.data.reading.formats import FORMATS
from dist_swsp.data.reading.location import Location
from dist_swsp.ranking.history import History
from dist_swsp.ranking.prediction import CHUNK, Pool, Posed, hiding
from dist_swsp.tasks.questions import Listed, Questions, mark_unknown
from dist_swsp.tasks.rec.dataset import RecDataset
from dist_swsp.tasks.rec.evidence import Baskets
from dist_swsp.tasks.rec.users import history_of, queries_for
lazy from dist_swsp.tasks.rec.arrivals import extended
lazy from dist_swsp.tasks.rec.later import LaterInteractions


class UserQuestions(Questions):
    """Answers which items to recommend to a user."""

    dataset: RecDataset
    kind, roles = "items", ("user", "item")
    forms, usage = ({"user"}, {"items"}), "--user or --item (user= or items= in Python)"
    vocabulary_of: ClassVar = {"user": "users", "items": "items"}
    vector_kinds, retrieves = ("items", "users"), True

    @cached_property
    def known(self) -> History:
        """Return each user's items, from all splits."""
        return history_of(self.dataset, SPLITS)

    @cached_property
    def hidden(self) -> History:
        """Return the items that are not recommended to each user: the known ones and those rated too low."""
        return history_of(self.dataset, SPLITS, low_rated) if (low_rated := self.dataset.low_rated()) else self.known

    @cached_property
    def users_of_items(self) -> np.ndarray:
        """Count the users who have each item."""
        return np.bincount(self.known.items, minlength=self.known.n_items)

    def query(self, parts: dict[str, Any]) -> Any:
        if "user" in parts:
            return as_name(parts["user"])
        return list(parts["items"]) if _is_item_list(parts["items"]) else [parts["items"]]

    def pose(self, queries: Listed) -> Iterator[Posed]:
        for new, chunk in groupby(self._listed(queries), _is_item_list):
            yield from (self._new_users if new else self._known_users)(list(chunk))

    def all_users(self) -> list[Any]:
        return [name for block in self.dataset.name_blocks("users") for name in block.to_pylist()]

    def popular(self, pool: Pool, k: int, include_known: bool) -> Callable[[Answer], Answer]:
        users = self.users_of_items[: len(pool)] if pool.among is None else self.users_of_items[pool.among]
        order = np.argsort(-users, stable=True)
        ids = order if pool.among is None else pool.among[order]

        def fill(answer: Answer) -> Answer:
            if not answer["untrained"]:
                return answer
            own = np.zeros(0, np.int64) if include_known else self._items_of(answer)
            places = order[np.flatnonzero(~np.isin(ids[: k + len(own)], own))[:k]]
            found = zip(pool.describe(places), users[places].tolist(), strict=True)
            return answer | {"popular": True, "results": [item | {"score": float(count)} for item, count in found]}

        return fill

    def with_files(self, *files: Any) -> Questions:
        return extended(self, *files)

    def later(self) -> type[LaterInteractions]:
        return LaterInteractions

    def title(self, answer: Mapping[str, Any]) -> str:
        return f"For {answer['user'] or ', '.join(answer['items'])}"

    def needed_records(self) -> dict[Path, tuple[str, ...]]:
        columns = *self.dataset.columns, "weight", *["time"] * self.dataset.ordered
        return dict.fromkeys([*self.dataset.shards(), *self.dataset.low_rated()], columns)

    def vector_bags(self, kind: str, ids: np.ndarray) -> Lists:
        if kind == "users":
            return queries_for(ids, self.known, self.settings, self.trained["items"])
        return super().vector_bags(kind, ids)

    def examples(self, records: np.ndarray, count: int) -> list[Any]:
        return self.dataset.names("users", list(dict.fromkeys(records[:, 0].tolist()))[:count])

    def _items_of(self, answer: Answer) -> np.ndarray:
        """Return the items that a query's user already has."""
        if (user := answer["user"]) is None:
            return self.dataset.find("items", answer["items"])
        return np.zeros(0, np.int64) if "unknown" in answer else self.hidden.of(self.dataset.find("users", [user]))

    def _listed(self, queries: Listed) -> Sequence[Any]:
        if not isinstance(queries, Path | pa.Table):
            return queries
        table = self.table(queries, ("user",))
        if table is None or (isinstance(queries, Path) and self._starts_with_user(queries, table)):
            return self._users_of_lines(self.names(queries))
        if (users := self.cells(table, ("user",))[0]) is not None:
            return users
        if "items" in table.column_names and (pa.types.is_nested(table["items"].type) or not len(table)):
            return [items or [] for items in table["items"].to_pylist()]
        raise UserError(f"A table of queries needs a column 'user', or 'items' of lists, and has {table.column_names}.")

    def _users_of_lines(self, lines: list[str]) -> list[str]:
        """Return each line's user. That is the whole line, unless only its first cell is a user, without any quotes."""
        settings = self.columns(("user",)).settings
        unknown = np.flatnonzero(self.look_up("users", lines)[1]).tolist()
        cells = [of_line(lines[i][:MAX_NAME], settings).split(lines[i][:MAX_NAME])[0] for i in unknown]
        found = zip(unknown, cells, self.look_up("users", cells)[1], strict=True)
        users = {i: cell for i, cell, is_unknown in found if not is_unknown}
        return [users.get(i, line) for i, line in enumerate(lines)]

    def _starts_with_user(self, path: Path, table: pa.Table) -> bool:
        """Tell whether a list of users begins with one whose name looks like a title."""
        if Location.parse(path).ending in FORMATS or table.num_columns > 1 or self.reading.get("header"):
            return False
        return not self.look_up("users", table.column_names)[1][0]

    def _known_users(self, queries: list[Any]) -> Iterator[Posed]:
        names = self.names(queries)
        asked, (users, unknown) = [{"user": name} for name in names], self.look_up("users", names)
        mark_unknown(asked, np.arange(len(names)), names, unknown)
        return self._posed(asked, users, self.known, self.hidden)

    def _new_users(self, queries: list[Any]) -> Iterator[Posed]:
        lists = list(map(self.names, queries))
        if self.settings.model.user != "bag":
            raise UserError(f"{self.path} knows users only by name. For new users, train with model.user=bag.")
        distinct = [list(dict.fromkeys(items)) for items in lists]
        names, users = [item for items in distinct for item in items], np.arange(len(lists))
        asked, owners = [{"user": None, "items": items} for items in lists], users.repeat(list(map(len, distinct)))
        ids, unknown = self.look_up("items", names)
        mark_unknown(asked, owners, names, unknown)
        sizes = np.bincount(owners[~unknown], minlength=len(lists))
        times = np.flatnonzero(~unknown) if self.dataset.ordered else None
        known = History.of_lists(sizes, ids[~unknown], self.known.n_items, times=times)
        return self._posed(asked, users, known, known)

    def _posed(self, asked: Sequence[Any], users: np.ndarray, known: History, hidden: History) -> Iterator[Posed]:
        """Pose the queries a chunk at a time, since bags are large."""
        for start in range(0, len(users), CHUNK):
            chunk = users[start : start + CHUNK]
            bags = queries_for(chunk, known, self.settings, self.trained["items"])
            untrained = chunk >= self.trained["users"] if bags.offsets is None else bags.lengths == 0
            untrained |= np.array(["unknown" in query for query in asked[start : start + CHUNK]])
            cases = partial(_baskets, known, chunk)
            yield Posed(asked[start : start + CHUNK], bags, 0 * chunk, untrained, hiding(hidden, chunk), cases)


def _baskets(history: History, users: np.ndarray, rows: np.ndarray) -> Baskets:
    return Baskets.of(history, users[rows])


def _is_item_list(query: Any) -> bool:
    return isinstance(query, Iterable) and not isinstance(query, str | dict)
