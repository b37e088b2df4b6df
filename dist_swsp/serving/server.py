"""What serving has in common. A task says only how its questions are posed."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dist_swsp.answers import Answer, as_name, checked_k
from dist_swsp.batch import Bags, to_device
from dist_swsp.data.location import Location
from dist_swsp.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.prediction import Pool, Posed, answer
from dist_swsp.ranking.ranker import Ranker, made_ready
from dist_swsp.run import Run
from dist_swsp.serving.files import read_names, read_records
from dist_swsp.settings import DataSettings

log = logging.getLogger(__name__)

RESIDENT = 2**28  # numbers in the tables of a model that is held in memory, where they take three times the room
SCORED = 128  # pairs in a tile

Listed = Path | Sequence[Any]  # a file, or what it would hold


class Server(ABC):
    """Its methods are collective. A `resident` one holds a small model in memory, to answer single queries at once."""

    kind: str  # the vocabulary of the answers
    roles: tuple[str, ...]  # of the names in a record that is scored, the answer last
    forms: tuple[set[str], ...]  # the ways to ask one query
    usage: str

    def __init__(self, run: Run, group: Group, resident: bool) -> None:
        self.run, self.dataset, self.group, source = run, run.dataset, group, group.once(run.serving)
        self.trained, self.model = run.trained(source), run.open_model(source, group, RESIDENT * resident)
        self.resident = resident and not self.model.tables[0].read
        self.reading: dict[str, Any] = {}  # the user's data.* settings for the files that they ask with
        self._ready = cache(lambda: made_ready(self.model, self.trained[self.kind]) if self.resident else ())

    @abstractmethod
    def pose(self, queries: Listed) -> Iterator[Posed]: ...

    @abstractmethod
    def query(self, parts: dict[str, Any]) -> Any:
        """One of `queries`, from its parts in one of the `forms`."""

    def single(self, **parts: Any) -> list[Any]:
        given = {name: part for name, part in parts.items() if part is not None}
        if set(given) not in self.forms:
            raise UserError(f"{self.run.path} was trained on {self.dataset.noun}, so ask it with {self.usage}.")
        return [self.query(given)]

    def predict(
        self, queries: Listed, k: int, include_known: bool, pool: Pool | None = None, explain: bool = False
    ) -> Iterator[Answer]:
        pool, k, untrained = pool or self.pool(), checked_k(k), 0
        for posed in self.pose(queries):
            untrained += int(posed.untrained.sum())
            yield from answer(self.model, posed, pool, k, include_known, explain)
        if untrained:
            log.warning("%d of the queries are unknown to the model, and get no results.", untrained)

    def pool(self, candidates: Listed | None = None, documents: Listed | None = None) -> Pool:
        """All trained names, or those among the `candidates`."""
        if documents is not None:
            raise UserError(f"{self.run.path} was trained on {self.dataset.noun}, and cannot search documents.")
        if candidates is None:
            return Pool(self.trained[self.kind], self._describe, ready=self._ready)
        listed = np.unique(self.dataset.ids(self.kind, self.names(candidates)))
        if not len(among := listed[listed < self.trained[self.kind]]):
            raise UserError("The model was trained on none of the candidates.")
        if len(among) < len(listed):
            log.warning("%d of the candidates were never trained, and are left out.", len(listed) - len(among))
        return Pool(Bags(to_device(among, self.group.device)), lambda places: self._describe(among[places]), among)

    @torch.no_grad()
    def score(self, records: Sequence[tuple[Any, ...]]) -> np.ndarray:
        """Each record's last name as an answer to the rest. NaN where training gave that no meaning."""
        for record in records:
            if not isinstance(record, tuple) or len(record) != len(self.roles) or None in record:
                raise UserError(f"Each record to score needs a {', a '.join(self.roles)}. This one is {record!r}.")
        scores, done = np.empty(len(records), np.float32), 0
        for posed in self.pose([self.query(dict(zip(self.roles[:-1], record, strict=False))) for record in records]):
            some = slice(done, done := done + len(posed.asked))
            targets, untrained = self.targets(posed, [as_name(record[-1]) for record in records[some]])
            ranker = Ranker(self.model, posed.bags, posed.relations, 0, len(posed.asked), SCORED)
            scores[some] = np.where(posed.untrained | untrained, np.nan, ranker.scores(targets).cpu().numpy())
        return scores

    def targets(self, posed: Posed, names: Sequence[str]) -> tuple[Bags, np.ndarray]:
        """An answer for each query, and whether the model was not trained for it."""
        ids = self.dataset.ids(self.kind, names)
        return Bags(to_device(ids, self.group.device)), ids >= self.trained[self.kind]

    def names(self, listed: Path | Iterable[Any]) -> list[str]:
        return list(self.lines(listed).values()) if isinstance(listed, Path) else list(map(as_name, listed))

    def lines(self, path: Path) -> dict[int, str]:
        return read_names(path, self.reading.get("encoding", "utf-8"))

    def records(self, path: Path | Location, **reading: Any) -> Iterator[list[tuple[str, ...]]]:
        """To score. Their columns are those of the training data, unless others are given."""
        given = {"columns": self.dataset.settings.columns} | self.reading | reading
        return filter(None, read_records(path, self.roles, DataSettings.model_validate(given)))

    def _describe(self, ids: np.ndarray) -> list[Any]:
        return [{"name": name} for name in self.dataset.names(self.kind, ids)]
