"""Signatures such as `D100*4,E100`."""

import re
from typing import NamedTuple

SIGNS = {"E": 0, "P": -1, "D": 1}  # the sign of each kind's curvature
MAX_SPACES = 4096
MAX_DIM = 65536


class Space(NamedTuple):
    kind: str
    dim: int

    def __str__(self) -> str:
        return f"{self.kind}{self.dim}"


def parse(signature: str) -> list[Space]:
    spaces: list[Space] = []
    for term in signature.replace(" ", "").split(","):
        match = re.fullmatch(rf"([{''.join(SIGNS)}])([1-9]\d*)(?:\*([1-9]\d*))?", term)
        if not match:
            raise ValueError(
                f"{term!r} is not a space. Write E (Euclidean), P (Poincaré ball) or D (projected sphere), "
                "the dimension and an optional count, as in D100*4,E100"
            )
        dim, count = int(match[2]), int(match[3] or 1)
        if dim > MAX_DIM or len(spaces) + count > MAX_SPACES:
            raise ValueError(f"the limit is {MAX_SPACES} spaces of {MAX_DIM} dimensions")
        spaces += [Space(match[1], dim)] * count
    return spaces
