"""Answers a user's questions from a stored run, whatever its task."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dist_swsp.data.dataset import LOW_RATED, SPLITS
from dist_swsp.data.interactions import History
from dist_swsp.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.prediction import Query, predict, read_lines, read_queries
from dist_swsp.ranking.recommendation import recommend
from dist_swsp.run import Run
from dist_swsp.text import questions


class Text(str):
    """A text to ask about, and not a user's name."""


# A file of queries, a graph's query, a text, a user, or a new user's items.
Asked = Path | Query | Text | str | tuple[str, ...]
OPTIONS = {"kg": "--relation with --head or --tail", "rec": "--user or --item", "text": "--text"}


def answers(
    run: Run, group: Group, asked: Asked, k: int, include_known: bool, documents: Path | None = None
) -> Iterator[dict[str, Any]]:
    """Collective."""
    dataset, meant = run.dataset, {Query: "kg", Text: "text"}.get(type(asked), "rec")
    if (not isinstance(asked, Path) and meant != dataset.task) or (documents and dataset.task != "text"):
        raise UserError(f"{run.path} was trained on {dataset.noun}, so ask it with {OPTIONS[dataset.task]}.")
    if dataset.task == "text" and isinstance(asked, Path | str):
        model, reading = questions.open_model(run, group), (dataset.settings, dataset.info["width"])
        candidates = model.documents(questions.read(documents, dataset.settings)) if documents else None
        return model.predict(questions.read(asked, *reading), k, candidates, include_known)
    source = group.once(run.serving)
    if dataset.task == "kg":
        queries = [asked] if isinstance(asked, Query) else read_queries(Path(str(asked)))
        return predict(run.open_model(source, group), dataset, queries, k, include_known)

    labels: list[dict[str, Any]]
    if isinstance(asked, tuple):
        if run.settings.model.user != "bag":
            raise UserError(f"{run.path} knows users only by name. For new users, train with model.user=bag.")
        items = np.unique(dataset.ids("items", list(map(str, asked))))
        hidden = known = History.of_lists(np.array([len(items)]), items, dataset.info["items"])
        users, labels = [0], [{"user": None, "items": list(asked)}]
    else:
        names = [asked] if isinstance(asked, str) else [line.strip() for line in read_lines(asked).values()]
        known, users, labels = History(dataset, SPLITS), dataset.ids("users", names), [{"user": name} for name in names]
        hidden = History(dataset, [*SPLITS, LOW_RATED]) if dataset.info.get(LOW_RATED) else known
    trained = run.trained(source)
    found = recommend(
        run.open_model(source, group),
        run.settings,
        dataset,
        known,
        users,
        trained,
        k,
        None if include_known else hidden,
    )
    return (label | answer for label, answer in zip(labels, found, strict=True))
