"""Which of a table's columns hold what a task needs."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError, suggest
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.reading.location import Location

# What a header may call each column, the likeliest first.
TITLES = {
    "head": "head subject source src from lhs entity1 node1 subj h s",
    "relation": "relation predicate relationship rel property interaction edge type label r p",
    "tail": "tail object target dst destination to rhs entity2 node2 obj t o",
    "user": "user customer client member reviewer visitor account reader listener player buyer session u",
    "item": "item movie product book song track article asin isbn sku game video film business artist title i",
    "text": "text sentence content review body message comment question query tweet description title "
    "features vector embedding",
    "label": "label labels class category tag tags target topic sentiment intent",
    "document": "document doc passage answer article",
    "entity": "entity node id name",
    "type": "type kind entitytype nodetype category class label",
    "rating": "rating stars score overall",
    "time": "timestamp time datetime date unixtime unixreviewtime createdat ts",
}
# What may follow a title, the likeliest first. A user is rather a column of ids than of names, and never of types.
ENDINGS = {
    **dict.fromkeys(["user", "item", "entity"], ("id", "(id|name)?")),
    **dict.fromkeys(["head", "tail"], ("(id|name|label|entity|node)?",)),
}
PROSE = "text", "document"
SPLIT_TITLE = "(split|fold|subset)(id|name|type|label)?"
NUMBER_OR_DATE = r"[\d\s:.,+\-/TZe]*"


@dataclass(frozen=True)
class Columns:
    """A task's columns of names, and the extra ones that its settings need."""

    names: tuple[str, ...]
    extras: tuple[str, ...]
    settings: DataSettings
    advice: str = ""  # if they cannot be found, and data.columns is about another file
    optional: tuple[str, ...] = ()  # roles whose cells may be empty
    trained: Mapping[str, str] = field(default_factory=dict)  # the title that training read for each role
    lists: tuple[str, ...] = ()  # optional columns that hold lists of names
    others: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # the roles of tasks that this file may be for
    inherited: bool = False  # whether data.columns is that of the training data, and so may not fit this file

    @classmethod
    def of_questions(
        cls,
        dataset: Dataset,
        roles: Sequence[str],
        names: tuple[str, ...],
        settings: DataSettings,
        reading: Mapping[str, Any],
    ) -> "Columns":
        """Return the columns that a model is asked with: those of its training, unless `reading` chooses others."""
        chosen = dict(zip(roles, dataset.settings.columns or [], strict=False))
        titles = chosen | dict(zip(roles, dataset.facts.titles or [], strict=False))
        # A number is no title: pandas numbers columns that have none, and a first row of ids would pass for a header.
        trained = {role: title for role, title in titles.items() if isinstance(title, str) and not title.isdigit()}
        columns = [chosen[role] for role in names] if set(names) <= set(chosen) else None
        settings = settings.model_copy(update={"columns": columns, **reading})
        advice = (
            f"Leave only the {' and the '.join(names)} in the table, or say where to look in data.columns=[…]: "
            "by title or, if there is no header, by position from 1."
        )
        return cls(names, (), settings, advice, trained=trained, inherited=not reading.get("columns"))

    @property
    def roles(self) -> tuple[str, ...]:
        return self.names + self.extras

    def __str__(self) -> str:
        return " and ".join(filter(None, [", ".join(self.names[:-1]), self.names[-1]]))

    def titled(self, cells: Sequence[str]) -> list[int] | None:
        """The columns of names, if the titles tell each of them apart from all others."""
        found = [place for role in self.names if (place := self.place(cells, role)) is not None]
        return found if len(set(found)) == len(self.names) else None

    def place(self, cells: Sequence[str], role: str) -> int | None:
        """Return the column with the title that training read for a role, or else with a usual title for it."""
        roles = [role, "text"] if self.names == ("document",) else [role]  # documents on their own are texts
        cells = [cell.strip() for cell in cells]
        free = ["" if cell in self.trained.values() else cell for cell in cells]
        for one in roles:
            if one in self.trained and cells.count(self.trained[one]) == 1:
                return cells.index(self.trained[one])
            if (place := _titled(free, one)) is not None:
                return place
        return None

    def require_task(self, path: Location, titles: Sequence[str]) -> None:
        """Refuse to read a graph from under the titles of another task, unless a column lies between those."""
        if self.settings.columns or self.titled(titles):
            return
        for task, names in self.others.items():
            found = Columns(names, (), self.settings).titled(titles)
            if found and sorted(found) != [0, 2]:
                raise UserError(
                    f"{path} has the columns of {names[0]}s and {names[1]}s, so add --task {task}. "
                    "If it is a graph, name its head, relation and tail in data.columns."
                )

    def find(self, path: Location, cells: Sequence[str], filled: list[int], named: bool) -> list[int]:
        """Each role's position: as set, as the first row's `cells` say if it is `named`, or else by their order."""
        self.require_task(path, cells if named else [])
        types = [_position(path, cells, column, "data.type_columns") for column in self.settings.type_columns or []]
        filled = [place for place in filled if place not in types]
        positions = (self.inherited and self._as_in_training(path, cells, named)) or (
            self._chosen(path, cells) if self.settings.columns else self._guessed(path, cells, filled, named)
        )
        for role in self.extras:
            setting, chosen = self.settings.extra_columns[role]
            if chosen is not None:
                place: int | None = _position(path, cells, chosen, setting)
            elif named or self.settings.columns:
                place = _titled(cells, role) if named else None
            else:
                place = dict(zip(("rating", "time"), filled[2:], strict=False)).get(role)  # as in MovieLens
            if place is None or place in positions:
                raise UserError(f"{path} has no {role} column that can be told from the others. Set {setting}.")
            positions.append(place)
        return positions

    def _as_in_training(self, path: Location, cells: Sequence[str], named: bool) -> list[int] | None:
        """Return the columns of a table of questions, unless that is left to data.columns or to their order."""
        titled, chosen = self.titled(cells) if named else None, self.settings.columns or []
        by_position = [column - 1 for column in chosen if isinstance(column, int)]
        if not titled:
            if len(self.names) == 1 and by_position:
                if len(cells) == 1:
                    return [0]
                if self.trained:  # the table is not laid out as that of training
                    raise self._doubt(path, cells, range(len(cells)))
            return None
        if by_position and not self.trained:  # positions hold unless the titles speak against them
            pairs = zip(self.names, by_position, strict=False)
            if all(i < len(cells) and self.place([cells[i]], role) == 0 for role, i in pairs):
                return None
            if max(by_position) < len(cells):
                raise self._doubt(path, cells, titled)
        role = self.names[0]
        if role in PROSE and cells[titled[0]] != self.trained.get(role):
            rivals = [i for i, cell in enumerate(cells) if self.place([cell], role) == 0 and i not in titled[1:]]
            # Training that kept no titles made the same guess, if this table has its second column too.
            whole = not self.trained and any(_titled(cells, other) is not None for other in ("label", "document"))
            if len(rivals) > 1 and not whole:
                raise self._doubt(path, cells, titled)
        return titled

    def _doubt(self, path: Location, cells: Sequence[str], likely: Sequence[int]) -> UserError:
        titles = [self.trained[role] for role in self.names if role in self.trained]
        read = ", ".join(map(repr, titles)) or (self.settings.columns and f"data.columns={self.settings.columns}")
        example = json.dumps([cells[i][:40] for i in likely[: len(self.names)]], ensure_ascii=False)
        return UserError(
            f"{path} has the columns {', '.join(repr(cell[:40]) for cell in cells[:8])}, and it is not clear where to "
            f"find the {self}{f': training read {read}' * bool(read)}. {self.advice} "
            f"An example is {shlex.quote(f'data.columns={example}')}."
        )

    def _chosen(self, path: Location, cells: Sequence[str]) -> list[int]:
        chosen = self.settings.columns or []
        positions = [_position(path, cells, column, "data.columns") for column in chosen]
        if not len(chosen) == len(set(positions)) == len(self.names):
            count = ("one", "two", "three")[len(self.names) - 1]
            raise UserError(f"data.columns={chosen} must name {count} different columns: the {self}.")
        return positions

    def _guessed(self, path: Location, cells: Sequence[str], filled: list[int], named: bool) -> list[int]:
        for cell in cells if named and not self.advice else []:
            if re.fullmatch(SPLIT_TITLE, _plain(cell)):
                raise UserError(
                    f"{path} has a column {cell!r}, but one file is always split anew. Save each split as its own "
                    "file, or set data.columns to ignore that column."
                )
        if named and (positions := self.titled(cells)):
            return positions
        first, extra = filled[: len(self.names)], filled[len(self.names) :]
        rated = len(self.names) == 2 and len(extra) <= 2 and all(re.fullmatch(NUMBER_OR_DATE, cells[i]) for i in extra)
        prose = self.names[0] in PROSE  # its order is anyone's guess
        if len(first) == len(self.names) and not (prose and len(cells) > 1) and (not extra or (rated and not named)):
            swapped = (
                named and len(first) == 2 and (_titled(cells, "user") == first[1] or _titled(cells, "item") == first[0])
            )
            return first[::-1] if swapped else first
        ratings = _titled(cells, "user") is not None or all(re.fullmatch(NUMBER_OR_DATE, cell) for cell in cells[2:])
        shown = ", ".join(repr(cell[:40]) for cell in cells[:8])
        example = f"by name or by position, as in data.columns=[{','.join('123'[: len(self.names)])}]"
        advice = self.advice or (
            f"If these are users and items, add --task rec. Only if it is a graph, say which are the {self}, {example}."
            if ratings and len(self.names) == 3
            else f"Say which are the {self}, {example}."
        )
        raise UserError(f"{path} has {len(cells)} columns ({shown}). {advice}")


def _position(path: Location, cells: Sequence[str], column: str | int, setting: str) -> int:
    positions = {label: i for i, cell in enumerate(cells) for label in (cell, i + 1)}
    if column not in positions:
        raise UserError(f"{path} has no column {column!r} ({setting}).{suggest(str(column), cells)}")
    return positions[column]


def _titled(cells: Sequence[str], role: str) -> int | None:
    endings = ENDINGS.get(role, ["(id|name|type|label|entity|node)?"])
    for pattern in (
        title + ending
        for ending in endings
        for title in TITLES.get(role, role).split()
        if len(title) > 1 or ending == "id"
    ):
        if places := [i for i, cell in enumerate(cells) if re.fullmatch(pattern, _plain(cell))]:
            return places[0] if len(places) == 1 else None
    letters = [
        i for i, cell in enumerate(cells) if len(_plain(cell)) == 1 and _plain(cell) in TITLES.get(role, role).split()
    ]
    return letters[0] if len(letters) == 1 else None


def _plain(title: str) -> str:
    """`Head_ID` gives `headid`, and so does RecBole's `head_id:token`."""
    return re.sub(r":(token|float)$|[\W_]", "", title.lower())
