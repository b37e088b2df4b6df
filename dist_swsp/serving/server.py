"""What serving has in common. A task says only how its questions are posed."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.answers import Answer, as_name, checked_k
from dist_swsp.batch import Bags, to_device
from dist_swsp.data.columns import Columns
from dist_swsp.data.dataset import places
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

VOCABULARY_OF = {"head": "entities", "tail": "entities", "relation": "relations", "user": "users", "items": "items"}

Listed: TypeAlias = Path | pa.Table | Sequence[Any]  # a file, or what it would hold


class Targets(NamedTuple):
    """An answer for each query."""

    bags: Bags
    untrained: np.ndarray
    unknown: np.ndarray  # whether its name is not in the data


class Scored(NamedTuple):
    """A block of records with their scores, which are NaN where training gave a record no meaning."""

    records: Sequence[tuple[Any, ...]]
    scores: np.ndarray
    unknown: list[list[str]]  # each record's names that are not in the data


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
        self,
        queries: Listed,
        k: int,
        include_known: bool,
        pool: Pool | None = None,
        explain: bool = False,
        strict: bool = False,
    ) -> Iterator[Answer]:
        """Answer in order. A query with a name that is not in the data is marked, or if `strict` is an error."""
        pool, k, untrained, unknown = pool or self.pool(), checked_k(k), 0, []
        for posed in self.pose(queries):
            untrained += int(posed.untrained.sum())
            for query in (query for query in posed.asked if "unknown" in query):
                if strict:
                    self._require_known(query)
                unknown.append(query["unknown"][0])
            yield from answer(self.model, posed, pool, k, include_known, explain)
        if untrained:
            example = (
                f" Names that are not in the data, such as {unknown[0]!r:.80}, occur in {len(unknown)}."
                if unknown
                else ""
            )
            log.warning("%d of the queries are unknown to the model, and get no results.%s", untrained, example)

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
        return Pool(Bags(to_device(among, self.group.device)), lambda found: self._describe(among[found]), among)

    def score(self, blocks: Iterable[Sequence[tuple[Any, ...]]]) -> Iterator[Scored]:
        """Score each record's last name as an answer to the rest."""
        unknown = []
        for scored in map(self._scored, blocks):
            unknown += [names[0] for names in scored.unknown if names]
            yield scored
        if unknown:
            message = "%d of the records have a name that is not in the data, such as %.80r, and get no score."
            log.warning(message, len(unknown), unknown[0])

    def targets(self, posed: Posed, names: Sequence[str]) -> Targets:
        ids, unknown = self.look_up(self.kind, names)
        return Targets(Bags(to_device(ids, self.group.device)), unknown | (ids >= self.trained[self.kind]), unknown)

    def look_up(self, vocabulary: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the names' ids, and whether each is unknown. The id 0 stands in for those that are."""
        found = places(self.dataset.name_blocks(vocabulary), names)
        return found.clip(min=0), found < 0

    def names(self, listed: Path | Iterable[Any]) -> list[str]:
        if isinstance(listed, pa.Table):
            raise UserError("Give a list of names, such as one column of this table, or a Path for a file.")
        return list(self.lines(listed).values()) if isinstance(listed, Path) else list(map(as_name, listed))

    def lines(self, path: Path) -> dict[int, str]:
        return read_names(path, self.reading.get("encoding", "utf-8"))

    def columns(self, roles: tuple[str, ...], **reading: Any) -> Columns:
        """Return the columns to read from a table: those of the training data, unless others are given."""
        settings = DataSettings.model_validate(self.reading | reading)
        return Columns.of_questions(self.dataset, roles, settings, settings.model_dump(exclude_unset=True))

    def records(self, path: Path | Location, **reading: Any) -> Iterator[list[tuple[str, ...]]]:
        """Read blocks of records to score."""
        return filter(None, read_records(path, self.columns(self.roles, **reading)))

    @torch.no_grad()
    def _scored(self, records: Sequence[tuple[Any, ...]]) -> Scored:
        for record in records:
            if not isinstance(record, tuple) or len(record) != len(self.roles) or None in record:
                raise UserError(f"Each record to score needs a {', a '.join(self.roles)}. This one is {record!r}.")
        scores, unknown, done = np.empty(len(records), np.float32), [], 0
        for posed in self.pose([self.query(dict(zip(self.roles[:-1], record, strict=False))) for record in records]):
            some = slice(done, done := done + len(posed.asked))
            targets = self.targets(posed, names := [as_name(record[-1]) for record in records[some]])
            ranker = Ranker(self.model, posed.bags, posed.relations, 0, len(posed.asked), SCORED)
            found = ranker.scores(targets.bags).cpu().numpy()
            scores[some] = np.where(posed.untrained | targets.untrained, np.nan, found)
            for query, name, missing in zip(posed.asked, names, targets.unknown.tolist(), strict=True):
                unknown.append(query.get("unknown", []) + [name] * missing)
        return Scored(records, scores, unknown)

    def _require_known(self, query: dict[str, Any]) -> None:
        """Raise the error that lists the nearest names."""
        for part, vocabulary in VOCABULARY_OF.items():
            if (given := query.get(part)) is not None:
                self.dataset.ids(vocabulary, given if isinstance(given, list) else [given])

    def _describe(self, ids: np.ndarray) -> list[Any]:
        return [{"name": name} for name in self.dataset.names(self.kind, ids)]


def mark_unknown(
    asked: Sequence[dict[str, Any]], owners: np.ndarray, names: Sequence[str], unknown: np.ndarray
) -> None:
    """Note each unknown name in the query that it belongs to, whose place is in `owners`."""
    for place in np.flatnonzero(unknown).tolist():
        asked[owners[place]].setdefault("unknown", []).append(names[place])
