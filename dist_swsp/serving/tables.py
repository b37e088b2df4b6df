"""Lays out answers, scores and neighbours as tables, for CSV, Parquet and data frames."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
lazy from pyarrow import csv

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import new_file
from dist_swsp.tasks.questions import Questions

ROWS = 2**16  # that are written at a time
FORMULA = r"^([=+\-@\t\r])"  # a spreadsheet runs a cell that starts so
TYPES = {"items": pa.list_(pa.string())}  # all other columns hold text
TYPES |= dict.fromkeys(["query", "rank", "line"], pa.int64())
TYPES |= dict.fromkeys(["score", "probability"], pa.float32())
TYPES |= dict.fromkeys(["untrained", "popular"], pa.bool_())


class Rows(NamedTuple):
    """A table whose rows are made as they are read. A row may lack some columns, and may have other keys too."""

    columns: list[str]
    rows: Iterable[Mapping[str, Any]]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema((name, TYPES.get(name, pa.string())) for name in self.columns)

    def blocks(self) -> Iterator[pa.Table]:
        return (pa.Table.from_pylist(list(some), self.schema) for some in batched(self.rows, ROWS, strict=False))

    def frame(self) -> Any:
        """Return all rows as a pandas data frame."""
        try:
            return pa.concat_tables([self.schema.empty_table(), *self.blocks()]).to_pandas()
        except ModuleNotFoundError:
            raise UserError("A data frame needs pandas: pip install pandas") from None

    def write(self, out: Path) -> None:
        """Write a new CSV or Parquet file, as the ending of `out` says."""
        if out.suffix not in (".csv", ".parquet"):
            raise UserError(f"--out must end in .csv or .parquet, and is {out}.")
        if out.exists():
            raise UserError(f"{out} already exists, and is never overwritten. Choose another --out.")
        writer, convert = (csv.CSVWriter, _as_cells) if out.suffix == ".csv" else (pq.ParquetWriter, pa.table)
        with new_file(out) as path, writer(path, convert(self.schema.empty_table()).schema) as file:
            for block in self.blocks():
                file.write_table(convert(block))


def of_answers(
    questions: Questions, answers: Iterable[Any], documents: bool = False, explain: bool = False, popular: bool = False
) -> Rows:
    """Give each result a row, beside its query. A query without results gets one row too."""
    asked = set().union(*questions.forms)
    parts = [part for part in (*questions.roles, *sorted(asked - set(questions.roles))) if part in asked]
    about = ["name", *["label"] * bool(questions.labels), *["line"] * documents, "score", "probability"]
    columns = ["query", *parts, "rank", *about, *["evidence"] * explain, "untrained", *["popular"] * popular]

    def rows() -> Iterator[Mapping[str, Any]]:
        for number, answer in enumerate(answers, 1):
            query = {part: answer.get(part) for part in (*parts, "untrained")}
            query |= {"query": number, "popular": "popular" in answer}
            for rank, result in enumerate(answer["results"], 1):
                reasons = " ".join(reason["text"] for reason in result.get("evidence", ()))
                yield query | result | {"rank": rank, "evidence": reasons}
            yield from [query] * (not answer["results"])

    return Rows(columns, rows())


def of_scores(questions: Questions, records: Iterable[Mapping[str, Any]]) -> Rows:
    """Give each scored record a row."""
    return Rows([*questions.roles, "score", "probability", "untrained"], records)


def of_neighbours(questions: Questions, found: Iterable[Mapping[str, Any]]) -> Rows:
    """Give each neighbour a row, beside the name that it is `near`."""
    rows = (
        result | {"near": one["name"], "rank": rank} for one in found for rank, result in enumerate(one["results"], 1)
    )
    return Rows(["near", "rank", "name", *["label"] * bool(questions.labels), "score"], rows)


def _as_cells(table: pa.Table) -> pa.Table:
    """Join lists, and put an apostrophe before any text that a spreadsheet would take for a formula."""
    joined = (pc.binary_join(cells, "; ") if pa.types.is_list(cells.type) else cells for cells in table.columns)
    safe = [pc.replace_substring_regex(c, FORMULA, r"'\1") if pa.types.is_string(c.type) else c for c in joined]
    return pa.table(safe, table.column_names)
