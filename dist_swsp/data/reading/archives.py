"""Unpacks zip and tar archives into a scratch folder. Only plain files are written, and only inside that folder."""

import shutil
import stat
import tarfile
import tempfile
import weakref
import zipfile
from pathlib import Path, PureWindowsPath
from typing import IO

from dist_swsp.core.errors import UserError

MAX_RATIO = 200  # an archive may unpack to so many times its own size
ALWAYS_ALLOWED = 2**28  # bytes, however small the archive is
MAX_MEMBERS = 100_000
ADVICE = "If you trust it, unpack it yourself and give the path of what it holds."


class Scratch:
    """Owns a temporary folder, which is removed by `remove`, or else once nothing refers to this object."""

    def __init__(self, origin: str, file_name: str = "") -> None:
        self.origin = origin  # the file whose content it holds, as messages name it
        self.folder = Path(tempfile.mkdtemp(prefix="swsp-unpacked-"))
        self.root = self.folder / file_name  # what stands for the origin: the folder, or one file in it
        self.remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


class Allowance:
    """Counts what a packed file unpacks to, and refuses the file as soon as that is too much."""

    def __init__(self, name: str, packed_size: int, advice: str = ADVICE) -> None:
        if not packed_size:
            raise UserError(f"{name} is empty.")
        self.name, self.advice, self.size, self.members = name, advice, 0, 0
        self.limit = max(ALWAYS_ALLOWED, MAX_RATIO * packed_size)
        self.free = shutil.disk_usage(tempfile.gettempdir()).free

    def add(self, size: int, members: int = 1) -> None:
        """Count so many more bytes and members, before they are written."""
        self.size, self.members = self.size + size, self.members + members
        if self.members > MAX_MEMBERS:
            raise UserError(f"{self.name} has over {MAX_MEMBERS:,} members. {self.advice}")
        if self.size > self.limit:
            raise UserError(
                f"{self.name} unpacks to over {self.limit:,} bytes. The limit is {MAX_RATIO} times its own size, or "
                f"{ALWAYS_ALLOWED // 2**20} MiB if that is more. {self.advice}"
            )
        if self.size > self.free:
            raise UserError(
                f"{self.name} unpacks to more than the {self.free:,} bytes that are free in {tempfile.gettempdir()}. "
                "Set TMPDIR to a folder with more room."
            )


def unpack_zip(file: IO[bytes], scratch: Scratch, allowance: Allowance) -> None:
    """Check all members of a zip archive, and then write its files. None can grow past the size that it declares."""
    with zipfile.ZipFile(file) as archive:
        targets = {}
        for member in archive.infolist():
            allowance.add(member.file_size)
            is_plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
            target = _target(scratch, member.filename, is_plain)
            if member.flag_bits & 1:
                raise UserError(f"{scratch.origin}: the member {member.filename!r} needs a password. {ADVICE}")
            if not member.filename.endswith(("/", "\\")):
                targets[member] = target
        for member, target in targets.items():
            _write(scratch, member.filename, archive.open(member), target)


def unpack_tar(stream: IO[bytes], scratch: Scratch, allowance: Allowance) -> None:
    """Check and write the members of a decompressed tar archive one by one."""
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            allowance.add(member.size)
            target = _target(scratch, member.name, member.isfile() or member.isdir())
            if content := archive.extractfile(member):
                _write(scratch, member.name, content, target)
        # tarfile takes a damaged or missing header for the end. The real end is followed by zeros alone.
        if set(archive.fileobj.read(2**20)) != {0}:
            raise tarfile.ReadError("it is damaged or cut short")


def decompress(stream: IO[bytes], scratch: Scratch, allowance: Allowance) -> None:
    """Write the content of one compressed file."""
    with stream, scratch.root.open("xb") as file:
        while block := stream.read(2**20):
            allowance.add(len(block), members=0)
            file.write(block)


def _target(scratch: Scratch, name: str, is_plain: bool) -> Path:
    """Return where a member belongs. Some Windows programs separate its folders with backslashes."""
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise UserError(f"{scratch.origin}: the path of the member {name!r} leaves the archive's folder.")
    if not is_plain:
        raise UserError(f"{scratch.origin}: the member {name!r} is a link or a device, and not a file. {ADVICE}")
    return scratch.folder.joinpath(*path.parts)


def _write(scratch: Scratch, name: str, content: IO[bytes], target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file = target.open("xb")
    except OSError as error:  # as when two members have one name
        raise UserError(f"{scratch.origin}: the member {name!r} cannot be unpacked: {error.strerror}.") from None
    with content, file:
        shutil.copyfileobj(content, file)
