"""Finds files and folders by a path or a URI such as s3://bucket/key, and opens their bytes."""

import csv
import hashlib
import io
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from time import sleep
from typing import IO, Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from dist_swsp.core.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")

BUSY = r"AWS Error (SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE)|HTTP status (429|5\d\d)"
PAUSES = 1, 2, 4, 8, 16, 32  # seconds between the tries at a busy store
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
PARQUET_CODECS = ".gzip", ".snappy", ".zstd", ".brotli"  # as in table.parquet.gzip, which is a plain Parquet file


@dataclass(frozen=True)
class Location:
    """Names a file or a folder on any of pyarrow's file systems."""

    system: fs.FileSystem
    path: PurePosixPath
    scheme: str = ""  # such as "s3://"; the rest of a URI may hold a password, and is never shown
    partition: tuple[tuple[str, str], ...] = ()  # the columns and values that its folders name, as in relation=treats

    @classmethod
    def parse(cls, text: "str | Path | Location") -> "Location":
        """Return the location that a path or a URI names, whether it exists or not."""
        if isinstance(text, Location):
            return text
        if not (scheme := re.match(r"\w+://", str(text))):
            return cls(fs.LocalFileSystem(), PurePosixPath(text))
        try:
            system, path = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, ValueError, ImportError) as error:
            raise UserError(f"Cannot open this {scheme[0]} address: {str(error).replace(str(text), '…')}") from None
        return cls(system, PurePosixPath(path), "" if isinstance(system, fs.LocalFileSystem) else scheme[0])

    @classmethod
    def of_file(cls, text: "str | Path | Location") -> "Location":
        """Return the location of a file, and refuse if there is no such file."""
        if not (found := cls.parse(text)).is_file():
            raise UserError(f"No such file: {found}")
        return found

    def __str__(self) -> str:
        return f"{self.scheme}{self.path}"

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=self.path / name)

    def beside(self, name: str) -> "Location":
        """Return the location with this name in the same folder."""
        return replace(self, path=self.path.with_name(name))

    @property
    def ending(self) -> str:
        """Return the ending that names the format, in lower case. That of `Train.CSV.gz` is `.csv`."""
        name = PurePosixPath(self.path.name.lower())
        return (name.with_suffix("") if name.suffix in (*CODECS, *PARQUET_CODECS) else name).suffix

    def has_suffix(self, *suffixes: str) -> bool:
        """Tell whether any of the name's suffixes is one of these, in any letter case."""
        return any(suffix.lower() in suffixes for suffix in self.path.suffixes)

    @property
    def _address(self) -> str:
        return str(self.path if self.scheme else Path(self.path).absolute())

    def is_file(self) -> bool:
        return self.patiently(lambda: self.system.get_file_info(self._address)).is_file

    def is_folder(self) -> bool:
        return self.patiently(lambda: self.system.get_file_info(self._address)).type == fs.FileType.Directory

    def entries(self, recursive: bool = False) -> list["Location"]:
        """List what a folder holds, without the hidden entries and the `_markers` of Spark and Hive."""
        found = self.patiently(lambda: self.system.get_file_info(fs.FileSelector(self._address, recursive=recursive)))
        inner = sorted(PurePosixPath(entry.path).relative_to(self._address) for entry in found)
        return [self / str(path) for path in inner if not any(part.startswith((".", "_")) for part in path.parts)]

    def stream(self) -> pa.NativeFile:
        """Open the content as a stream, which is decompressed if the name's ending says so."""
        if self.scheme == "s3://":
            return pa.input_stream(self.open(), CODECS.get(self.path.suffix))
        return self.system.open_input_stream(self._address)

    def text(self, encoding: str, newline: str | None = None) -> IO[str]:
        """Open the decompressed content as text."""
        return io.TextIOWrapper(self.stream(), "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline)

    def open(self) -> pa.NativeFile:
        """Open the bytes as they are stored, for random access."""
        file = self._open()
        return pa.PythonFile(_PatientFile(self, file), "r") if self.scheme == "s3://" else file

    def version(self) -> str:
        """Return a string that changes whenever the content does: an object store's own tag, or else a checksum."""
        with self._open() as file:
            if tag := self.scheme and file.metadata().get("ETag"):
                return repr(tag)
            return hashlib.file_digest(_PatientFile(self, file), "sha256").hexdigest()

    def patiently(self, request: Callable[[], T]) -> T:
        """Make a request, and repeat it after ever longer pauses while the store answers that it is busy."""
        pauses = iter(PAUSES)
        while True:
            try:
                return request()
            except OSError as error:
                if not re.search(BUSY, str(error)):
                    raise
                if (pause := next(pauses, None)) is None:
                    raise UserError(f"{self} is still unavailable after {len(PAUSES) + 1} tries: {error}") from None
            log.warning("The store of %s is busy or unavailable. Trying again in %g s.", self, pause)
            sleep(pause)

    def _open(self) -> pa.NativeFile:
        return self.patiently(lambda: self.system.open_input_file(self._address))


@contextmanager
def explained(path: Location, encoding: str) -> Iterator[None]:
    """Turn the libraries' errors about a file into messages for the user."""
    try:
        yield
    except (UnicodeError, pa.ArrowException, OSError, csv.Error) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            advice = "Name its encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
            raise UserError(f"{path} is not {encoding.upper()} text. {advice}") from None
        raise UserError(f"{path} cannot be read: {error}") from None


class _PatientFile(io.RawIOBase):
    """Reads a file in an object store, where each read is a request that may have to be repeated."""

    def __init__(self, location: Location, file: pa.NativeFile) -> None:
        self.location, self.file = location, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.location.patiently(lambda: self.file.readinto(buffer))

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.file.seek(offset, whence)

    def close(self) -> None:
        self.file.close()
        super().close()
