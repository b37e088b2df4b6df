"""Queries a trained model from Python."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from dist_swsp.api.inputs import (
    Data,
    Name,
    PathLike,
    as_labels,
    as_listed,
    as_record,
    is_table,
    readable,
)
from dist_swsp.config.settings import Settings
from dist_swsp.core.answers import Answer, Result, Threshold, Triple
from dist_swsp.core.errors import UserError
from dist_swsp.ranking.prediction import Pool
from dist_swsp.serving.catalogue import Catalogue
from dist_swsp.serving.neighbours import neighbours, neighbours_of
from dist_swsp.serving.opening import open_stored
from dist_swsp.tasks.questions import Questions
lazy from dist_swsp.serving import tables
lazy from dist_swsp.serving.export import export

if TYPE_CHECKING:
    from pandas import DataFrame

Format = Literal["parquet", "tsv", "word2vec", "projector", "bundle"]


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
        self._questions.labels = None if labels is None else as_labels(labels, self._run.dataset)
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

    def extended(
        self, facts: Data | None = None, features: Data | None = None, user_features: Data | None = None
    ) -> Self:
        """Return a model that also knows some things that came after training. This one does not change.

        `facts` are more triples or interactions, `features` describe new entities or items, and `user_features` new
        users. Each is a file or a table.
        """
        model = object.__new__(type(self))  # `copy` would load the run again, as pickle does
        vars(model).update(vars(self))
        with readable(facts) as records, readable(features) as things, readable(user_features) as users:
            model._questions = self._questions.extended(records, things, users)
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
        exclude: Path | Iterable[Name] | None = None,
        threshold: Threshold = None,
        popular: bool = False,
        facts: Data | None = None,
        features: Data | None = None,
        user_features: Data | None = None,
    ) -> Answer:
        """Return the `k` best answers to one query, as a dict whose "results" have names and scores.

        Ask a graph with `relation` and either `head` or `tail`. Ask a recommender with `user`, or with the `items` of a
        new user. Ask a text model with `text`.

        Answers that the data already has are left out unless `include_known` is set. `candidates` limits the answers to
        some names, and `documents` are texts for a text model to search. `explain` adds the evidence and the spaces
        behind each score. `facts` and the features are used for this call, as `extended` describes.

        `exclude` lists names that are never answers. `threshold` keeps only the results with at least that probability,
        and "auto" is the one that suited the held-out data best. With `popular`, a user whom the model does not know
        gets the most popular items.
        """
        parts = {"head": head, "relation": relation, "tail": tail, "user": user, "items": items, "text": text}
        questions = self.extended(facts, features, user_features)._questions
        query, pool = questions.single(**parts), _pool(questions, candidates, documents, exclude)
        (found,) = questions.predict(query, k, include_known, pool, explain, not popular, threshold, popular)
        return found

    def predict_many(
        self,
        queries: Path | Iterable[Any] | None = None,
        *,
        k: int = 10,
        include_known: bool = False,
        candidates: Path | Iterable[Name] | None = None,
        documents: Path | Iterable[str] | None = None,
        explain: bool = False,
        exclude: Path | Iterable[Name] | None = None,
        threshold: Threshold = None,
        popular: bool = False,
        facts: Data | None = None,
        features: Data | None = None,
        user_features: Data | None = None,
    ) -> Iterator[Answer]:
        """Yield an answer to each query, in order. The options are those of `predict`.

        A query is (head, relation, None) or (None, relation, tail), a user, a list of items, or a text. `queries` may
        also be a table. If a query has names that are not in the data, its answer lists them as "unknown" and has no
        results. Without `queries`, a recommender answers all of its users.
        """
        questions = self.extended(facts, features, user_features)._questions
        asked = questions.all_users() if queries is None else as_listed(queries)
        pool = _pool(questions, candidates, documents, exclude)
        return questions.predict(asked, k, include_known, pool, explain, False, threshold, popular)

    def predict_frame(self, queries: Path | Iterable[Any] | None = None, **options: Any) -> DataFrame:
        """Answer as `predict_many` does, in a pandas data frame with a row for each result."""
        extras = options.get("documents") is not None, options.get("explain", False), options.get("popular", False)
        return tables.of_answers(self._questions, self.predict_many(queries, **options), *extras).frame()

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
        blocks = [scored.scores for scored in self._questions.score(self._records(records, columns))]
        return np.concatenate(blocks or [np.zeros(0, np.float32)])

    def score_many(self, records: Any, columns: Sequence[Name] | None = None) -> Iterator[dict[str, Any]]:
        """Yield each record as a dict with its "score" and its "probability". The arguments are those of `score`."""
        return self._questions.score_each(self._records(records, columns))

    def score_frame(self, records: Any, columns: Sequence[Name] | None = None) -> DataFrame:
        """Score as `score_many` does, in a pandas data frame with a row for each record."""
        return tables.of_scores(self._questions, self.score_many(records, columns)).frame()

    def complete(
        self, k: int = 20, relations: Iterable[Name] | Name = (), head: Name | None = None, tail: Name | None = None
    ) -> list[Triple]:
        """Return the `k` likeliest triples that a graph lacks, as dicts that `pandas.DataFrame` takes.

        They are those of some `relations`, or those from a `head` to a `tail`, or by default any.
        """
        completion, named = (
            self._questions.completion(),
            [relations] if isinstance(relations, str | int) else list(relations),
        )
        return completion.missing(k, named) if head is None and tail is None else completion.between(head, tail, k)

    def verify(
        self, triples: Any, examples: Data | None = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """Return each triple as a dict with its "probability", and "true" if that reaches the `threshold`.

        `triples` are given as to `score`. `examples` is a table of triples in which a column marks the false ones.
        """
        listed = [triple for block in self._records(triples, None) for triple in block]
        with readable(examples) as source:
            return self._questions.completion().verify(listed, source, threshold)

    def evaluate(self, data: Data) -> dict[str, Any]:
        """Return the metrics on records that came after training, which are a file or a table."""
        if self._questions.dataset is not self._run.dataset:
            raise UserError("An extended model cannot be measured. Measure the model that it came from.")
        with readable(data) as source:
            return self._questions.measure(source, self._run.seen_in_training())

    def neighbours(self, name: Name, k: int = 10, of: str | None = None) -> list[Result]:
        """Return the `k` names that are nearest to `name` in the model's geometry, with their scores.

        `of` chooses the kind of name: "entities", "items" or "words", which are the defaults, or "users" or "labels".
        """
        return neighbours(self._catalogue(of), name, k)

    def neighbours_frame(
        self, names: Path | Iterable[Name] | None = None, k: int = 10, of: str | None = None
    ) -> DataFrame:
        """Return the `neighbours` of some names, or by default of all, in a pandas data frame with a row for each."""
        listed = None if names is None else self._questions.names(as_listed(names))
        return tables.of_neighbours(self._questions, neighbours_of(self._catalogue(of), listed, k)).frame()

    neighbors, neighbors_frame = neighbours, neighbours_frame

    def embed(self, names: Path | Iterable[Name], of: str | None = None) -> np.ndarray:
        """Return an array with a vector for each name, as `export` writes it.

        `of` chooses the kind of name, as in `neighbours`. Without it, a text model embeds whole texts.
        """
        listed, width = as_listed(names), sum(space.dim for space in self.settings.model.signature)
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
        chooses the kind of name, as in `neighbours`, or a graph's "relations". With `retrieval`, a recommender writes
        vectors whose inner products are its scores. Parquet and the projector also get the model's labels.

        The format "bundle" writes the whole model, for `load` to open without torch. `quantise` makes that smaller.
        """
        return export(self._questions, Path(out), format, of, retrieval, quantise)

    def report(self, out: PathLike = "report.html") -> None:
        """Write a self-contained HTML page with the run's metrics, learning curves, routing and example answers."""
        from dist_swsp.serving.report import page  # matplotlib is slow to import

        page.write([self.path], Path(out), lambda _: self._questions.labels)

    def _records(self, records: Any, columns: Sequence[Name] | None) -> Iterator[Sequence[Any]]:
        if not is_table(records):
            yield list(map(as_record, records))
            return
        with readable(records) as source:
            yield from self._questions.records(source, **({"columns": columns} if columns else {}))


def _pool(questions: Questions, *lists: Path | Iterable[Any] | None) -> Pool:
    return questions.pool(*(None if given is None else as_listed(given) for given in lists))
