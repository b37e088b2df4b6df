"""Finds files and folders by a path or a URI such as s3://bucket/key, and opens their bytes."""

import codecs
import csv
import hashlib
import io
import logging
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from time import sleep
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import escaped
from dist_swsp.data.reading import archives
from dist_swsp.data.reading.endings import ARCHIVES, CODECS, NOT_DATA, PARQUET_CODECS, SHORT_FORMS, UNREADABLE

log = logging.getLogger(__name__)


BUSY = r"AWS Error (SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE)|HTTP status (429|5\d\d)"
PAUSES = 1, 2, 4, 8, 16, 32  # seconds between the tries at a busy store
LFS_POINTER = b"version https://git-lfs.github.com/spec/"  # how the stand-in for a large file in Git begins
# What the libraries raise for a file that is damaged, or is not what its name says.
DAMAGED = (
    pa.ArrowException,
    OSError,
    EOFError,
    csv.Error,
    lzma.LZMAError,
    zlib.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    UnicodeError,
    NotImplementedError,
)


@dataclass(frozen=True)
class Location:
    """Names a file or a folder on any of pyarrow's file systems."""

    system: fs.FileSystem
    path: PurePosixPath
    scheme: str = ""  # such as "s3://"; the rest of a URI may hold a password, and is never shown
    partition: tuple[tuple[str, str], ...] = ()  # the columns and values that its folders name, as in relation=treats
    scratch: archives.Scratch | None = None  # the temporary folder that it was unpacked to, which it keeps alive

    @classmethod
    def parse(cls, text: str | Path | Location) -> Location:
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
    def of_file(cls, text: str | Path | Location, unpack: bool = True) -> Location:
        """Return the location of a file, and refuse if there is none. An archive stands for the one file in it."""
        if not (found := cls.parse(text)).is_file():
            raise UserError(f"No such file: {found}")
        if not (unpack and found.is_archive()):
            return found
        files = [entry for entry in found.unpacked().data_entries(recursive=True) if entry.is_file()]
        if len(files) != 1:
            raise UserError(f"{found} holds {len(files)} files of data. Unpack it, and give the path of one.")
        return files[0]

    @classmethod
    def in_scratch(cls, scratch: archives.Scratch) -> Location:
        """Return the scratch folder or file that stands for a packed file, and that messages call by its name."""
        return cls(fs.LocalFileSystem(), PurePosixPath(scratch.root), scratch=scratch)

    def __str__(self) -> str:
        if self.scratch:
            return escaped(str(self.path).replace(str(self.scratch.root), self.scratch.origin, 1))
        return f"{self.scheme}{self.path}"

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=self.path / name)

    def beside(self, name: str) -> Location:
        """Return the location with this name in the same folder."""
        return replace(self, path=self.path.with_name(name))

    @property
    def parent(self) -> Location:
        return replace(self, path=self.path.parent)

    @property
    def compression(self) -> str:
        """Return the ending that names the compression, such as `.gz`, or else an empty string."""
        suffix = _spelled_out(self.path.name).suffix
        return suffix if suffix in CODECS else ""

    @property
    def plain_name(self) -> str:
        """Return the name in lower case and without its compression. That of `Train.PQ.gz` is `train.parquet`."""
        name = _spelled_out(self.path.name)
        return (_spelled_out(name.stem) if name.suffix in (*CODECS, *PARQUET_CODECS) else name).name

    @property
    def ending(self) -> str:
        """Return the ending that names the format, in lower case. That of `Train.CSV.gz` is `.csv`."""
        return PurePosixPath(self.plain_name).suffix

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

    def is_archive(self) -> bool:
        """Tell whether this is an archive to unpack. One inside another is not, as it would escape their limit."""
        return self.ending in ARCHIVES and not self.scratch and self.is_file()

    def entries(self, recursive: bool = False) -> list[Location]:
        """List what a folder holds, without the hidden entries and the `_markers` of Spark and Hive."""
        found = self.patiently(lambda: self.system.get_file_info(fs.FileSelector(self._address, recursive=recursive)))
        inner = sorted(PurePosixPath(entry.path).relative_to(self._address) for entry in found)
        return [self / str(path) for path in inner if not any(part.startswith((".", "_")) for part in path.parts)]

    def data_entries(self, recursive: bool = False) -> list[Location]:
        """List a folder's entries without its documents, such as a README, and without the labels of a .npy file."""
        entries = [entry for entry in self.entries(recursive) if not re.fullmatch(NOT_DATA, entry.plain_name)]
        arrays = [entry.path for entry in entries if entry.ending == ".npy"]
        labels = {array.with_suffix(f".labels.{ending}") for array in arrays for ending in ("npy", "txt")}
        return [entry for entry in entries if entry.path not in labels]

    def unpacked(self) -> Location:
        """Unpack this archive, and return a scratch folder that messages call by the archive's name."""
        scratch = archives.Scratch(str(self))
        try:
            with _damage_explained(self), self.open() as stored:
                self._require_downloaded()
                allowance = archives.Allowance(str(self), stored.size())
                if self.ending == ".zip":
                    archives.unpack_zip(stored, scratch, allowance)
                else:
                    archives.unpack_tar(self.stream(), scratch, allowance)
        except BaseException:
            scratch.remove()
            raise
        return Location.in_scratch(scratch)

    def discard(self) -> None:
        """Remove the scratch folder that this was unpacked to, if there is one."""
        if self.scratch:
            self.scratch.remove()

    def require_readable(self) -> None:
        """Refuse a Git LFS pointer, and a file whose ending is that of a format which cannot be read."""
        if self.is_file():  # a pipe could not be read a second time
            self._require_downloaded()
            if self.ending in UNREADABLE:
                raise UserError(f"{self} is {UNREADABLE[self.ending]}.")

    def _require_downloaded(self) -> None:
        for opened in [self.open] + [self.stream] * bool(self.compression):
            with suppress(*DAMAGED), opened() as file:  # damage is for the reader to report
                if LFS_POINTER in file.read(len(LFS_POINTER) + len(codecs.BOM_UTF8)):
                    raise UserError(
                        f"{self} is a Git LFS pointer, whose data was not downloaded. "
                        "Run `git lfs pull` in a clone of its repository, or download the file itself."
                    )

    def stream(self) -> pa.NativeFile:
        """Open the content as a stream, which is decompressed if the name's ending says so."""
        stored = self.open() if self.scheme == "s3://" else self.system.open_input_stream(self._address, None)
        if self.compression == ".xz":  # which Arrow lacks
            return pa.PythonFile(lzma.LZMAFile(stored), "r")
        return pa.input_stream(stored, CODECS.get(self.compression))

    def text(self, encoding: str, newline: str | None = None) -> IO[str]:
        """Open the decompressed content as text."""
        return io.TextIOWrapper(self.stream(), "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline)

    def open(self) -> pa.NativeFile:
        """Open the bytes as they are stored, for random access."""
        file = self._open()
        return pa.PythonFile(_PatientFile(self, file), "r") if self.scheme == "s3://" else file

    def open_decompressed(self) -> pa.NativeFile:
        """Open the content for random access, which needs a scratch copy if it is compressed."""
        if not self.compression:
            return self.open()
        with self.open() as stored:
            if stored.read(4) == b"PAR1":  # pandas names a plain Parquet file .parquet.gz if its pages are gzipped
                return self.open()
            allowance = archives.Allowance(str(self), stored.size())
        archives.decompress(self.stream(), scratch := archives.Scratch(str(self), "content"), allowance)
        return Location.in_scratch(scratch).open()  # an open file outlives its folder

    def version(self) -> str:
        """Return a string that changes whenever the content does: an object store's own tag, or else a checksum."""
        with self._open() as file:
            if tag := self.scheme and file.metadata().get("ETag"):
                return repr(tag)
            return hashlib.file_digest(_PatientFile(self, file), "sha256").hexdigest()

    def patiently[T](self, request: Callable[[], T]) -> T:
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
    """Refuse a file that cannot be read at all, and turn the libraries' errors about it into messages for the user."""
    with _damage_explained(path):
        path.require_readable()
        try:
            yield
        except (UnicodeError, pa.ArrowException) as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                advice = "Name its encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
                raise UserError(f"{path} is not {encoding.upper()} text. {advice}") from None
            raise


@contextmanager
def _damage_explained(path: Location) -> Iterator[None]:
    try:
        yield
    except DAMAGED as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def _spelled_out(name: str) -> PurePosixPath:
    """Return a name in lower case, with the long form of an ending such as `.tgz`."""
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem + SHORT_FORMS.get(path.suffix, path.suffix))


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
