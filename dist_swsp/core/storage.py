"""Writes files so that a reader sees all of them or nothing, and reads versioned JSON back."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from dist_swsp.core.errors import UserError

LOCK = ".swsp-lock"
PARTIAL = ".swsp-partial"  # ends the name of anything that is not complete
SCRATCH = rf"\..*\.[0-9a-f]{{32}}\{PARTIAL}"  # what `scratch_name` gives


def contents(folder: Path) -> list[Path]:
    """List what a folder holds, apart from our lock and our scratch files. A missing folder holds nothing."""
    found = folder.iterdir() if folder.exists() else ()
    return [path for path in found if path.name != LOCK and not re.fullmatch(SCRATCH, path.name)]


def require_free(folder: Path, advice: str = "Choose another --out.") -> None:
    """Raise a UserError unless the folder is absent or empty."""
    if folder.exists() and (not folder.is_dir() or contents(folder)):
        raise UserError(f"{folder} already exists, and is never overwritten. {advice}")


def require_own(path: Path, mark: bytes, what: str) -> None:
    """Refuse to replace a file unless it has, near its start, the mark that we put in each file of its kind."""
    if path.is_file():
        with path.open("rb") as file:
            if mark not in file.read(1024):
                raise UserError(f"{path} exists and is not an earlier {what}. Choose another --out.")


def lock(path: Path, wait: float = 0) -> ExitStack:
    """Lock a folder or a file until the result is closed or the process dies. Wait up to `wait` seconds for it."""
    file, held = path / LOCK if path.is_dir() else path, ExitStack()
    try:
        # The file must stay: LOCK marks a half-made run as ours, and a scratch file is its own lock.
        # That option also rules out filelock's soft lock, which would outlive a killed job.
        held.enter_context(FileLock(file, wait, thread_local=False, preserve_lock_file=True))
    except Timeout:
        raise UserError(f"Another job is writing to {path}.") from None
    return held


def scratch_name(target: Path) -> Path:
    """Return a unique hidden path beside `target`, to write to until the content is complete."""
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
    """Yield a scratch folder whose contents become `folder` if the block succeeds. That must be absent or empty."""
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
    """Yield a scratch file that replaces `path` if the block succeeds. A device or a pipe is written directly."""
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
    """Write a JSON file atomically."""
    with new_file(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object from a file, and refuse it if its `format` is above `newest`."""
    return parse_versioned(path.read_bytes(), newest, path)


def parse_versioned(text: bytes, newest: int, path: Path) -> dict[str, Any]:
    """Parse a JSON object, and refuse it if its `format` is above `newest`. Errors name `path`."""
    try:
        content = json.loads(text)
        version = int(content["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or was not written by dist-swsp ({error!r}).") from None
    if version > newest:
        raise UserError(f"{path} has format {version}, and this release reads up to {newest}. Upgrade dist-swsp.")
    return content
