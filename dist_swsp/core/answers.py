"""The types of a model's answers, in Python and as JSON, and checks of a query's arguments."""

from numbers import Integral
from typing import Any, Literal, NotRequired, TypedDict

from dist_swsp.core.errors import UserError

type Threshold = float | Literal["auto"] | None  # the least probability of a result. "auto" is the calibration's


class SpaceScore(TypedDict):
    """One space's part in a result's score."""

    space: int  # its place in the signature, from 0
    kind: str  # such as P100
    weight: float
    score: float


class Reason(TypedDict):
    """One piece of counted evidence for a result, as a sentence that a person can check."""

    expert: str
    text: str


class Result(TypedDict):
    """One candidate that answers a query."""

    name: str
    score: float
    probability: NotRequired[float]  # if the run is calibrated. docs/evidence.md says of what
    label: NotRequired[str]  # if display labels were given and have it
    line: NotRequired[int]  # of a document, from 1
    evidence: NotRequired[list[Reason]]  # this and the rest explain the score
    embeddings: NotRequired[float]  # their own score, which `bias` and `spaces` add up to
    bias: NotRequired[float]
    spaces: NotRequired[list[SpaceScore]]


class Answer(TypedDict):
    """A query with its results. If the model knows nothing of the query, it is `untrained` and has no results."""

    head: NotRequired[str | None]
    relation: NotRequired[str]
    tail: NotRequired[str | None]
    user: NotRequired[str | None]
    items: NotRequired[list[str]]
    text: NotRequired[str]
    label: NotRequired[str]  # of the head or the tail
    relation_label: NotRequired[str]
    unknown: NotRequired[list[str]]  # the query's names that are not in the data, which make it `untrained` too
    untrained: bool
    popular: NotRequired[bool]  # on request, an untrained user gets the most popular items, scored by their users
    results: list[Result]


class Triple(TypedDict):
    """A fact that a graph may lack."""

    head: str
    relation: str
    tail: str
    head_label: NotRequired[str | None]  # if display labels were given
    tail_label: NotRequired[str | None]
    score: float
    probability: NotRequired[float]
    evidence: NotRequired[list[Reason]]


def as_name(given: Any) -> str:
    """Return a name or a text as a string. An integer is accepted too."""
    if not isinstance(given, str | Integral):
        raise UserError(f"A name or a text is a string or an integer, and not {given!r:.80}.")
    return str(given)


def checked_k(k: Any) -> int:
    """Return the number of results to give, after checking that it is a positive integer."""
    if not isinstance(k, Integral) or int(k) < 1:
        raise UserError(f"k must be a whole number of at least 1, not {k!r}.")
    return int(k)
