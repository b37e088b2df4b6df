"""Tells what the values of a column look like: numbers, or marks for true and false."""

import re

import pyarrow as pa
import pyarrow.compute as pc

TRUE = frozenset({"1", "1.0", "1,0", "+1", "+", "true", "t", "yes", "y", "positive", "pos", "like"})
FALSE = frozenset(
    {"0", "0.0", "0,0", "-1", "-1.0", "-1,0", "\u22121", "-", "false", "f", "no", "n", "negative", "neg", "dislike"}
)
FLAGS = TRUE | FALSE


def as_number(cell: str) -> float | None:
    """Return the number in a cell, which may have a decimal comma, or None if it holds something else."""
    is_number = re.fullmatch(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?", cell)
    return float(cell.replace(",", ".")) if is_number else None


def lowered(column: pa.Array) -> pa.Array:
    """Return cells of any type as trimmed lower-case text, with one spelling of 1, 0 and -1. A list is empty."""
    if pa.types.is_nested(column.type) or "binary" in str(getattr(column.type, "storage_type", column.type)):
        return pa.repeat("", len(column))
    coded = column.cast(pa.string()).fill_null("").dictionary_encode()
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(coded.dictionary, "NFKC")))
    return pc.replace_substring_regex(text, r"^\+?(-?[01])([.,]0*)?(e[+-]?0+)?$", r"\1").take(coded.indices)


def distinct(column: pa.Array) -> set[str]:
    """Return the different values of a column as `lowered` writes them, but for the empty one."""
    return set(lowered(column if pa.types.is_nested(column.type) else column.unique()).to_pylist()) - {""}


def among(cells: pa.Array, values: frozenset[str]) -> pa.Array:
    """Return a mask of the cells that are one of the values."""
    return pc.is_in(cells, pa.array(sorted(values)))
