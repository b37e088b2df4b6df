"""What a model answers with, in Python and as JSON."""

from typing import NotRequired, TypedDict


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
    label: NotRequired[str]
    untrained: bool
    results: list[Result]
