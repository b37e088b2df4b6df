"""Answers the server's requests with the Python interface of a model."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dist_swsp.core.answers import Answer
from dist_swsp.core.errors import UserError
from dist_swsp.server.schema import BatchRequest, NeighboursRequest, PredictRequest, Query, ScoreRequest

if TYPE_CHECKING:
    from dist_swsp import Model


class Forms(NamedTuple):
    """Lists the sets of keys that make a query, and those that make a record, in one task."""

    queries: list[tuple[str, ...]]
    records: list[tuple[str, ...]]


# `predict_many` and `score` take values without keys, so they could not tell a user from a text.
# A graph with one relation may be asked without it.
FORMS = {
    "kg": Forms(
        queries=[("head", "relation"), ("relation", "tail"), ("head",), ("tail",)],
        records=[("head", "relation", "tail"), ("head", "tail")],
    ),
    "rec": Forms(queries=[("user",), ("items",)], records=[("user", "item")]),
    "text": Forms(queries=[("text",)], records=[("text", "label"), ("text", "document")]),
}


def predict(model: Model, request: PredictRequest) -> Answer:
    """Answer one query."""
    _check_form("The query", request.parts(), FORMS[model.settings.task].queries)
    return model.predict(**request.parts(), **request.options())


def predict_batch(model: Model, request: BatchRequest) -> dict[str, Any]:
    """Answer each query of a batch."""
    for place, query in enumerate(request.queries):
        _check_form(f"queries.{place}", query.parts(), FORMS[model.settings.task].queries)
    return {"answers": list(model.predict_many(list(map(_without_keys, request.queries)), **request.options()))}


def score(model: Model, request: ScoreRequest) -> dict[str, Any]:
    """Return each record with its score and its probability."""
    records = [record.parts() for record in request.records]
    for place, record in enumerate(records):
        _check_form(f"records.{place}", record, FORMS[model.settings.task].records)
    scores = model.score_many([tuple(record.values()) for record in records])
    return {"results": [record | _scored(found) for record, found in zip(records, scores, strict=True)]}


def neighbours(model: Model, request: NeighboursRequest) -> dict[str, Any]:
    """Return the names that are nearest to one name."""
    return {"name": request.name, "results": model.neighbours(request.name, request.k, request.of)}


def _check_form(subject: str, keys: Iterable[str], forms: Sequence[tuple[str, ...]]) -> None:
    """Refuse a query or a record whose keys are none of the model's forms. The message lists the full forms."""
    if tuple(keys) not in forms:
        full = (form for form in forms if not any(set(form) < set(other) for other in forms))
        raise UserError(f"{subject} needs the keys {' or '.join(f'({", ".join(form)})' for form in full)}.")


def _without_keys(query: Query) -> Any:
    """Return a query in the form that `predict_many` takes."""
    for part in query.user, query.items, query.text:
        if part is not None:
            return part
    return query.head, query.relation, query.tail


def _scored(found: dict[str, Any]) -> dict[str, Any]:
    return {key: found[key] for key in ("untrained", "score", "probability") if key in found}
