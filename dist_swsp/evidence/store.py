"""Stores counts and gates as folders of plain .npy files, with a state.json that has their checksums."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import new_folder, read_versioned, sync, write_json
from dist_swsp.evidence.calibration import Calibration
from dist_swsp.evidence.experts import Arrays
from dist_swsp.evidence.gate import Gate

FORMAT = 3


def write(folder: Path, arrays: Arrays, owner: str | None, about: dict[str, Any] | None = None) -> None:
    """Write some arrays to a new folder, which appears only when it is complete. `owner` is the id of the run."""
    with new_folder(folder) as scratch:
        for name, values in arrays.items():
            np.save(scratch / f"{name}.npy", values, allow_pickle=False)
            sync(scratch / f"{name}.npy")
        checksums = {name: checksum(scratch / f"{name}.npy") for name in arrays}
        write_json(scratch / "state.json", {"format": FORMAT, "owner": owner, "crc32": checksums} | (about or {}))


def read(folder: Path, owner: str | None) -> tuple[Arrays, dict[str, Any]]:
    """Map a folder's arrays, and return them with its state. They are checked first, as SciPy checks no bounds."""
    if not (folder / "state.json").is_file():
        raise UserError(f"{folder} is missing. Restore it, or use only the embeddings, with train.evidence=false.")
    state, arrays = read_versioned(folder / "state.json", FORMAT), {}
    with _parsing(folder):
        writer, checksums = state["owner"], dict(state["crc32"])
    if writer != owner:
        raise UserError(f"{folder} was written by another run. Put this run's own back.")
    for name, expected in checksums.items():
        path = folder / f"{name}.npy"
        if not path.is_file() or checksum(path) != expected:
            raise UserError(f"{path} is missing or damaged. Restore it.")
        arrays[name] = np.asarray(np.load(path, mmap_mode="r"))
    return arrays, state


@contextmanager
def _parsing(folder: Path) -> Iterator[None]:
    """Turn a state that lacks something into a message."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{folder / 'state.json'} is damaged ({error!r}). Restore it.") from None


def checksum(path: Path) -> int:
    """Return the CRC-32 of a file."""
    found = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            found = zlib.crc32(block, found)
    return found


@dataclass(frozen=True)
class Fitted:
    """All that is fitted on held-out queries."""

    gate: Gate | None  # None if the evidence does not help
    calibrations: dict[str, Calibration]  # of the scores of the "embeddings", and of the "gate"
    about: dict[str, Any]  # for metrics.json

    def write(self, folder: Path, owner: str | None) -> None:
        gates = {name: gate for name, gate in (("gate", self.gate), ("alone", self.gate and self.gate.alone)) if gate}
        arrays = {f"{name}.{key}": values for name, gate in gates.items() for key, values in gate.arrays.items()}
        inputs = {name: [gate.features, gate.rising] for name, gate in gates.items()}
        calibrations = {name: asdict(calibration) for name, calibration in self.calibrations.items()}
        write(folder, arrays, owner, {"gates": inputs, "calibrations": calibrations, "about": self.about})

    @classmethod
    def read(cls, folder: Path, owner: str | None) -> Self:
        (arrays, state), gate = read(folder, owner), None
        with _parsing(folder):
            for name, (features, rising) in reversed(state["gates"].items()):
                own = {key.removeprefix(f"{name}."): values for key, values in arrays.items() if key.startswith(name)}
                gate = Gate(features, rising, own, gate)
            calibrations = {name: Calibration(**some) for name, some in state["calibrations"].items()}
            return cls(gate, calibrations, state["about"])
