"""The cache of prepared datasets. It saves time and never changes a result."""

import fcntl
import hashlib
import logging
import os
import re
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import remove_folder
from dist_swsp.data.dataset import Dataset

log = logging.getLogger(__name__)

KEPT = 8  # datasets, besides those that a job is using
ENTRY = r"[0-9a-f]{24}"
READERS = "duckdb", "openpyxl", "pyarrow", "pyoxigraph", "scipy"


def cached(
    name: str, version: Callable[[], object], prepare: Callable[[Path], object], read: Callable[[Path], Dataset]
) -> Dataset:
    """Return the dataset that `prepare` writes, which is called only if no job has done so for this `version`."""
    root, wanted = _root(), repr(version())
    folder = root / hashlib.sha256(f"{_code()}{wanted}".encode()).hexdigest()[:24]
    if not folder.exists():
        _require_writable(root)
        log.info("Preparing %s in %s", name, folder)
        try:
            prepare(folder)
        except OSError:
            if not folder.exists():  # else another job has just prepared the same
                raise
        if repr(version()) != wanted:
            remove_folder(folder)
            raise UserError(f"{name} changed while it was read. Try again when it is complete.")
    dataset = _pinned(folder, read)
    _prune(root)
    return dataset


def _root() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dist-swsp")
    return Path(os.environ.get("SWSP_CACHE") or usual)


def _require_writable(root: Path) -> None:
    with suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    if not (root.is_dir() and os.access(root, os.W_OK)):
        raise UserError(f"The cache of prepared data, {root}, cannot be written. Set SWSP_CACHE to a folder that can.")


@cache
def _code() -> str:
    """Hash this package's source and its readers' versions, so that a mended reader never serves an old result."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.parent.rglob("*.py")))
    return f"{hashlib.sha256(sources).hexdigest()} {list(map(metadata.version, READERS))}"


def _pinned(folder: Path, read: Callable[[Path], Dataset]) -> Dataset:
    """Open an entry and mark it as used. A shared lock, which filelock lacks, keeps it while the dataset is in use."""
    file = (folder / "dataset.json").open("rb")
    fcntl.flock(file, fcntl.LOCK_SH)
    with suppress(OSError):  # a cache may be read-only
        os.utime(folder)
    dataset = read(folder)
    weakref.finalize(dataset, file.close)
    return dataset


def _prune(root: Path) -> None:
    """Remove all but the entries that were used last. Anything else in the folder is not ours."""
    entries = [path.parent for path in root.glob("*/dataset.json") if re.fullmatch(ENTRY, path.parent.name)]
    with suppress(OSError):  # another job is pruning too
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[:-KEPT]:
            with suppress(OSError), (entry / "dataset.json").open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_folder(entry)
