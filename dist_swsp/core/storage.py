"""Writing files so that a reader sees all of them or nothing, and reading the versioned ones back."""

import fcntl
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from dist_swsp.core.errors import UserError

LOCK = ".swsp-lock"
PARTIAL = ".swsp-partial"  # ends the name of anything that is not complete
SCRATCH = rf"\..*\.[0-9a-f]{{32}}\{PARTIAL}"  # what `scratch_name` gives


def contents(folder: Path) -> list[Path]:
    """List what a folder holds, apart from our lock and our scratch files. A missing folder holds nothing."""
    found = folder.iterdir() if folder.exists() else ()
    return [path for path in found if path.name != LOCK and not re.fullmatch(SCRATCH, path.name)]


def require_free(folder: Path, advice: str = "Choose another --out.") -> None:
    if folder.exists() and (not folder.is_dir() or contents(folder)):
        raise UserError(f"{folder} already exists, and is never overwritten. {advice}")


def require_own(path: Path, mark: bytes, what: str) -> None:
    """Refuse to replace a file unless it has, near its start, the mark that we put in each file of its kind."""
    if path.is_file():
        with path.open("rb") as file:
            if mark not in file.read(1024):
                raise UserError(f"{path} exists and is not an earlier {what}. Choose another --out.")


def lock(path: Path, wait: float = 0) -> IO[str]:
    """Claim a folder or a file until the returned file is closed or the process dies."""
    file, deadline = (path / LOCK if path.is_dir() else path).open("a"), time.monotonic() + wait
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                raise UserError(f"Another job is writing to {path}.") from None
            time.sleep(0.2)


def scratch_name(target: Path) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex}{PARTIAL}")


def remove_folder(folder: Path) -> None:
    """Delete a folder, first taking away the name that says it is complete."""
    _remove(folder.rename(scratch_name(folder)))


def remove_scratch(parent: Path) -> None:
    """Delete the unfinished files and folders that killed processes left in `parent`. Live ones are locked."""
    for scratch in parent.glob(f".*{PARTIAL}"):
        if re.fullmatch(SCRATCH, scratch.name) and not scratch.is_symlink():
            with suppress(UserError, OSError), lock(scratch):
                _remove(scratch)


@contextmanager
def _scratch(target: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    """Make a locked scratch file or folder beside `target`, and delete it at the end if it is still there."""
    remove_scratch(target.parent)
    create(scratch := scratch_name(target))
    try:
        with lock(scratch):
            yield scratch
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A scratch folder whose contents become `folder` if the block succeeds. That must be absent or empty."""
    inside = folder.exists()  # it may be a mount point or the working directory, which cannot be replaced
    with _scratch(folder / "new" if inside else folder, partial(Path.mkdir, parents=True)) as scratch:
        yield scratch
        if inside:
            require_free(folder)
            for path in sorted(contents(scratch), key=lambda path: path.suffix == ".json"):  # it marks the end
                path.rename(folder / path.name)
        else:
            (scratch.rename(folder) / LOCK).unlink()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """A scratch file that replaces `path` if the block succeeds. A device or a pipe is written directly."""
    if path.exists() and not path.is_file():
        yield path
        return
    if not path.parent.is_dir():
        raise UserError(f"{path} cannot be written: there is no folder {path.parent}.")
    with _scratch(path := path.resolve(), Path.touch) as scratch:
        yield scratch
        sync(scratch)
        scratch.replace(path)


def write_json(path: Path, content: Any) -> None:
    with new_file(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    return parse_versioned(path.read_bytes(), newest, path)


def parse_versioned(text: bytes, newest: int, path: Path) -> dict[str, Any]:
    """A JSON object whose `format` this release can read."""
    try:
        content = json.loads(text)
        version = int(content["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or was not written by dist-swsp ({error!r}).") from None
    if version > newest:
        raise UserError(f"{path} has format {version}, and this release reads up to {newest}. Upgrade dist-swsp.")
    return content
