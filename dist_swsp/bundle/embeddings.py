"""Opens the folder that `write_embeddings` wrote. Its `embeddings.json` says which tables each program reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from dist_swsp.bundle.program import Program
from dist_swsp.bundle.tables import Rows, Table
from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import read_versioned

FORMAT = 1
MANIFEST = "embeddings.json"


@dataclass(frozen=True)
class Formula:
    """A program, with the rows that are its inputs."""

    program: Program
    of_query: Mapping[str, Rows]
    of_relation: Mapping[str, Rows]


@dataclass(frozen=True)
class Space:
    """One space of a bundle."""

    vectors: Rows  # of all features, with their base vectors added
    score: Formula
    closeness: Program
    curvature: float  # averaged over the relations


@dataclass(frozen=True)
class Embeddings:
    """A model's weights and formulas. The weights stay in their files until they are read."""

    spaces: list[Space]
    mixture: Formula  # the gate, and the combination of the scores in the spaces that it chooses
    biases: tuple[Rows, Rows] | None  # of each feature as a query, and as an answer
    pair_width: int  # the most numbers that a score holds in one value, for each pair of a query and a candidate

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Map a folder's tables and read its programs."""
        try:
            return cls._parsed(folder, read_versioned(folder / MANIFEST, FORMAT))
        except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{folder / MANIFEST} is missing or damaged ({error}). Export the bundle again.") from None

    @property
    def curvatures(self) -> np.ndarray:
        return np.array([space.curvature for space in self.spaces], np.float32)

    @classmethod
    def _parsed(cls, folder: Path, manifest: Mapping[str, Any]) -> Self:
        if outside := [name for name in manifest["tables"] if Path(name).name != name]:
            raise ValueError(f"{outside[0]} is not in the folder")
        tables = {name: Table.open(folder, name, **about) for name, about in manifest["tables"].items()}
        programs = {name: Program.from_json(stored) for name, stored in manifest["programs"].items()}

        def formula(stored: Mapping[str, Any]) -> Formula:
            sides = stored["of_query"], stored["of_relation"]
            rows = ({name: tables[table].part(part) for name, (table, part) in side.items()} for side in sides)
            return Formula(programs[stored["program"]], *rows)

        def space(stored: Mapping[str, Any]) -> Space:
            score = formula(stored["score"])
            return Space(score.of_query["query"], score, programs[stored["closeness"]], stored["curvature"])

        biases = (tables["biases"].part(0), tables["biases"].part(1)) if "biases" in tables else None
        return cls(list(map(space, manifest["spaces"])), formula(manifest["mixture"]), biases, manifest["pair_width"])
