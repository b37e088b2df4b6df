"""Lists the names that a run has vectors for, and reads those vectors a block at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists
from dist_swsp.tasks.questions import Questions

NUMBERS = 2**22  # in a block


class Catalogue:
    """Holds the trained names of one kind, such as `items`, and gives their vectors."""

    def __init__(self, questions: Questions, kind: str | None) -> None:
        self.questions, self.dataset, self.spaces = questions, questions.dataset, questions.spaces
        self.kinds = [name for name in questions.vector_kinds or [questions.kind] if questions.trained[name]]
        if kind and kind not in self.kinds:
            raise UserError(f"{questions.path} has vectors of {' and '.join(self.kinds)}, and none of {kind}.")
        self.kind = kind or self.kinds[0]
        self.size, self.bags = questions.trained[self.kind], partial(questions.vector_bags, self.kind)
        self.block_size = max(NUMBERS // sum(space.dim for space in self.spaces), 1)

    def ids(self, names: Sequence[str]) -> np.ndarray:
        """Return the ids of some names, and refuse a name that is unknown or was never trained."""
        try:
            found = self.dataset.ids(self.kind, names)
        except UserError as error:
            others = [f"--of {kind}" for kind in self.kinds if kind != self.kind]
            raise UserError(error.message + "".join(f" There is also {other}." for other in others)) from None
        for place in np.flatnonzero(found >= self.size).tolist():
            raise UserError(f"{names[place]!r} occurs only in held-out data, so the model has no vector for it.")
        return found

    def blocks(self) -> Iterator[tuple[pa.Array, Lists]]:
        """Yield all names in the order of their ids, a block at a time, with the bags that give their vectors."""
        done = 0
        for names in self.dataset.name_blocks(self.kind, self.block_size):
            if not len(names := names[: self.size - done]):
                return
            yield names, self.bags(np.arange(done, done := done + len(names)))

    def vectors(self, bags: Lists) -> list[np.ndarray]:
        """Return the bags' vectors as one array for each space."""
        return self.questions.scorer.vectors(bags)

    def matrix(self, bags: Lists) -> np.ndarray:
        """Return a row for each bag, with its vectors in all spaces side by side."""
        return np.hstack(self.vectors(bags))
