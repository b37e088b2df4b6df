"""A bundle's folder: the embeddings, the evidence and the names, with a checksum of each file in bundle.json."""

import json
import zlib
from pathlib import Path
from typing import Any

from dist_swsp.bundle.arrays import read_array
from dist_swsp.bundle.scorer import BundleScorer
from dist_swsp.config.recipes import flatten, settings_from
from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import LOCK, read_versioned, sync, write_json
from dist_swsp.evidence.shortlist import Evidence
from dist_swsp.evidence.store import Fitted, checksum
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.questions import Questions
from dist_swsp.tasks.registry import task_named
lazy from dist_swsp.data.seen import Seen

FORMAT = 1
MANIFEST = "bundle.json"
DATA, EMBEDDINGS, COUNTS, GATE, METRICS = "data", "embeddings", "counts", "gate", "metrics.json"


class Bundle:
    """An exported model. It answers as a `Run` does, and never writes to its folder."""

    def __init__(self, path: Path) -> None:
        stored = _verified(path)
        self.path, self.dataset = path, open_dataset(path / DATA)
        self.settings = settings_from(flatten(stored["settings"]))
        self.task, self.id = task_named(self.settings.task), stored["run"]
        self.trained: dict[str, int] = stored["trained"]
        self.splits: list[str] = stored["splits"]  # that the model was trained on
        self.files = [path / name for name in stored["crc32"]]

    def questions(self, group: Any = None, resident: bool = False, evidence: bool = True) -> Questions:
        """Open the model. One process does all the work, and the weights stay in their files."""
        fitted = Fitted.read(self.path / GATE, self.id) if self._files_in(GATE) else None
        weighed, counts = None, self._files_in(COUNTS)
        if evidence and counts and fitted and fitted.gate and (experts := self.task.experts(self.dataset)):
            weighed = Evidence(experts({file.stem: read_array(file) for file in counts}), fitted.gate)
        calibration = fitted.calibrations.get("gate" if weighed else "embeddings") if fitted else None
        parts = BundleScorer(self.path / EMBEDDINGS), self.trained, weighed, calibration
        return self.task.questions()(self.path, self.settings, self.dataset, *parts)

    def seen_in_training(self) -> Seen | None:
        """Return the records that the model was trained on in its own run, or None if the bundle holds none."""
        return Seen(self.dataset, tuple(self.splits)) if self._files_in(f"{DATA}/train") else None

    def read_metrics(self) -> dict[str, Any]:
        """Return the metrics of the run that it was exported from."""
        if self.path / METRICS not in self.files:
            raise UserError(f"{self.path} has no metrics, as it was exported from an unfinished run.")
        return json.loads((self.path / METRICS).read_bytes())

    def _files_in(self, folder: str) -> list[Path]:
        return [file for file in self.files if file.parent == self.path / folder]


def seal(folder: Path, about: dict[str, Any]) -> None:
    """Write the manifest, which makes a bundle of all the files in a folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != LOCK)
    for file in files:
        sync(file)
    sums = {file.relative_to(folder).as_posix(): checksum(file) for file in files}
    manifest = {"format": FORMAT, **about, "crc32": sums}
    write_json(folder / MANIFEST, manifest | {"own_crc32": _own_checksum(manifest)})


def _verified(folder: Path) -> dict[str, Any]:
    """Read the manifest, and check it and every file that it lists."""
    manifest = read_versioned(folder / MANIFEST, FORMAT)
    if manifest.pop("own_crc32", None) != _own_checksum(manifest):
        raise UserError(f"{folder / MANIFEST} is damaged. Export the bundle again.")
    for name, expected in manifest["crc32"].items():
        path = folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file() or checksum(path) != expected:
            raise UserError(f"{path} is missing or damaged. Export the bundle again.")
    return manifest


def _own_checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
