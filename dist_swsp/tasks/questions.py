"""Asks a trained model by name. A task says only how its questions are posed."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from dist_swsp.config.settings import DataSettings, Settings
from dist_swsp.core.answers import Answer, Threshold, as_name, checked_k
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists, Pairs, Scorer
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.lines import read_lines
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile, read_queries
from dist_swsp.evidence.calibration import Calibration
from dist_swsp.evidence.shortlist import Evidence
from dist_swsp.ranking.prediction import Pool, Posed, Predictor
from dist_swsp.tasks.labels import Labels
lazy from dist_swsp.data.seen import Seen
lazy from dist_swsp.data.sources import Source
lazy from dist_swsp.tasks.later import Later

log = logging.getLogger(__name__)

LABEL_BLOCK = 4096  # answers that get their labels in one lookup


type Listed = Path | pa.Table | Sequence[Any]  # a file, or what it would hold


class Targets(NamedTuple):
    """Holds one given answer for each query."""

    bags: Lists
    untrained: np.ndarray
    unknown: np.ndarray  # whether its name is not in the data
    documents: Any = None  # their cases, if they are free texts


class Scored(NamedTuple):
    """Holds a block of records with their scores, which are NaN where training gave a record no meaning."""

    records: Sequence[tuple[Any, ...]]
    scores: np.ndarray
    probabilities: np.ndarray  # NaN if the run is not calibrated, or they were not asked for
    unknown: list[list[str]]  # each record's names that are not in the data


@dataclass(eq=False)
class Questions(ABC):
    """Answers the queries of one trained model. All ranks must call the methods together."""

    path: Path  # of the run, for messages
    settings: Settings
    dataset: Any
    scorer: Scorer
    trained: Mapping[str, int]  # how many names at the start of each vocabulary the model knows
    evidence: Evidence | None = None
    calibration: Calibration | None = None
    reading: dict[str, Any] = field(default_factory=dict)  # the user's data.* settings for the files that they ask with
    labels: Labels | None = None

    kind: str = field(init=False)  # the vocabulary of the answers
    roles: tuple[str, ...] = field(init=False)  # the columns of a record to score, with the answer last
    forms: ClassVar[Sequence[set[str]]] = ()  # the sets of parts with which one query can be asked
    usage: ClassVar[str] = "a list or a file of queries"  # names the `forms` in error messages
    vocabulary_of: ClassVar[dict[str, str]] = {}  # the vocabulary of each part of a query that is a name
    vector_kinds: ClassVar[Sequence[str]] = ()  # the vocabularies that have vectors, the usual one first
    embeds_texts: ClassVar[bool] = False
    retrieves: ClassVar[bool] = False  # whether its vectors can serve a retrieval index

    def __post_init__(self) -> None:
        self.spaces = self.settings.model.signature

    @abstractmethod
    def pose(self, queries: Listed) -> Iterator[Posed]:
        """Turn named queries into blocks of bags and relation ids, which the model can score."""

    @abstractmethod
    def query(self, parts: dict[str, Any]) -> Any:
        """Build one query from its parts, which are one of the `forms`."""

    def title(self, answer: Mapping[str, Any]) -> str:
        """Return the heading that `swsp predict` prints above an answer."""
        return f"For {answer[self.roles[0]]}"

    def needed_records(self) -> dict[Path, tuple[str, ...]]:
        """List the shards that answering reads, each with the columns that it reads. A bundle holds no others."""
        return dict.fromkeys(self.dataset.shards(), tuple(self.dataset.columns))

    def vector_bags(self, kind: str, ids: np.ndarray) -> Lists:
        """Return the bags whose vectors are those of some names in one of the `vector_kinds`."""
        return Lists(ids)

    def embed(self, texts: Listed, as_query: bool) -> Iterator[np.ndarray]:
        """Yield blocks with a vector for each text. Only a task that sets `embeds_texts` has this."""
        raise UserError(f"{self.path} was trained on {self.dataset.noun}, and only a text model embeds texts.")

    def examples(self, records: Any, count: int) -> list[Any]:
        """Make example queries for the report from training records. If there are none, it shows neighbours."""
        return []

    def plotted(self, targets: np.ndarray) -> tuple[str, np.ndarray]:
        """Choose the names that the report draws, the most frequent first, given the targets of a large batch."""
        ids, counts = np.unique(targets, return_counts=True)
        return self.kind, ids[np.argsort(-counts, stable=True)]

    def types(self, ids: np.ndarray) -> tuple[list[str], list[int]]:
        """Return the names of the types, if there are any, and the number of the type of each plotted name."""
        return [], [0] * len(ids)

    def labels_for(self, kind: str) -> Labels | None:
        """Return the labels, unless they cannot be those of this vocabulary. A user may have the id of an item."""
        return self.labels if kind == self.kind or kind not in self.vocabulary_of.values() else None

    def relation_labels(self) -> dict[str, str]:
        """Return the label of each relation that has one."""
        return {}

    def add_labels(self, answers: Sequence[Any], labels: Labels) -> None:
        """Put the labels beside the names in some answers."""
        labels.add([result for answer in answers for result in answer["results"]])

    def labelled(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        """Yield the answers, with labels added if there are any."""
        answers = iter(answers)
        while self.labels and (block := list(islice(answers, LABEL_BLOCK))):
            self.add_labels(block, self.labels)
            yield from block
        yield from answers

    def single(self, **parts: Any) -> list[Any]:
        """Make a list of one query from its parts, in which a label may stand for a name."""
        given = {name: part for name, part in parts.items() if part is not None}
        if set(given) not in self.forms:
            raise UserError(f"{self.path} was trained on {self.dataset.noun}, so ask it with {self.usage}.")
        return [self.query(self.labels.in_query(given, self.vocabulary_of) if self.labels else given)]

    def predict(
        self,
        queries: Listed,
        k: int,
        include_known: bool,
        pool: Pool | None = None,
        explain: bool = False,
        strict: bool = False,
        threshold: Threshold = None,
        popular: bool = False,
    ) -> Iterator[Answer]:
        """Answer in order. A query with a name that is not in the data is marked, or if `strict` is an error.

        Results below the `threshold` are left out. With `popular`, an untrained query gets the most popular names.
        """
        pool, k, untrained, unknown = pool or self.pool(), checked_k(k), 0, []
        least, fill = self._least(threshold, pool), self.popular(pool, k, include_known) if popular else None
        predictor = self.predictor(pool.documents)
        for posed in (predictor.understood(posed, pool.documents) for posed in self.pose(queries)):
            untrained += int(posed.untrained.sum())
            for query in (query for query in posed.asked if "unknown" in query):
                if strict:
                    self._require_known(query)
                unknown.append(query["unknown"][0])
            answers = predictor.answer(posed, pool, k, include_known, explain)
            answers = (_from_probability(answer, least) for answer in answers) if least else answers
            yield from self.labelled(map(fill, answers) if fill else answers)
        if untrained:
            example = (
                f" Names that are not in the data, such as {unknown[0]!r:.80}, occur in {len(unknown)}."
                if unknown
                else ""
            )
            given = "the most popular items" if popular else "no results"
            log.warning("%d of the queries are unknown to the model, and get %s.%s", untrained, given, example)

    def all_users(self) -> list[Any]:
        """Return a query for each user of a recommender."""
        raise UserError(f"{self.path} was trained on {self.dataset.noun}, and has no users. Give it queries.")

    def popular(self, pool: Pool, k: int, include_known: bool) -> Callable[[Answer], Answer]:
        """Return the function that gives an untrained query the `k` most popular answers."""
        raise UserError(f"{self.path} was trained on {self.dataset.noun}, and only a recommender has popular items.")

    def later(self) -> type[Later]:
        """Return the class that measures the model on later records."""
        raise UserError(f"A model of {self.dataset.noun} cannot be measured on later ones.")

    def measure(self, file: Source, seen: Seen | None) -> dict[str, Any]:
        """Return the metrics on the records in a file, without those that the model has `seen`."""
        return self.later()(self, Location.of_file(file), seen).measure()

    @property
    def classifies(self) -> bool:
        """Whether the model gives labels to texts, so that it has a precision and a recall."""
        return False

    def require_classifier(self) -> None:
        if not self.classifies:
            raise UserError(f"{self.path} does not give labels to texts, so it has no metrics by label.")

    def classified(self, split: str) -> dict[str, Any]:
        """Return the precision, the recall and the F1 of a classifier on a split, overall and by label."""
        self.require_classifier()
        raise NotImplementedError

    def extended(self, facts: Source | None, features: Source | None, user_features: Source | None) -> Questions:
        """Return the same questions with some files of records and descriptions added, without any training."""
        files = [None if path is None else Location.of_file(path) for path in (facts, features, user_features)]
        return self.with_files(*files) if any(files) else self

    def with_files(self, *files: Location | None) -> Questions:
        """Do the work of `extended`, given at least one of its files."""
        raise UserError(f"{self.path} was trained on {self.dataset.noun}, and takes no facts or features.")

    def completion(self) -> Any:
        """Return what finds and judges missing triples."""
        raise UserError(f"{self.path} was trained on {self.dataset.noun}, and only a graph has triples.")

    def predictor(self, documents: Any = None) -> Predictor:
        """Return what answers with names, or with some documents. The evidence serves only the kind that it learned."""
        evidence = self.evidence if self.evidence and self.evidence.experts.of_documents == bool(documents) else None
        return Predictor(self.scorer, self.spaces, self.trained[self.kind], self._shown, evidence, self.calibration)

    def pool(
        self, candidates: Listed | None = None, documents: Listed | None = None, exclude: Listed | None = None
    ) -> Pool:
        """Return what the answers are chosen from: all trained names or the `candidates`, less those to `exclude`."""
        if documents is not None:
            raise UserError(f"{self.path} was trained on {self.dataset.noun}, and cannot search documents.")
        if candidates is None and exclude is None:
            return Pool(self.trained[self.kind], self._describe)
        among = np.arange(self.trained[self.kind]) if candidates is None else self._trained_among(candidates)
        if exclude is not None:
            ids = self.dataset.find(self.kind, names := self.names(exclude))
            if unknown := [names[place] for place in np.flatnonzero(ids < 0)]:
                log.warning("%d of the names to exclude, such as %.80r, are not in the data.", len(unknown), unknown[0])
            if not len(among := np.setdiff1d(among, ids)):
                raise UserError("All candidates are excluded.")
        return Pool(Lists(among), lambda found: self._describe(among[found]), among)

    def _trained_among(self, candidates: Listed) -> np.ndarray:
        listed = np.unique(self.dataset.ids(self.kind, self.names(candidates)))
        if not len(among := listed[listed < self.trained[self.kind]]):
            raise UserError("The model was trained on none of the candidates.")
        if len(among) < len(listed):
            log.warning("%d of the candidates were never trained, and are left out.", len(listed) - len(among))
        return among

    def score(self, blocks: Iterable[Sequence[tuple[Any, ...]]], with_chances: bool = False) -> Iterator[Scored]:
        """Score each record's last name as an answer to the rest."""
        unknown = []
        for scored in (self._scored(block, with_chances) for block in blocks):
            unknown += [names[0] for names in scored.unknown if names]
            yield scored
        if unknown:
            message = "%d of the records have a name that is not in the data, such as %.80r, and get no score."
            log.warning(message, len(unknown), unknown[0])

    def score_each(self, blocks: Iterable[Sequence[Any]], with_chances: bool = True) -> Iterator[dict[str, Any]]:
        """Yield each record with its score, as `swsp score --json` prints it."""
        for records, scores, chances, unknown in self.score(blocks, with_chances):
            for record, score, chance, names in zip(records, scores.tolist(), chances.tolist(), unknown, strict=True):
                found: dict[str, Any] = dict(zip(self.roles, map(as_name, record), strict=True))
                found |= {"unknown": names} if names else {}
                found |= {"untrained": math.isnan(score), "score": None if math.isnan(score) else score}
                yield found if math.isnan(chance) else found | {"probability": chance}

    def targets(self, relations: np.ndarray, names: Sequence[str]) -> Targets:
        """Return the named answers to queries with these relations, in the form that the model scores."""
        ids, unknown = self.look_up(self.kind, names)
        return Targets(Lists(ids), unknown | (ids >= self.trained[self.kind]), unknown)

    def look_up(self, vocabulary: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the names' ids, and whether each is unknown. The id 0 stands in for those that are."""
        found = self.dataset.find(vocabulary, names)
        return found.clip(min=0), found < 0

    def names(self, listed: Path | Iterable[Any]) -> list[str]:
        """Return the names in a list, or in a file with one name a line."""
        if isinstance(listed, pa.Table):
            raise UserError("Give a list of names, such as one column of this table, or a Path for a file.")
        return list(self.lines(listed).values()) if isinstance(listed, Path) else list(map(as_name, listed))

    def lines(self, path: Path) -> dict[int, str]:
        """Return the lines of a file that are not blank, by number, without the white space around them."""
        if kind := {".parquet": "Parquet", ".jsonl": "JSON Lines"}.get((file := Location.of_file(path)).ending):
            raise UserError(f"{file} is {kind}, and should be text with one entry a line.")
        blocks = read_lines(file, self.reading.get("encoding", "utf-8"))
        lines = chain.from_iterable(block.to_pylist() for block, _ in blocks)
        if not (found := {number: name for number, line in enumerate(lines, 1) if (name := line.strip())}):
            raise UserError(f"{path} is empty.")
        return found

    def table(self, queries: Path | pa.Table, roles: tuple[str, ...]) -> pa.Table | None:
        """Return the queries as a table, or None if they are a file of plain lines."""
        return read_queries(Location.of_file(queries), self.columns(roles)) if isinstance(queries, Path) else queries

    def cells(self, table: pa.Table, roles: tuple[str, ...]) -> list[list[Any] | None]:
        """Return the cells of each role in a table of queries, or None for a role that has no column."""
        places = (self.columns(roles).place_in_queries(table.column_names, role) for role in roles)
        return [None if place is None else list(map(_restore_integer, table[place].to_pylist())) for place in places]

    def columns(self, roles: tuple[str, ...], **reading: Any) -> Columns:
        """Return the columns to read from a table: those of the training data, unless others are given."""
        settings = DataSettings.model_validate(self.reading | reading)
        return Columns.of_questions(self.dataset, self.roles, roles, settings, settings.model_dump(exclude_unset=True))

    def records(self, path: Path | Location, **reading: Any) -> Iterator[list[tuple[str, ...]]]:
        """Read blocks of records to score."""
        for block in filter(len, RecordFile(Location.of_file(path), self.columns(self.roles, **reading))):
            yield list(zip(*(block[role].to_pylist() for role in self.roles), strict=True))

    def _scored(self, records: Sequence[tuple[Any, ...]], with_chances: bool) -> Scored:
        """Score some records. Those that pose the same query share its work."""
        places: dict[str, list[int]] = {}
        for place, record in enumerate(records):
            if not isinstance(record, tuple) or len(record) != len(self.roles) or None in record:
                raise UserError(f"Each record to score needs a {', a '.join(self.roles)}. This one is {record!r}.")
            places.setdefault(repr(record[:-1]), []).append(place)
        found, unknown = np.full((2, len(records)), np.nan, np.float32), [list[str]() for _ in records]
        queries = [self.query(dict(zip(self.roles[:-1], records[some[0]], strict=False))) for some in places.values()]
        groups = iter(places.values())
        for posed in self.pose(queries):
            of_queries = list(islice(groups, len(posed.asked)))
            rows, query = np.concatenate(of_queries), np.arange(len(of_queries)).repeat(list(map(len, of_queries)))
            targets = self.targets(posed.relations[query], names := [as_name(records[row][-1]) for row in rows])
            predictor = self.predictor(targets.documents)
            valid = ~(predictor.understood(posed, targets.documents).untrained[query] | targets.untrained)
            if targets.documents:
                both = predictor.scores_of_documents(posed, query, targets.bags, targets.documents)
                found[:, rows] = np.where(valid, both, np.nan)
            elif valid.any():
                pairs = Pairs(query[valid], targets.bags.ids[valid])
                found[:, rows[valid]] = predictor.scores(posed, pairs, with_chances)
            for row, number, name, missing in zip(rows, query.tolist(), names, targets.unknown.tolist(), strict=True):
                unknown[row] = posed.asked[number].get("unknown", []) + [name] * missing
        return Scored(records, found[0], found[1], unknown)

    def _least(self, threshold: Threshold, pool: Pool) -> float:
        """Return the least probability of a result."""
        if threshold is None:
            return 0
        if threshold != "auto" and (
            isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= threshold <= 1
        ):
            raise UserError(f"A threshold is a probability from 0 to 1, or 'auto', and not {threshold!r:.80}.")
        if not self.calibration:
            raise UserError(f"{self.path} has no probabilities for a threshold. They are fitted on validation data.")
        if self.calibration.has_rivals != (pool.documents is None):
            raise UserError(f"{self.path} has no probabilities for this kind of answer, so no threshold applies.")
        return self.calibration.threshold if threshold == "auto" else float(threshold)

    def _require_known(self, query: dict[str, Any]) -> None:
        """Raise an error for a name that is not in the data, and suggest the nearest names."""
        for part, vocabulary in self.vocabulary_of.items():
            if (given := query.get(part)) is not None:
                self.dataset.ids(vocabulary, given if isinstance(given, list) else [given])

    @cached_property
    def _tokens(self) -> list[str]:
        return self.dataset.encoding(self.kind).tokens

    def _shown(self, vocabulary: str, ids: Sequence[int]) -> list[str]:
        """Return the labels of some ids, or else their names."""
        if vocabulary == "features":
            return [self._tokens[token] for token in ids]
        names, labels = self.dataset.names(vocabulary, ids), self.labels_for(vocabulary)
        return [label or name for name, label in zip(names, labels.of(names), strict=True)] if labels else names

    def _describe(self, ids: np.ndarray) -> list[Any]:
        return [{"name": name} for name in self.dataset.names(self.kind, ids)]


def mark_unknown(
    asked: Sequence[dict[str, Any]], owners: np.ndarray, names: Sequence[str], unknown: np.ndarray
) -> None:
    """Record each unknown name in its query. `owners` gives each name's query."""
    for place in np.flatnonzero(unknown).tolist():
        asked[owners[place]].setdefault("unknown", []).append(names[place])


def _from_probability(answer: Answer, least: float) -> Answer:
    return answer | {"results": [result for result in answer["results"] if result["probability"] >= least]}


def _restore_integer(cell: Any) -> Any:
    """Turn a whole float into an integer, since pandas holds integers as floats where some are missing."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
