"""Chooses which of a table's columns holds each role that a task needs."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import digits
from typing import Any

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError, suggest
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.roles import find_title, has_role, is_index, is_numbered
from dist_swsp.data.reading.values import FLAGS, as_number

PROSE = "text", "document"
NUMBER_OR_DATE = r"[\d\s:.,+\-/TZe]*"
UNIX_TIME_OR_DATE = r"\d{9,}([.,]\d*)?|\d+[-/.]\d+[-/.]\d+.*"


@dataclass(frozen=True)
class Columns:
    """Describes the roles that are wanted from a table: its names, and the extras that the settings need."""

    names: tuple[str, ...]
    extras: tuple[str, ...]
    settings: DataSettings
    advice: str = ""  # if they cannot be found, and data.columns is about another file
    optional: tuple[str, ...] = ()  # roles whose cells may be empty
    trained: Mapping[str, str] = field(default_factory=dict)  # the title that training read for each role
    lists: tuple[str, ...] = ()  # optional columns that hold lists of names
    others: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # the roles of tasks that this file may be for
    inherited: bool = False  # whether data.columns is that of the training data, and so may not fit this file
    training: bool = False  # whether the rows will be learned as facts, and are not only asked about
    only_relation: str = ""  # the relation of a table that has no column for it, if such a table is allowed
    if_present: tuple[str, ...] = ()  # of the roles `time` and `weight`, those that are read if a table has them

    @classmethod
    def of_questions(
        cls,
        dataset: Dataset,
        roles: Sequence[str],
        names: tuple[str, ...],
        settings: DataSettings,
        reading: Mapping[str, Any],
    ) -> Columns:
        """Return the columns that a model is asked with: those of its training, unless `reading` chooses others."""
        given = dataset.settings.columns or []
        only_relation = dataset.names("relations", [0])[0] if dataset.counts.get("relations") == 1 else ""
        is_edge_list = "relation" in roles and len(given) == 2
        chosen = dict(zip(("head", "tail") if is_edge_list else roles, given, strict=False))
        titles = chosen | dict(zip(roles, dataset.facts.titles or [], strict=False))
        # A number is no title: pandas numbers columns that have none, and a first row of ids would pass for a header.
        trained = {role: title for role, title in titles.items() if isinstance(title, str) and title.strip(digits)}
        columns = [chosen[role] for role in names] if set(names) <= set(chosen) else given if is_edge_list else None
        settings = settings.model_copy(update={"columns": columns, **reading})
        advice = (
            f"Leave only the {' and the '.join(names)} in the table, or say where to look in data.columns=[…]: "
            "by title or, if there is no header, by position from 1."
        )
        inherited = not reading.get("columns")
        return cls(names, (), settings, advice, trained=trained, inherited=inherited, only_relation=only_relation)

    def without_relation(self) -> Columns:
        """Return the columns of an edge list."""
        return replace(self, names=tuple(role for role in self.names if role != "relation"))

    @property
    def roles(self) -> tuple[str, ...]:
        """Return the roles of the names, and then the extra ones."""
        return self.names + self.extras

    @property
    def is_prose(self) -> bool:
        """Tell whether the first role holds texts, and not names."""
        return self.names[0] in PROSE

    def __str__(self) -> str:
        return " and ".join(filter(None, [", ".join(self.names[:-1]), self.names[-1]]))

    def titled(self, cells: Sequence[str]) -> list[int] | None:
        """Return the columns of the names, if the titles tell each of them apart from all others."""
        found = [place for role in self.names if (place := self.place(cells, role)) is not None]
        return found if len(set(found)) == len(self.names) else None

    def place(self, cells: Sequence[str], role: str) -> int | None:
        """Return the column with the title that training read for a role, or else with a usual title for it."""
        roles = [role, "text"] if self.names == ("document",) else [role]  # documents on their own are texts
        cells = [cell.strip() for cell in cells]
        free = ["" if cell in self.trained.values() else cell for cell in cells]
        for candidate in roles:
            if candidate in self.trained and cells.count(self.trained[candidate]) == 1:
                return cells.index(self.trained[candidate])
            if (place := find_title(free, candidate)) is not None:
                return place
        return None

    def place_in_queries(self, titles: Sequence[str], role: str) -> int | None:
        """Return a role's column in a table of queries, which need not have one for every role."""
        if self.inherited or not self.settings.columns:
            return self.place(titles, role)
        is_edge_list = self.only_relation and len(self.settings.columns) == 2
        names = self.without_relation().names if is_edge_list else self.names
        chosen = dict(zip(names, self.settings.columns, strict=False))
        return column_numbers(titles).get(chosen[role]) if role in chosen else None

    def is_header(self, first: list[str], below: Sequence[list[str]] = ()) -> bool:
        """Tell whether the first row of delimited text holds titles, given some of the rows below it."""
        settings = self.settings
        if settings.header is not None:
            return settings.header
        chosen = [*(settings.columns or []), *(settings.extra_columns[role][1] for role in self.extras)]
        if str in map(type, chosen) or {settings.rating_column, settings.time_column, settings.truth_column} & {*first}:
            return True
        if _is_from_pandas(first, below) or (self.only_relation and _heads_weights(first, below)):
            return True
        columns = self.titled(first) or (self.only_relation and self.without_relation().titled(first))
        if not columns:  # words above nothing but ids are the titles of an edge list
            are_ids = len(below) > 2 and all(cell.isdigit() for row in below for cell in row)
            return bool(self.only_relation) and len(first) == 2 and are_ids and not any(map(str.isdigit, first))
        # A relation or an item that later rows use is data, whatever it is called.
        place = 1 if self.only_relation and columns == [0, 2] and len(first) == 3 else columns[:2][-1]
        return all(row[place : place + 1] != [first[place]] for row in below)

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

    def find(self, path: Location, cells: Sequence[str], in_order: list[int], has_header: bool) -> list[int]:
        """Return each role's position: as the settings say, as the titles in `cells` say, or else by order.

        `in_order` lists the columns that may be chosen by their order alone.
        """
        self.require_task(path, cells if has_header else [])
        types = [_position(path, cells, column, "data.type_columns") for column in self.settings.type_columns or []]
        weights = column_numbers(cells).get(self.settings.weight_column or 0) if "weight" in self.extras else None
        in_order = [place for place in in_order if place not in (*types, weights)]
        positions = (self.inherited and self._as_in_training(path, cells, has_header)) or (
            self._chosen(path, cells) if self.settings.columns else self._guessed(path, cells, in_order, has_header)
        )
        for role in self.extras:
            setting, chosen = self.settings.extra_columns[role]
            if chosen is not None:
                place: int | None = _position(path, cells, chosen, setting)
            elif has_header or self.settings.columns:
                place = find_title(cells, role) if has_header else None
            else:
                place = dict(zip(("rating", "time"), in_order[2:], strict=False)).get(role)  # as in MovieLens
            if place is None or place in positions:
                raise UserError(f"{path} has no {role} column that can be told from the others. Set {setting}.")
            positions.append(place)
        return positions

    def present(self, cells: Sequence[str], has_header: bool) -> dict[str, int]:
        """Return the columns of those roles in `if_present` that a table has."""
        found = {"time": find_title(cells, "time"), "weight": find_title(cells, "amount")} if has_header else {}
        if not has_header and len(cells) == 4 and re.fullmatch(UNIX_TIME_OR_DATE, cells[3]):  # as in MovieLens
            found["time"] = 3
        return {role: place for role in self.if_present if (place := found.get(role)) is not None}

    def _as_in_training(self, path: Location, cells: Sequence[str], has_header: bool) -> list[int] | None:
        """Return the columns of a table of questions, unless that is left to data.columns or to their order."""
        titled, chosen = self.titled(cells) if has_header else None, self.settings.columns or []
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
        if self.is_prose and cells[titled[0]] != self.trained.get(role):
            rivals = [i for i, cell in enumerate(cells) if self.place([cell], role) == 0 and i not in titled[1:]]
            # Training that kept no titles made the same guess, if this table has its second column too.
            whole = not self.trained and any(find_title(cells, other) is not None for other in ("label", "document"))
            if len(rivals) > 1 and not whole:
                raise self._doubt(path, cells, titled)
        return titled

    def _doubt(self, path: Location, cells: Sequence[str], likely: Sequence[int]) -> UserError:
        titles = [self.trained[role] for role in self.names if role in self.trained]
        read = ", ".join(map(repr, titles)) or (self.settings.columns and f"data.columns={self.settings.columns}")
        example = json.dumps([cells[i][:40] for i in likely[: len(self.names)]], ensure_ascii=False)
        return UserError(
            f"{path} has the columns {_shown(cells)}, and it is not clear where to "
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

    def _guessed(self, path: Location, cells: Sequence[str], in_order: list[int], has_header: bool) -> list[int]:
        for cell in cells if has_header and not self.advice else []:
            if find_title([cell], "split") is not None:
                raise UserError(
                    f"{path} has a column {cell!r}, but one file is always split anew. Save each split as its own "
                    "file, or set data.columns to ignore that column."
                )
        if has_header and (positions := self.titled(cells)):
            return positions
        first, extra = in_order[: len(self.names)], in_order[len(self.names) :]
        numeric = all(re.fullmatch(NUMBER_OR_DATE, cells[i]) or cells[i].lower() in ("true", "false") for i in extra)
        rated = len(self.names) == 2 and len(extra) <= 2 and numeric
        unclear = self.is_prose and len(cells) > 1  # texts and labels come in either order
        user, item = find_title(cells, "user"), find_title(cells, "item")
        if len(first) == len(self.names) and not unclear and (not extra or (rated and not has_header)):
            swapped = has_header and len(first) == 2 and (user == first[1] or item == first[0])
            return first[::-1] if swapped else first
        advice = self.advice or self._how_to_choose(cells, in_order, has_header)
        raise UserError(f"{path} has {len(cells)} columns ({_shown(cells)}). {advice}")

    def _how_to_choose(self, cells: Sequence[str], in_order: list[int], has_header: bool) -> str:
        """Advise on a table of training data whose columns are unclear."""
        numbers = [place + 1 for place in in_order] if len(in_order) >= len(self.names) else [1, 2, 3]
        is_counted = len(numbers) > len(self.names) and cells[0] == "0" and not cells[1].isdigit()  # row numbers
        example = f"data.columns=[{','.join(map(str, numbers[is_counted:][: len(self.names)]))}]"
        choose = f"which are the {self}, by name or by position, as in {example}"
        if self.is_prose:
            order = "Texts and labels come in either order, and the text must be named first."
            return f"Say {choose}. {order}{' If that row holds titles, add data.header=true.' * (not has_header)}"
        if len(self.names) < 3:
            lists = " If each line has a user and all of their items, set data.adjacency=true."
            return f"Say {choose}.{lists * (self.names[0] == 'user' and not has_header)}"
        if len(in_order) == 4 and not is_counted and cells[in_order[3]].lower() in FLAGS:
            return (
                f"If the fourth column marks rows as true or false, set data.truth_column={numbers[3]} to leave the "
                f"false ones out. If it does not, say {choose} data.truth_column=0."
                + " If these are users and items, add --task rec."
                * bool(re.fullmatch(NUMBER_OR_DATE, cells[2]))
            )
        if find_title(cells, "user") is not None or all(re.fullmatch(NUMBER_OR_DATE, cell) for cell in cells[2:]):
            return (
                f"If these are users and items, add --task rec. Only if it is a graph, say {choose}, "
                f"or only the head and tail if it has one relation, as in data.columns=[{numbers[0]},{numbers[1]}]."
            )
        return f"Say {choose}."


def _is_from_pandas(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a first row has pandas' title for row numbers, or counts columns that hold more than ids."""
    has_ids = [any(cell.isdigit() for row in below for cell in row[i : i + 1]) for i in range(len(first))]
    if below and is_index(first[0]) and all(row[0].isdigit() for row in below):
        return True
    return (
        bool(below) and is_numbered(first) and any(cell and not ids for cell, ids in zip(first, has_ids, strict=True))
    )


def _heads_weights(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a first row of three cells ends with a title for weights, and has only numbers below that."""
    are_numbers = bool(below) and all(as_number(row[-1]) is not None for row in below)
    return len(first) == 3 and are_numbers and has_role(first[2], "weight")


def column_numbers(cells: Sequence[str]) -> dict[str | int, int]:
    """Return the position for each way to name a column in a setting: by its title, or by its number from 1."""
    return {label: i for i, cell in enumerate(cells) for label in (cell, i + 1)}


def _position(path: Location, cells: Sequence[str], column: str | int, setting: str) -> int:
    if (place := column_numbers(cells).get(column)) is None:
        raise UserError(f"{path} has no column {column!r} ({setting}).{suggest(str(column), cells)}")
    return place


def _shown(cells: Sequence[str]) -> str:
    return ", ".join(repr(cell[:40]) for cell in cells[:8])
