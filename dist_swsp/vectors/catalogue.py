"""The names that a run has vectors for, and those vectors, a block at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.batch import Bags, to_device
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.interactions import History, queries_for
from dist_swsp.errors import UserError
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.run import Run
from dist_swsp.text.pairs import query_shift

KINDS = {"kg": ("entities",), "rec": ("items", "users"), "text": ("words", "labels")}  # the usual one first
QUERIES = "users", "words"  # the others are what is ranked
NUMBERS = 2**22  # in a block


class Catalogue:
    """One kind of name, such as `items`. Those that the model was never trained on are not in it."""

    def __init__(self, run: Run, kind: str | None, model: SwitchSpaces | None = None) -> None:
        self.run, self.dataset, source = run, run.dataset, run.serving()
        self.trained = trained = run.trained(source)
        kinds = [name for name in KINDS[self.dataset.task] if trained[name]]
        if kind and kind not in kinds:
            raise UserError(f"{run.path} has vectors of {' and '.join(kinds)}, and none of {kind}.")
        self.kind = kind or kinds[0]
        self.size, self.model = trained[self.kind], model or run.open_model(source, Group())

    def ids(self, names: Sequence[str]) -> np.ndarray:
        try:
            found = self.dataset.ids(self.kind, names)
        except UserError as error:
            others = [f"--of {kind}" for kind in KINDS[self.dataset.task] if kind != self.kind and self.trained[kind]]
            raise UserError(error.message + "".join(f" There is also {other}." for other in others)) from None
        for place in np.flatnonzero(found >= self.size).tolist():
            raise UserError(f"{names[place]!r} occurs only in held-out data, so the model has no vector for it.")
        return found

    def blocks(self) -> Iterator[tuple[pa.Array, Bags]]:
        done = 0
        for names in self.dataset.name_blocks(self.kind, max(NUMBERS // sum(s.dim for s in self.model.spaces), 1)):
            if not len(names := names[: self.size - done]):
                return
            yield names, self.bags(np.arange(done, done := done + len(names)))

    def bags(self, ids: np.ndarray) -> Bags:
        device, info = self.model.group.device, self.dataset.info
        if self.kind == "users":
            return queries_for(ids, self._history, self.run.settings, device, self.trained["items"])
        if self.kind == "words":
            ids = ids + info["labels"] + query_shift(self.run.settings.model, self.dataset.all_names)
        return Bags(to_device(ids, device))

    @torch.no_grad()
    def vectors(self, bags: Bags) -> list[torch.Tensor]:
        return self.model.vectors(bags)

    @cached_property
    def _history(self) -> History:
        return History(self.dataset, SPLITS)
