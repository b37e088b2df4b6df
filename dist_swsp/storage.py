"""Writing files so that a reader sees all of them or nothing, and reading the versioned ones back."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dist_swsp.errors import UserError


def require_free(folder: Path, advice: str = "Choose another --out.") -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists, and is never overwritten. {advice}")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A scratch folder whose contents become `folder` if the block succeeds. That must be absent or empty."""
    folder = folder.resolve()
    scratch = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}.partial")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_json(path: Path, content: Any) -> None:
    scratch = path.with_name(f".{path.name}.partial")
    scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")
    scratch.replace(path)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` this release can read."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or was not written by dist-swsp ({error!r}).") from None
    if version > newest:
        raise UserError(f"{path} has format {version}, and this release reads up to {newest}. Upgrade dist-swsp.")
    return content
