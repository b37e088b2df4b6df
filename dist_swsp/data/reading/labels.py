"""Reads the labels of a table of texts that has lists in its cells, or a column of 0 and 1 for each label."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.lines import refuse
from dist_swsp.data.reading.table import Rows, Table
from dist_swsp.data.reading.values import FLAGS, TRUE, among, distinct, lowered

ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+\b"""
LIST = re.compile(rf"""(?:\[|[({{](?=['"]))\s*(?:(?:{ITEM})[\s,]*)*[\])}}]""")


def split_cells(cells: pa.Array, separator: str | None) -> pa.Array:
    """Return each cell's labels. It holds a list as pandas, NumPy or JSON write one, or labels between separators."""
    if not pc.any(pc.match_substring_regex(cells, r"^\s*[\[({]")).as_py():
        return pc.split_pattern(cells, separator or "\0")
    coded = cells.fill_null("").dictionary_encode()
    lists = [
        list(map(_item, re.findall(ITEM, cell))) if LIST.fullmatch(cell.strip()) else cell.split(separator or "\0")
        for cell in coded.dictionary.to_pylist()
    ]
    return pa.array(lists, pa.list_(pa.string())).take(coded.indices)


def heads_one_hot(titles: Sequence[str], row: Sequence[str], wanted: Columns) -> bool:
    """Tell whether the titles name a text, and the row below them has marks such as 0 and 1 for several labels."""
    marks = sum(cell.strip().lower() in FLAGS for cell in row)
    return marks > 1 and len(titles) == len(row) and wanted.place(titles, "text") is not None


def join_one_hot(table: Table, wanted: Columns) -> Table:
    """Return a table that has a column of 0 and 1 for each label with one column of labels in their place."""
    titles, text = table.first_row, wanted.place(table.first_row, "text")
    if wanted.names != ("text", "label") or wanted.settings.columns or text is None or not table.has_header:
        return table
    if len(titles) < 3 or wanted.titled(titles):
        return table
    blocks = table.read(range(len(titles)))
    start = [rows for rows in [next(blocks, None)] if rows]
    values = {i: distinct(column) for rows in start for i, column in rows.columns.items() if i != text and titles[i]}
    hot = [i for i, found in values.items() if found and found <= FLAGS]
    others = [i for i in range(len(titles)) if i not in hot]
    # Flags such as `is_reply` lie among other facts about a text. Labels stand side by side, and are most of those.
    if len(hot) < max(2, len(values) / 2) or any(hot[0] < i < hot[-1] for i in values if i not in hot):
        return table._replace(read=lambda _: chain(start, blocks))

    def read(_: Sequence[int]) -> Iterator[Rows]:
        for rows in chain(start, blocks):
            marks = [lowered(rows.columns[i]) for i in hot]
            for i, cells in zip(hot, marks, strict=True):
                refuse(pc.invert(among(cells, FLAGS | {""})), rows.where, f"{table.name_of(i)} should be 0 or 1")
            chosen = np.stack([among(cells, TRUE).to_numpy(False) for cells in marks], axis=1)
            names = pa.array([titles[i] for i in hot]).take(chosen.nonzero()[1])
            labels = pa.ListArray.from_arrays(pa.array(np.r_[0, chosen.sum(1).cumsum()], pa.int32()), names)
            yield Rows(dict(enumerate([*(rows.columns[i] for i in others), labels])), rows.where)

    first, last = table.name_of(hot[0]), table.name_of(hot[-1])
    layout = (
        f"{table.name_of(text)} as the text, and {len(hot):,} columns of 0 and 1 as a label each, {first} to {last}"
    )
    return Table([*(titles[i] for i in others), "label"], True, read, dialect=table.dialect, layout=layout)


def _item(written: str) -> str:
    for parse in json.loads, ast.literal_eval:
        try:
            return str(parse(written)).encode(errors="replace").decode()
        except ValueError, SyntaxError:
            continue
    return written.strip("'\"")
