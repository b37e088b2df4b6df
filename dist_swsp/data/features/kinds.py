"""Cuts each kind of column into tokens."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel
lazy from scipy import sparse

from dist_swsp.core.errors import UserError
from dist_swsp.data.features.sheet import Sheet, shown
from dist_swsp.data.reading.values import TRUE

Kind = Literal["category", "tags", "text", "flags", "number", "date", "vector", "ignored"]

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$"
YEAR_AND_MONTH = r"(?:^|\D)(?P<year>[12]\d{3})(?:[-/](?P<month>\d\d))?(?:\D|$)"
UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}])"  # each of these characters is a word


class Counts(NamedTuple):
    """How much of each of some tokens each row has."""

    matrix: sparse.csr_array
    tokens: list[str]


class Column(BaseModel):
    """Says how a column is read. Flags and a vector may take several columns."""

    titles: list[str]
    kind: Kind
    separator: str = ""  # of tags
    knots: list[float] = []  # of numbers and dates, each of which lies between two
    mean: list[float] = []  # of vectors
    axes: list[list[float]] = []  # that vectors are projected on

    def __str__(self) -> str:
        first, *others = map(shown, self.titles)
        name = f"{first} and {len(others)} more" if others else first
        kinds = {"category": "a category", "number": "a number", "date": "a date"}
        kinds["vector"] = f"a vector of {len(self.mean)} numbers"
        return f"{name} as {kinds.get(self.kind, self.kind)}"

    def counts(self, sheet: Sheet) -> Counts:
        """Count the tokens in each row of a sheet. Words are the same tokens in all columns of text."""
        title, size = self.titles[0], len(sheet.names)
        cells = cells_of(sheet, title)
        match self.kind:
            case "text":
                return _counted(words(cells), "")
            case "tags" | "category":
                return _counted(parts(cells, self.separator), f"{title}=")
            case "flags":
                marks = (pc.utf8_lower(texts(cells_of(sheet, title))) for title in self.titles)
                found = [pc.is_in(some, pa.array(TRUE, some.type)).to_numpy(zero_copy_only=False) for some in marks]
                return Counts(sparse.csr_array(np.stack(found, axis=1), dtype=np.float32), self.titles)
            case "number" | "date":
                values = dates(cells) if self.kind == "date" else numbers(cells)
                shares = np.stack([np.interp(values, self.knots, one) for one in np.eye(len(self.knots))], axis=1)
                shares[np.isnan(values)] = 0
                return Counts(sparse.csr_array(shares), [f"{title}≈{knot:.10g}" for knot in self.knots])
            case "vector":
                rows, found_ND = vectors(sheet, self.titles, len(self.mean))
                projected = np.zeros((size, len(self.axes)), np.float32)
                projected[rows] = (found_ND - np.array(self.mean, "f")) @ np.array(self.axes, "f").T
                return Counts(sparse.csr_array(projected), [f"{title}[{i}]" for i in range(len(self.axes))])
        return Counts(sparse.csr_array((size, 0)), [])


def cells_of(sheet: Sheet, title: str) -> pa.Array:
    """Return a column, whose cells are all missing if the sheet lacks it."""
    return sheet.columns[title] if title in sheet.columns else pa.nulls(len(sheet.names), pa.large_string())


def texts(cells: pa.Array) -> pa.Array:
    """Return cells as text in one Unicode form, with a bar between the members of a list."""
    if pa.types.is_nested(cells.type):
        cells = pc.binary_join(cells.cast(pa.large_list(pa.large_string())), pa.scalar("|", pa.large_string()))
    return pc.utf8_normalize(cells, "NFKC")


def words(cells: pa.Array) -> pa.Array:
    """Return each cell's list of words, in lower case."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts(cells)), UNSPACED, r" \1 ")
    return pc.split_pattern_regex(spaced, r"[^\pL\pN\pM]+")


def parts(cells: pa.Array, separator: str) -> pa.Array:
    """Return each cell's list of values, in lower case. A cell may be a list, or be written as ['a', 'b']."""
    text = pc.replace_substring_regex(pc.utf8_lower(texts(cells)), r"^[\[{](.*)[\]}]$", r"\1")
    return pc.split_pattern(text, "|" if pa.types.is_nested(cells.type) else separator or "\0")


def numbers(cells: pa.Array) -> np.ndarray:
    """Return each cell's number, or NaN. It may have a unit such as $ or %, and commas as in 1,5 or 1,200.50."""
    text = pc.replace_substring_regex(texts(cells), r"[\p{Sc}%]", "")
    text = pc.replace_substring_regex(text, r"^(\d{1,3}) (\d{3}[.,]\d\d?\s*)$", r"\1\2")
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\u2212", "-")
    if pc.any(pc.match_substring_regex(text, r"^[^,]*\d,(\d\d?|\d{4,})$")).as_py():
        text = pc.replace_substring(pc.replace_substring_regex(text, r"\.(\d{3}[.,])", r"\1"), ",", ".")
    text = pc.replace_substring_regex(text, r",(\d{3})", r"\1")
    return _floats(pc.if_else(pc.match_substring_regex(text, NUMBER), text, None))


def dates(cells: pa.Array) -> np.ndarray:
    """Return each cell's year, or NaN. A month that follows its year is added as a fraction."""
    found = pc.extract_regex(texts(cells), YEAR_AND_MONTH)
    years, months = (numbers(pc.struct_field(found, name)) for name in ("year", "month"))
    return years + np.nan_to_num((months - 1) / 12).round(2)


def number_lists(cells: pa.Array) -> pa.Array:
    """Return each cell's list of numbers. Raise ArrowInvalid if a cell holds anything else."""
    if not pa.types.is_nested(cells.type):
        cells = pc.split_pattern_regex(pc.utf8_trim(cells, "[](){} \n"), r"[\s,;|]+")
    return cells.cast(pa.large_list(pa.float32()))


def vectors(sheet: Sheet, titles: list[str], width: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have a vector, and those vectors. They are in one column, or in one for each number."""
    if len(titles) > 1:
        found = np.stack([numbers(cells_of(sheet, title)).astype("f") for title in titles], axis=1)
        return (rows := np.flatnonzero(np.isfinite(found).all(1))), found[rows]
    start = f"{sheet.path}: {shown(titles[0])} should hold vectors"
    try:
        lists = number_lists(cells_of(sheet, titles[0]))
    except pa.ArrowInvalid as error:
        raise UserError(f"{start}. {error}") from None
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.flatnonzero(lengths)
    width = width or int(np.bincount(lengths[rows], minlength=2).argmax()) or 1
    for row in rows[lengths[rows] != width][:1]:
        raise UserError(f"{start} of {width} numbers, but that of {sheet.names[row].as_py()!r} has {lengths[row]}.")
    found = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    for row in rows[~np.isfinite(found).all(1)][:1]:
        raise UserError(f"{start}, but that of {sheet.names[row].as_py()!r} has a number that is not finite.")
    return rows, found


def _floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _counted(lists: pa.Array, prefix: str) -> Counts:
    """Count the members of each list. One that is repeated counts by the logarithm of its number."""
    members = pc.utf8_trim(lists.flatten(), " \t\n'\"")
    filled = pc.not_equal(members, "")
    coded, rows = members.filter(filled).dictionary_encode(), pc.list_parent_indices(lists).filter(filled)
    places = rows.to_numpy(), coded.indices.to_numpy()
    matrix = sparse.csr_array((np.ones(len(rows), "f"), places), (len(lists), len(coded.dictionary)))
    matrix.data = 1 + np.log(matrix.data)
    return Counts(matrix, [prefix + token for token in coded.dictionary.to_pylist()])
