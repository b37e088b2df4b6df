"""Decides how each column of a table of features is read, by its values and its title."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.core.errors import UserError
from dist_swsp.data.features import kinds
from dist_swsp.data.features.kinds import Column, Kind
from dist_swsp.data.features.sheet import Sheet, shown
from dist_swsp.data.reading.values import FLAGS

SAMPLE = 5000  # cells of a column that decide its kind
KNOTS = 9  # quantiles of a column of numbers that get a token
AXES = 64  # a wider vector is projected on so many principal axes
WIDE = 16  # so many columns of fractions are one vector
CODE = r"(?i:.*(\b|_)(id|code|zip|postcode|zipcode))|.*[a-z]I[dD]"  # titles of numbers that only name something
DATE = r"^(\d{4}[-/]\d\d[-/]\d\d.*|(\d\d?|[A-Za-z]{3,9})[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+\d{4}([ T].*)?)$"


def columns_of(sheet: Sheet, titles: list[str], chosen: Mapping[str, Kind]) -> list[Column]:
    """Return how to read some of a sheet's columns. `chosen` has the kinds that the user has set."""
    order = pc.sort_indices(sheet.names).to_numpy()
    sample = order[np.linspace(0, len(order) - 1, min(len(order), SAMPLE)).astype(int)]
    samples = {title: sheet.columns[title].take(sample).drop_null() for title in titles}
    found = {title: chosen.get(title) or _kind(title, cells) for title, cells in samples.items()}
    numbers = [title for title in titles if found[title] == "number" and title not in chosen]
    fractions = [title for title in numbers if np.nansum(kinds.numbers(samples[title]) % 1)]
    groups: list[tuple[list[str], Kind]] = [
        ([title for title in titles if found[title] == "flags"], "flags"),
        (fractions * (len(fractions) >= WIDE), "vector"),
    ]
    grouped = {title for some, _ in groups for title in some}
    groups += [([title], found[title]) for title in titles if title not in grouped]
    columns = [_fitted(sheet, some, kind, samples[some[0]]) for some, kind in groups if some]
    return sorted(columns, key=lambda column: titles.index(column.titles[0]))


def _kind(title: str, cells: pa.Array) -> Kind:
    if not len(cells):
        return "ignored"
    if _are_vectors(cells):
        return "vector"
    if pa.types.is_nested(cells.type):
        return "tags"
    if set(pc.utf8_lower(cells.unique()).to_pylist()) <= FLAGS - {"f", "t", "-", "+"}:
        return "flags"
    if np.isfinite(kinds.numbers(cells)).mean() >= 0.9:
        return "category" if re.fullmatch(CODE, title) or _share(cells, r"^0\d") else "number"
    if _share(cells, DATE) >= 0.9:
        return "date"
    if _share(cells, r"^(https?://|www\.)\S") >= 0.9:
        return "ignored"
    if _separator(cells):
        return "tags"
    values, words = cells.unique(), pc.utf8_split_whitespace(cells).flatten()
    has_few_values = 2 * len(values) <= len(cells) and len(words) <= 4 * len(cells)
    return "category" if has_few_values or len(words) == len(cells) else "text"


def _are_vectors(cells: pa.Array) -> bool:
    """Tell whether the cells are lists of numbers, mostly of one length, with fractions among them."""
    with suppress(pa.ArrowInvalid):
        lists = kinds.number_lists(cells)
        lengths = pc.list_value_length(lists).to_numpy()
        is_list = pa.types.is_nested(cells.type) or np.median(lengths) > 2 or _share(cells, r"^\[") == 1
        return bool(is_list and np.nansum(lists.flatten().to_numpy(zero_copy_only=False) % 1))
    return False


def _separator(cells: pa.Array) -> str:
    """Return the mark between the tags in a cell, or nothing if the cells do not look like lists of tags."""
    if _share(cells, r"^[\[{].*[\]}]$") >= 0.9:
        return ","
    if _share(cells, r"^\d+( \d+)*$") == 1:
        return " "
    for mark in "|;,>":
        if pc.match_substring(cells, mark).true_count >= max(len(cells) / 20, 1):
            tags = pc.utf8_trim_whitespace(kinds.parts(cells, mark).flatten())
            are_short = len(pc.utf8_split_whitespace(tags).flatten()) <= 3 * len(tags)
            if are_short and (mark == "|" or 2 * len(tags.unique()) <= len(tags)):
                return mark
    return ""


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.match_substring_regex(cells, pattern).true_count / max(len(cells), 1)


def _fitted(sheet: Sheet, titles: list[str], kind: Kind, sample: pa.Array) -> Column:
    """Measure what a kind of column needs: its separator, its quantiles or its principal axes."""
    column, cells = Column(titles=titles, kind=kind), sheet.columns[titles[0]]
    if kind == "tags":
        text = kinds.texts(sample)
        column.separator = _separator(text) or next((mark for mark in "|;," if _share(text, f"[{mark}]")), " ")
    elif kind in ("number", "date"):
        values = kinds.dates(cells) if kind == "date" else kinds.numbers(cells)
        if not len(values := values[np.isfinite(values)]):
            raise UserError(f"{sheet.path}: {shown(titles[0])} has no {kind}.")
        column.knots = np.unique(np.quantile(values, np.linspace(0, 1, KNOTS), method="nearest")).tolist()
    elif kind == "vector":
        if not len(found := kinds.vectors(sheet, titles)[1]):
            raise UserError(f"{sheet.path}: {shown(titles[0])} has no {kind}.")
        mean, width = found.mean(0, dtype=np.float64), found.shape[1]
        axes = np.eye(width) if width <= AXES else np.linalg.eigh(np.cov(found.T))[1].T[: -AXES - 1 : -1]
        column.mean, column.axes = mean.round(6).tolist(), axes.round(5).tolist()
    return column
