"""Reads named records from text, Parquet and N-Triples files, a block at a time. Names are always strings."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import islice
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import layout, rdf
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.location import Location

MAX_LINE = 100_000  # characters
FIRST_LINES = 200  # decide the layout
BLOCK = 2**22  # bytes


@contextmanager
def explained(path: Location, encoding: str) -> Iterator[None]:
    """Turns the libraries' errors about a file into messages."""
    try:
        yield
    except (UnicodeError, pa.ArrowException, OSError, csv.Error) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise UserError(
                f"{path} is not {encoding.upper()} text. "
                "Name its encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
            ) from None
        if "straddl" in str(error):
            error = OSError(f"a quote is not closed, or a line has more than {MAX_LINE:,} characters")
        raise UserError(f"{path} cannot be read: {error}") from None


class RecordFile:
    """Iterating gives tables of text, with a column for each role, and any of the wanted lists."""

    def __init__(self, path: Location, wanted: Columns, partition: dict[str, str] | None = None) -> None:
        self.path, self.wanted, self.settings = path, wanted, wanted.settings
        self.partition = partition or {}  # columns that a Parquet file has from the names of its folders
        self.companions: list[Location] = []  # other files that it reads
        self.header_unsure = False  # after iterating: nothing but a guess says that the first row is data
        self.titles: list[str] | None = None  # after iterating: the header's title for each role, if it has one
        self.literals = 0  # after iterating: triples that were left out for theirs

    def __iter__(self) -> Iterator[pa.Table]:
        with explained(self.path, self.settings.encoding):
            ending = PurePosixPath(re.sub(r"\.(gz|bz2|zst|lz4)$", "", self.path.path.name.lower())).suffix
            yield from {".parquet": self._parquet, ".nt": self._rdf}.get(ending, self._text)()

    def _rdf(self) -> Iterator[pa.Table]:
        if len(self.wanted.names) != 3 or self.wanted.extras or self.settings.columns:
            raise UserError(f"{self.path} holds N-Triples, which are a graph and have no columns to choose.")
        self.literals = 0
        for block, left_out in rdf.read(self.path, self.settings):
            self.literals += left_out
            yield block

    def _parquet(self) -> Iterator[pa.Table]:
        with self.path.open() as source, pq.ParquetFile(source) as file:
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]  # pandas'
            names = stored + [name for name in self.partition if name not in stored]
            # A partition column has lost its place among the others, so only its name can say what it is.
            positions = self.wanted.find(self.path, names, list(range(len(stored))), named=True)
            self.titles = columns = [names[i] for i in positions]
            lists = [name for name in self.wanted.lists if name in stored]
            for column in {*columns[: len(self.wanted.names)], *lists} & set(stored):
                kind = file.schema_arrow.field(column).type
                if pa.types.is_floating(getattr(kind, "value_type", kind)):
                    raise UserError(f"{self.path}: column {column!r} holds floating-point numbers. Save names as text.")
            done = 0

            def where(row: int) -> str:
                return f"row {done + row + 1}"

            for batch in file.iter_batches(1024 if lists else 2**16, columns=list({*columns, *lists} & set(stored))):
                cells = [batch[c] if c in stored else pa.repeat(self.partition[c], len(batch)) for c in columns]
                cells = [column.cast(pa.string()).fill_null("") for column in cells]
                self._require_filled(cells, pa.scalar(True), where)
                done += len(batch)
                supplied = [batch[name].cast(pa.list_(pa.string())) for name in lists]
                yield pa.table(cells + supplied, [*self.wanted.roles, *lists])

    def _text(self) -> Iterator[pa.Table]:
        lines = self._first_lines()
        if not lines:
            return
        found = layout.detect(self.path, lines, self.wanted)
        for name in set(self.wanted.lists).intersection(found.header or []):
            raise UserError(f"{self.path}: the lists of {name} can be read only from Parquet, or a table in memory.")
        self.header_unsure = found.header is None and self.settings.header is None
        self.titles = found.header and [found.header[i] for i in found.columns]
        skipped: list[int] = []
        done = found.skip

        def where(row: int) -> str:
            return f"line {reduce(lambda line, gap: line + (gap <= line), skipped, done + row + 1)}"

        for batch in self._blocks(found, skipped):
            cells = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            wanted = reduce(pc.or_, (pc.not_equal(column, "") for column in cells))
            if found.header:  # files that were joined repeat it
                wanted = pc.and_(
                    wanted, reduce(pc.or_, (pc.not_equal(cells[i], found.header[i]) for i in found.columns))
                )
            names = [cells[i] for i in found.columns]
            self._require_filled(names, wanted, where)
            self._require_whole(cells, found, where)
            if not found.quoted and self.settings.quoted is None:
                names = [_unquote(name) for name in names]
            done += len(batch)
            yield pa.table(names, self.wanted.roles).filter(wanted)

    def _first_lines(self) -> list[str]:
        with self.path.text(self.settings.encoding) as text:
            lines = list(islice(iter(lambda: text.readline(MAX_LINE + 1), ""), FIRST_LINES))
        for number, line in enumerate(lines, 1):
            if "\0" in line:  # UTF-16 without a mark, or a workbook
                raise UnicodeError
            if len(line.rstrip("\n")) > MAX_LINE:
                raise UserError(f"{self.path}, line {number}: over {MAX_LINE:,} characters.")
        return [line.lstrip("\ufeff").rstrip("\n") for line in lines]

    def _blocks(self, found: layout.Layout, skipped: list[int]) -> Iterator[pa.RecordBatch]:
        """The cells of all lines. Blank lines of the wrong width are noted in `skipped` instead."""
        malformed: list[pacsv.InvalidRow] = []

        def on_invalid(row: pacsv.InvalidRow) -> str:
            if row.text.replace(found.delimiter, "").strip(" \t\xa0\x1a"):
                malformed.append(row)
                return "error"
            skipped.append(row.number)
            return "skip"

        names = [str(i) for i in range(found.width)]
        read = pacsv.ReadOptions(
            use_threads=False,
            block_size=BLOCK,
            skip_rows=found.skip,
            column_names=names,
            encoding=self.settings.encoding,
        )
        parse = pacsv.ParseOptions(
            delimiter=found.delimiter,
            quote_char=found.quoted and '"',
            newlines_in_values=found.quoted,
            ignore_empty_lines=False,  # so that rows count lines
            invalid_row_handler=on_invalid,
        )
        convert = pacsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        try:
            with self.path.stream() as stream, pacsv.open_csv(stream, read, parse, convert) as blocks:
                yield from blocks
        except pa.ArrowInvalid:
            if not malformed:
                raise
            row = malformed[0]
            raise UserError(
                f"{self.path}, line {row.number}: expected {row.expected_columns} columns separated by "
                f"{found.delimiter!r}, but found {row.actual_columns}: {row.text[:80]!r}"
            ) from None

    def _require_filled(self, names: list[pa.Array], wanted: pa.Array, where: Callable[[int], str]) -> None:
        for role, name in zip(self.wanted.roles, names, strict=True):
            if role not in self.wanted.optional:
                self._refuse(pc.and_(wanted, pc.equal(name, "")), where, f"the {role} is empty")

    def _require_whole(self, cells: list[pa.Array], found: layout.Layout, where: Callable[[int], str]) -> None:
        """Refuse names that a stray separator cut short, and cells that a stray quote let swallow later rows."""
        mark = f"\\x{ord(found.delimiter):02x}"
        whole_row = rf"\n([^{mark}\n]*{mark}){{{found.width - 1}}}[^{mark}\n]*(\n|$)"
        for index, column in enumerate(cells):
            if index in found.blank:
                self._refuse(pc.not_equal(column, ""), where, "there are more columns than in the first lines")
            elif index in found.columns:
                self._refuse(pc.greater(pc.utf8_length(column), MAX_LINE), where, f"over {MAX_LINE:,} characters")
                if found.quoted:
                    self._refuse(
                        pc.match_substring_regex(column, "[\r\n]"),
                        where,
                        "a quote is not closed, or a name has a line break",
                    )
            elif found.quoted and self.settings.quoted is None:
                problem = "a quote is not closed before the next row. If that text is one cell, set data.quoted=true"
                self._refuse(pc.match_substring_regex(column, whole_row), where, problem)

    def _refuse(self, bad: pa.Array, where: Callable[[int], str], problem: str) -> None:
        if pc.any(bad).as_py():
            raise UserError(f"{self.path}, {where(pc.index(bad, True).as_py())}: {problem}.")


def _unquote(names: pa.Array) -> pa.Array:
    """Undo the quotes that spreadsheets put around a tab-separated name with a comma or a quote. Others are text."""
    if not pc.any(pc.starts_with(names, '"')).as_py():
        return names
    needed = pc.match_substring_regex(names, r'^"([^"]|"")*(,|"")([^"]|"")*"$')
    return pc.if_else(needed, pc.replace_substring(pc.utf8_slice_codeunits(names, 1, -1), '""', '"'), names)
