"""Defines the JSON of requests and responses, and the limits on a request.

The Python interface reads a file when it is given a path in place of a list. These types let only lists through.
"""

import heapq
from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from dist_swsp.core.answers import Answer, Result

MAX_BODY = 8 * 2**20  # bytes in a request
MAX_NAME = 10_000  # characters in a name
MAX_BATCH = 10_000  # queries or records in a request
MAX_LIST = 100_000  # candidates, documents, or items of a new user
MAX_RESULTS = 100_000  # k times the number of queries
MAX_QUOTED = 64_000_000  # characters of documents that the results may repeat
MAX_KEYS = 100  # keys in an object, since an error for each of a million unknown keys would take seconds


def _integer_as_text(given: Any) -> Any:
    return str(given) if type(given) is int else given


_OR_INTEGER = BeforeValidator(_integer_as_text, json_schema_input_type=str | int)

Name = Annotated[str, Field(max_length=MAX_NAME), _OR_INTEGER]
Text = Annotated[str, Field(max_length=MAX_BODY), _OR_INTEGER]
Count = Annotated[int, Field(ge=1, le=MAX_RESULTS, description="The number of results to give.")]
Names = Annotated[list[Name], Field(max_length=MAX_LIST, fail_fast=True)]
Texts = Annotated[list[Text], Field(max_length=MAX_LIST, fail_fast=True)]


class Strict(BaseModel):
    """Refuses unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _limit_the_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and len(given) > MAX_KEYS:
            raise ValueError(f"The only keys are {', '.join(cls.model_fields)}")
        return given


class Query(Strict):
    """Asks a graph with `relation` and `head` or `tail`, a recommender with `user` or `items`, or with a `text`."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None
    user: Name | None = None
    items: Names | None = None
    """The items of a new user."""
    text: Text | None = None

    def parts(self) -> dict[str, Any]:
        """Return the parts of the query that were given."""
        return self.model_dump(include=set(Query.model_fields), exclude_none=True)


class Options(Strict):
    """Says which results a query gets."""

    k: Count = 10
    include_known: bool = False
    """Also list the answers that the data already has."""
    explain: bool = False
    """Add what lies behind each score."""
    candidates: Names | None = None
    """Answer only with these names."""
    documents: Texts | None = None
    """With a text model, search these texts."""
    exclude: Names | None = None
    """Never answer with these names."""
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] | None = None
    """Give only the results with this probability or more. `auto` is the one that suited the validation data."""
    popular: bool = False
    """Give an unknown user the most popular items."""

    def options(self) -> dict[str, Any]:
        """Return the options as keyword arguments of `Model.predict`."""
        return self.model_dump(include=set(Options.model_fields))


class PredictRequest(Options, Query):
    """Holds one query and its options."""


class BatchRequest(Options):
    """Holds several queries that share their options."""

    queries: Annotated[list[Query], Field(max_length=MAX_BATCH, fail_fast=True)]

    @model_validator(mode="after")
    def _limit_the_response(self) -> Self:
        if len(self.queries) * self.k > MAX_RESULTS:
            raise ValueError(f"k times the number of queries may be at most {MAX_RESULTS:,}")
        if len(self.queries) * sum(heapq.nlargest(self.k, map(len, self.documents or ()))) > MAX_QUOTED:
            raise ValueError(f"The results could repeat over {MAX_QUOTED:,} characters of documents. Ask for fewer")
        return self


class Record(Strict):
    """Holds a triple, a `user` and an `item`, or a `text` and a `label` or a `document`."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None
    user: Name | None = None
    item: Name | None = None
    text: Text | None = None
    label: Name | None = None
    document: Text | None = None

    def parts(self) -> dict[str, str]:
        """Return the parts of the record that were given, in the order that `Model.score` takes them."""
        return self.model_dump(exclude_none=True)


class ScoreRequest(Strict):
    """Holds the records to score."""

    records: Annotated[list[Record], Field(max_length=MAX_BATCH, fail_fast=True)]


class NeighboursRequest(Strict):
    """Asks for the names that are nearest to one name."""

    name: Name
    k: Count = 10
    of: Literal["entities", "items", "users", "words", "labels"] | None = None
    """The kind of name. The default is entities, items or words."""


class Answers(TypedDict):
    """Holds an answer to each query, in order."""

    answers: list[Answer]


class ScoredRecord(TypedDict):
    """Repeats the keys of a record, and adds its score. An `untrained` record has a score of null."""

    untrained: bool
    score: float | None
    probability: NotRequired[float]


class Scores(TypedDict):
    """Holds each record with its score, in order."""

    results: list[ScoredRecord]


class Neighbours(TypedDict):
    """Holds a name and those that are nearest to it."""

    name: str
    results: list[Result]


class Health(TypedDict):
    """Says that the server is up, and which task its model was trained for."""

    status: Literal["ok"]
    task: str


class Refusal(TypedDict):
    """Says why a request was not answered."""

    detail: str
