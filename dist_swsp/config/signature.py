"""Parses signatures, which list a model's spaces, as in `D100*4,E100` or `P64*2,E64:complex`."""

import re
from typing import NamedTuple

SIGNS = {"E": 0, "P": -1, "D": 1}  # the sign of each kind's curvature
MAX_SPACES = 4096
MAX_DIM = 65536


class Space(NamedTuple):
    """Describes one space: its geometry (E, P or D), its dimension and its scoring function."""

    kind: str
    dim: int
    score: str

    def __str__(self) -> str:
        return f"{self.kind}{self.dim}"


def parse(signature: str, score: str = "swise") -> list[Space]:
    """Return the spaces of a signature. Those that name no scoring function get `score`."""
    spaces: list[Space] = []
    for term in signature.replace(" ", "").split(","):
        match = re.fullmatch(rf"([{''.join(SIGNS)}])([1-9]\d*)(?::(\w+))?(?:\*([1-9]\d*))?", term)
        if not match:
            raise ValueError(
                f"{term!r} is not a space. Write E (Euclidean), P (Poincaré ball) or D (projected sphere), "
                "the dimension, an optional score and an optional count, as in D100*4,E100:complex"
            )
        space, count = Space(match[1], int(match[2]), match[3] or score), int(match[4] or 1)
        if space.dim > MAX_DIM or len(spaces) + count > MAX_SPACES:
            raise ValueError(f"the limit is {MAX_SPACES} spaces of {MAX_DIM} dimensions")
        spaces += [space] * count
    return spaces
