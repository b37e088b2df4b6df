"""Reads a file as lines, a block at a time, and names lines in messages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import workbooks
from dist_swsp.data.reading.location import Location, explained

MAX_LINE = 10_000_000  # characters
BLOCK = 2**23  # characters, or bytes of vectors

Where = Callable[[int], str]  # names a line of a block in a message


def read_lines(path: Location, encoding: str = "utf-8") -> Iterator[tuple[pa.Array, Where]]:
    """Yield blocks of all lines, also the empty. A carriage return ends a line only in a file without line feeds."""
    if path.ending == ".xlsx":
        with explained(path, encoding):
            path, encoding = workbooks.as_lines(path), "utf-8"
    done = 0
    with explained(path, encoding), path.text(encoding, "\n") as file:
        text = file.read(BLOCK)
        ending = "\n" if "\n" in text or "\r" not in text else "\r"
        while text:
            more = file.read(BLOCK)
            lines = pc.split_pattern(pa.array([text.replace("\ufeff", "")]), ending).flatten()
            where = counting(path, "line", done)
            if "\0" in text:
                line = text.count(ending, 0, text.index("\0"))
                raise UserError(f"{where(line)}: a NUL character. If the file is UTF-16, set data.encoding=utf-16.")
            require_short(lines, where)
            if more or text.endswith(ending):
                lines, more = lines[:-1], lines[-1].as_py() + more
            done, text = done + len(lines), more
            if len(lines):
                yield pc.utf8_rtrim(lines, "\r\x1a"), where


def require_short(texts: pa.Array, where: Where) -> pa.Array:
    """Return the texts, unless one is longer than a line may be."""
    refuse(pc.greater(pc.utf8_length(texts), MAX_LINE), where, f"over {MAX_LINE:,} characters")
    return texts


def refuse(bad: pa.Array, where: Where, problem: str) -> None:
    """Raise an error that names the first line where the mask `bad` is true, if there is one."""
    if pc.any(bad).as_py():
        raise UserError(f"{where(pc.index(bad, True).as_py())}: {problem}.")


@dataclass(frozen=True)
class Numbered:
    """Names lines by their numbers. Unlike a closure, it can be stored with its block."""

    path: str
    unit: str
    numbers: range | list[int]

    def __call__(self, line: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[line]}"


def counting(path: Location, unit: str, done: int) -> Where:
    """Return what names the lines or rows of a block that follows `done` others."""
    return Numbered(str(path), unit, range(done + 1, 2**62))
