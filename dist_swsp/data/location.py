"""A file or folder on any of pyarrow's file systems, named by a path or by a URI such as s3://bucket/key."""

import hashlib
import io
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
from pyarrow import fs

from dist_swsp.errors import UserError


@dataclass(frozen=True)
class Location:
    system: fs.FileSystem
    path: PurePosixPath
    scheme: str = ""  # such as "s3://"; the rest of a URI may hold a password, and is never shown

    @classmethod
    def parse(cls, text: "str | Path | Location") -> "Location":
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
        if not (found := cls.parse(text)).is_file():
            raise UserError(f"No such file: {found}")
        return found

    def __str__(self) -> str:
        return f"{self.scheme}{self.path}"

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=self.path / name)

    def beside(self, name: str) -> "Location":
        return replace(self, path=self.path.with_name(name))

    @property
    def _address(self) -> str:
        return str(self.path if self.scheme else Path(self.path).absolute())

    def is_file(self) -> bool:
        return self.system.get_file_info(self._address).is_file

    def is_folder(self) -> bool:
        return self.system.get_file_info(self._address).type == fs.FileType.Directory

    def entries(self, recursive: bool = False) -> list["Location"]:
        """What a folder holds, without the hidden entries and the `_markers` of Spark and Hive."""
        found = self.system.get_file_info(fs.FileSelector(self._address, recursive=recursive))
        inner = sorted(PurePosixPath(entry.path).relative_to(self._address) for entry in found)
        return [self / str(path) for path in inner if not any(part.startswith((".", "_")) for part in path.parts)]

    def stream(self) -> pa.NativeFile:
        """The content, decompressed if the name's ending says so."""
        return self.system.open_input_stream(self._address)

    def text(self, encoding: str, newline: str | None = None) -> IO[str]:
        return io.TextIOWrapper(self.stream(), "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline)

    def open(self) -> pa.NativeFile:
        return self.system.open_input_file(self._address)

    def version(self) -> str:
        """Changes whenever the content does: an object store's own tag, or else a hash."""
        with self.open() as file:
            if tag := self.scheme and file.metadata().get("ETag"):
                return repr(tag)
            digest = hashlib.sha256()
            while block := file.read_buffer(2**22):
                digest.update(block)
            return digest.hexdigest()
