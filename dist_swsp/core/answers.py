"""What a model is asked with and answers with, in Python and as JSON."""

from numbers import Integral
from typing import Any, NotRequired, TypedDict

from dist_swsp.core.errors import UserError


class SpaceScore(TypedDict):
    space: int  # its place in the signature, from 0
    kind: str  # such as P100
    weight: float
    score: float


class Result(TypedDict):
    name: str
    score: float
    label: NotRequired[str]  # if display labels were given and have it
    line: NotRequired[int]  # of a document, from 1
    bias: NotRequired[float]  # this and `spaces` explain the score
    spaces: NotRequired[list[SpaceScore]]


class Answer(TypedDict):
    """It repeats the query. One that the model knows nothing of is `untrained`, and has no results."""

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
    results: list[Result]


def as_name(given: Any) -> str:
    if not isinstance(given, str | Integral):
        raise UserError(f"A name or a text is a string or an integer, and not {given!r:.80}.")
    return str(given)


def checked_k(k: Any) -> int:
    if not isinstance(k, Integral) or int(k) < 1:
        raise UserError(f"k must be a whole number of at least 1, not {k!r}.")
    return int(k)
