"""Writing files so that a reader sees all of them or nothing, and reading the versioned ones back."""

import fcntl
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from dist_swsp.errors import UserError

LOCK = ".swsp-lock"
PARTIAL = ".swsp-partial"  # ends the name of anything that is not complete


def require_free(folder: Path, advice: str = "Choose another --out.") -> None:
    if folder.exists() and (not folder.is_dir() or any(path.suffix != PARTIAL for path in folder.iterdir())):
        raise UserError(f"{folder} already exists, and is never overwritten. {advice}")


def lock(folder: Path, wait: float = 0) -> IO[str]:
    """An open file that claims a folder until it is closed or the process dies."""
    file, deadline = (folder / LOCK).open("a"), time.monotonic() + wait
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                raise UserError(f"Another job is writing to {folder}.") from None
            time.sleep(0.2)


def scratch_name(target: Path) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex}{PARTIAL}")


def remove_folder(folder: Path) -> None:
    """Delete a folder, first taking away the name that says it is complete."""
    shutil.rmtree(folder.rename(scratch_name(folder)))


def remove_scratch(parent: Path) -> None:
    """Delete the unfinished folders that killed processes left in `parent`."""
    for scratch in parent.glob(f".*{PARTIAL}"):
        with suppress(UserError, OSError), lock(scratch):
            shutil.rmtree(scratch)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A scratch folder whose contents become `folder` if the block succeeds. That must be absent or empty."""
    inside = folder.exists()  # it may be a mount point or the working directory, which cannot be replaced
    scratch = scratch_name(folder / "new" if inside else folder)
    remove_scratch(scratch.parent)
    scratch.mkdir(parents=True)
    try:
        with lock(scratch):
            yield scratch
            (scratch / LOCK).unlink()
            if inside:
                require_free(folder)
                for path in sorted(scratch.iterdir(), key=lambda path: path.suffix == ".json"):  # it marks the end
                    path.rename(folder / path.name)
            else:
                scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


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
    scratch = scratch_name(path := path.resolve())
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
