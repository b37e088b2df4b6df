"""Prepares data, trains models and queries them from Python.

It needs no launcher. A mistake in the input or the settings raises `UserError`.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import numpy as np

from dist_swsp.config.recipes import Override, flatten, load_engine_settings
from dist_swsp.config.settings import DataSettings, Settings
from dist_swsp.core.answers import Answer, Result
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.reading import memory
from dist_swsp.data.reading.location import Location
from dist_swsp.serving.catalogue import Catalogue
from dist_swsp.serving.neighbours import neighbours
from dist_swsp.serving.opening import open_stored
from dist_swsp.tasks.labels import Labels
from dist_swsp.tasks.questions import Listed
lazy from dist_swsp.parallel.interrupts import handlers_restored
lazy from dist_swsp.parallel.launch import joined_by_script
lazy from dist_swsp.serving.export import export
lazy from dist_swsp.training.preparing import prepare_dataset

log = logging.getLogger("dist_swsp")

PathLike = str | os.PathLike[str]
Data = PathLike | Dataset | Any  # also a pandas or Arrow table, or a dict of those for train, valid and test
Name = str | int
Format = Literal["parquet", "tsv", "word2vec", "projector", "bundle"]


def prepare(
    data: Data,
    out: PathLike,
    *,
    task: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    features: Data | None = None,
    user_features: Data | None = None,
) -> Dataset:
    """Convert raw data into a prepared dataset in the new folder `out`, and return that dataset.

    `data` is a path or a URI, a pandas or Arrow table, or a dict of tables for "train", "valid" and "test". `task` is
    "kg" (the default), "rec" or "text". `config` is a YAML recipe, or the name of a shipped one. `settings` replace the
    recipe's, as in {"data.holdout": 0.1}.

    `features` describe entities or items, and `user_features` users. Each is a path or a table.
    """
    with _readable(data) as source, _described(features=features, user_features=user_features) as files:
        dataset = prepare_dataset(source, Path(out), _path(config), _overrides(settings, task) + files)
    log.info("%s", dataset.summary())
    return dataset


def train(
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    task: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    features: Data | None = None,
    user_features: Data | None = None,
    resume: bool = False,
) -> Model:
    """Train a model in this process, measure it, and return it.

    `data` is a prepared dataset or anything that `prepare` reads. Without it, a small graph is generated. The run is
    written to `out`, or to a new folder under runs/. With `resume`, the run in `out` is started, continued or finished.

    `task`, `config`, `settings` and the features work as in `prepare`, for example settings={"train.epochs": 5}.
    Under a launcher, all ranks must call it together.
    """
    if resume and not out:
        raise UserError("resume needs out, the run to continue.")
    with (
        _readable(data) as source,
        _described(features=features, user_features=user_features) as files,
        handlers_restored(),
        joined_by_script() as group,
    ):
        from dist_swsp.training import job  # DeepSpeed is slow to import, and `load` does without it
        from dist_swsp.training.request import Request

        request = Request(
            source, _path(out), _path(config), _overrides(settings, task) + files, load_engine_settings(), resume
        )
        return Model(job.train(request, group)[0].path)


def load(run: PathLike, labels: Data | None = None, evidence: bool = True) -> Model:
    """Open the trained model in the folder `run`, which may also be a bundle.

    `labels` give a text to show beside each name, such as a film's title. They are a mapping, or a file or a table with
    two columns. Without `evidence`, only the embeddings answer.
    """
    return Model(run, labels, evidence)


class Model:
    """A trained model that answers queries by name. `train` and `load` return one.

    Wherever a method takes a list, it also takes the `Path` of a file with the same content. The attribute `path` is
    the run's folder, and `settings` holds the settings that it was trained with.
    """

    def __init__(self, run: PathLike, labels: Data | None = None, evidence: bool = True) -> None:
        self._run = open_stored(Path(run).absolute())
        self._questions = self._run.questions(resident=True, evidence=evidence)
        self._questions.labels = None if labels is None else _labels(labels, self._run.dataset)
        self._catalogue = cache(partial(Catalogue, self._questions))
        self.path: Path = self._run.path
        self.settings: Settings = self._run.settings

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r}, task={self.settings.task!r}, spaces={self.settings.model.spaces!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the run's path and the labels. The process that receives them loads the run itself."""
        if self._questions.dataset is not self._run.dataset:
            raise TypeError("An extended model cannot be pickled. Pickle the model that it came from.")
        return type(self), (self.path, self._questions.labels, bool(self._questions.evidence))

    @property
    def metrics(self) -> dict[str, Any]:
        """The run's validation, test and training metrics, as metrics.json holds them."""
        return self._run.read_metrics()

    def extended(self, facts: Data | None = None, features: Data | None = None) -> Self:
        """Return a model that also knows some things that came after training. This one does not change.

        `facts` are more triples or interactions, and `features` describe new entities or items. Each is a file or a
        table.
        """
        model = object.__new__(type(self))  # `copy` would load the run again, as pickle does
        vars(model).update(vars(self))
        with _readable(facts) as records, _readable(features) as descriptions:
            model._questions = self._questions.extended(records, descriptions)
        return model

    def predict(
        self,
        head: Name | None = None,
        relation: Name | None = None,
        tail: Name | None = None,
        *,
        user: Name | None = None,
        items: Iterable[Name] | None = None,
        text: str | None = None,
        k: int = 10,
        include_known: bool = False,
        candidates: Path | Iterable[Name] | None = None,
        documents: Path | Iterable[str] | None = None,
        explain: bool = False,
        facts: Data | None = None,
        features: Data | None = None,
    ) -> Answer:
        """Return the `k` best answers to one query, as a dict whose "results" have names and scores.

        Ask a graph with `relation` and either `head` or `tail`. Ask a recommender with `user`, or with the `items` of a
        new user. Ask a text model with `text`.

        Answers that the data already has are left out unless `include_known` is set. `candidates` limits the answers to
        some names, and `documents` are texts for a text model to search. `explain` adds the evidence and the spaces
        behind each score. `facts` and `features` are used for this call, as `extended` describes.
        """
        parts = {"head": head, "relation": relation, "tail": tail, "user": user, "items": items, "text": text}
        model = self.extended(facts, features)
        query = model._questions.single(**parts)
        (found,) = model._answers(query, k, include_known, candidates, documents, explain, strict=True)
        return found

    def predict_many(
        self,
        queries: Path | Iterable[Any],
        *,
        k: int = 10,
        include_known: bool = False,
        candidates: Path | Iterable[Name] | None = None,
        documents: Path | Iterable[str] | None = None,
        explain: bool = False,
        facts: Data | None = None,
        features: Data | None = None,
    ) -> Iterator[Answer]:
        """Yield an answer to each query, in order. The options are those of `predict`.

        A query is (head, relation, None) or (None, relation, tail), a user, a list of items, or a text. `queries` may
        also be a table. If a query has names that are not in the data, its answer lists them as "unknown" and has no
        results.
        """
        return self.extended(facts, features)._answers(
            queries, k, include_known, candidates, documents, explain, strict=False
        )

    def explain(
        self, head: Name | None = None, relation: Name | None = None, tail: Name | None = None, **options: Any
    ) -> Answer:
        """Answer a query as `predict` does, and add the spaces, weights and scores behind each result.

        Given a head, a relation and a tail, it explains the score of that one triple.
        """
        if head is None or tail is None:
            return self.predict(head, relation, tail, explain=True, **options)
        tail = labels.name(self._questions.kind, tail) if (labels := self._questions.labels) else tail
        found = self.predict(head, relation, explain=True, candidates=[tail], include_known=True)
        found["untrained"] = not found["results"]  # also if the tail has the wrong type
        return found

    def score(self, records: Any, columns: Sequence[Name] | None = None) -> np.ndarray:
        """Return an array with the score of each record, or NaN where the model was not trained on it.

        A record is (head, relation, tail), (user, item) or (text, label). `records` may also be a table or a file, and
        then `columns` chooses its columns.
        """
        if not _is_table(records):
            return self._scores([list(map(_as_record, records))])
        with _readable(records) as source:
            return self._scores(self._questions.records(source, **({"columns": columns} if columns else {})))

    def neighbours(self, name: Name, k: int = 10, of: str | None = None) -> list[Result]:
        """Return the `k` names that are nearest to `name` in the model's geometry, with their scores.

        `of` chooses the kind of name: "entities", "items" or "words", which are the defaults, or "users" or "labels".
        """
        return neighbours(self._catalogue(of), name, k)

    neighbors = neighbours

    def embed(self, names: Path | Iterable[Name], of: str | None = None) -> np.ndarray:
        """Return an array with a vector for each name, as `export` writes it.

        `of` chooses the kind of name, as in `neighbours`. Without it, a text model embeds whole texts.
        """
        listed, width = _listed(names), sum(space.dim for space in self.settings.model.signature)
        if self._questions.embeds_texts and not of:
            blocks = list(self._questions.embed(listed, as_query=True))
        elif named := self._questions.names(listed):
            catalogue = self._catalogue(of)
            blocks = [catalogue.matrix(catalogue.bags(catalogue.ids(named)))]
        else:
            blocks = []
        return np.concatenate(blocks) if blocks else np.zeros((0, width), np.float32)

    def export(
        self,
        out: PathLike,
        format: Format | None = None,
        of: str | None = None,
        retrieval: bool = False,
        quantise: bool = False,
    ) -> str:
        """Write all names of one kind and their vectors to `out`, and return a description of the coordinates.

        `format` is "parquet", "tsv", "word2vec" or "projector", and by default follows the ending of `out`. `of`
        chooses the kind of name, as in `neighbours`. With `retrieval`, a recommender writes vectors whose inner
        products are its scores.

        The format "bundle" writes the whole model, for `load` to open without torch. `quantise` makes that smaller.
        """
        return export(self._questions, Path(out), format, of, retrieval, quantise)

    def report(self, out: PathLike = "report.html") -> None:
        """Write a self-contained HTML page with the run's metrics, learning curves, routing and example answers."""
        from dist_swsp.serving.report import page  # matplotlib is slow to import

        page.write([self.path], Path(out), lambda _: self._questions.labels)

    def _answers(
        self, queries: Any, k: int, include_known: bool, candidates: Any, documents: Any, explain: bool, strict: bool
    ) -> Iterator[Answer]:
        pool = self._questions.pool(*(None if given is None else _listed(given) for given in (candidates, documents)))
        return self._questions.predict(_listed(queries), k, include_known, pool, explain, strict)

    def _scores(self, blocks: Iterable[Sequence[Any]]) -> np.ndarray:
        return np.concatenate([scored.scores for scored in self._questions.score(blocks)] or [np.zeros(0, np.float32)])


@contextmanager
def _readable(data: Data | None) -> Iterator[Any]:
    """Yield a location from which `data` can be read, and make sure that the log is shown."""
    if not log.hasHandlers():  # the counts of repeats and leaks should be seen
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    if data is None or isinstance(data, str | os.PathLike | Dataset):
        yield data.path if isinstance(data, Dataset) else data and os.fspath(data)
    else:
        with memory.as_files(data) as location:
            yield location


@contextmanager
def _described(**tables: Data | None) -> Iterator[tuple[Override, ...]]:
    """Yield the settings that name some tables of features. One that is in memory becomes a scratch file."""
    with TemporaryDirectory() as scratch:
        files = dict[str, PathLike]()
        for name, table in tables.items():
            if isinstance(table, str | os.PathLike):
                files[name] = table
            elif table is not None:
                files[name] = Path(scratch, f"{name}.parquet")
                memory.write(table, Path(files[name]))
        yield tuple((f"data.{name}", os.fspath(file)) for name, file in files.items())


def _overrides(settings: Mapping[str, Any] | None, task: str | None) -> tuple[Override, ...]:
    pairs = flatten(dict(settings or {}) | ({"task": task} if task else {}))
    return tuple((key, os.fspath(value) if isinstance(value, os.PathLike) else value) for key, value in pairs)


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _listed(given: Path | Iterable[Any]) -> Listed:
    if isinstance(given, str):
        raise UserError("Give a list, or a Path for a file, and not a str.")
    if hasattr(given, "columns"):
        return memory.as_table(given)
    return given if isinstance(given, Path) else list(given)


def _as_record(row: Any) -> Any:
    return tuple(row) if isinstance(row, Iterable) and not isinstance(row, str | dict) else row


def _is_table(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or hasattr(given, "columns")


def _labels(given: Any, dataset: Dataset) -> Labels:
    if isinstance(given, Labels):
        return given
    if not _is_table(given):
        return Labels(dict(given), DataSettings.model_validate({}), dataset)
    with _readable(given) as source:
        return Labels(Location.of_file(source), DataSettings.model_validate({}), dataset)
