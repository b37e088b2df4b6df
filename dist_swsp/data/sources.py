"""Turns whatever `--data` names into a prepared dataset, through a cache that is keyed by content."""

import hashlib
import logging
import os
import re
from pathlib import Path

from dist_swsp.data import synthetic
from dist_swsp.data.dataset import FORMAT, SPLITS, Dataset
from dist_swsp.data.prepare import prepare
from dist_swsp.data.reader import TripleFile
from dist_swsp.errors import UserError
from dist_swsp.settings import Settings

log = logging.getLogger(__name__)

STEMS = {"train": "train(ing)?", "valid": "valid(ation)?|val|dev", "test": "test(ing)?"}
ENDINGS = r"\.((txt|tsv|csv)(\.gz)?|parquet)"


def raw_files(path: Path) -> dict[str, Path]:
    """The file of each split."""
    if path.is_file():
        return {"train": path}
    if not path.is_dir():
        raise UserError(f"No such file or folder: {path}")
    files = {}
    for split in SPLITS:
        found = sorted(file for file in path.iterdir() if re.fullmatch(f"({STEMS[split]}){ENDINGS}", file.name.lower()))
        if len(found) > 1:
            raise UserError(f"{path} has more than one {split} file: {', '.join(file.name for file in found)}.")
        if found:
            files[split] = found[0]
    if "train" not in files:
        raise UserError(f"{path} has no dataset.json and no train file (.txt, .tsv or .csv, also gzipped; .parquet).")
    return files


def prepare_raw(path: Path | None, out: Path, settings: Settings) -> None:
    """Prepare a file, a folder of splits or, without a path, the generated graph."""
    if path is None:
        prepare({"train": [synthetic.generate()]}, out, settings, split=True)
    else:
        sources = {split: TripleFile(file, settings.data) for split, file in raw_files(path).items()}
        prepare(sources, out, settings, split=path.is_file())


def resolve(path: Path | None, settings: Settings) -> Dataset:
    if path and (path / "dataset.json").is_file():
        return Dataset(path)
    cache = os.environ.get("SWSP_CACHE") or Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dist-swsp"
    )
    folder = Path(cache, _key(path, settings))
    if not folder.exists():
        log.info("Preparing %s in %s", path or "the generated graph", folder)
        try:
            prepare_raw(path, folder, settings)
        except OSError:
            if not folder.exists():  # else another job has just prepared the same
                raise
    return Dataset(folder)


def _key(path: Path | None, settings: Settings) -> str:
    parts: list[object] = [FORMAT, settings.task, settings.seed, settings.data, path and path.is_file()]
    for split, file in (raw_files(path) if path else {"generator": Path(synthetic.__file__)}).items():
        with file.open("rb") as content:
            parts += [split, file.suffixes, hashlib.file_digest(content, "sha256").hexdigest()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
