"""Answers a user's questions from a stored run, whatever its task."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dist_swsp.data.dataset import LOW_RATED, SPLITS
from dist_swsp.data.interactions import History
from dist_swsp.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.prediction import Query, predict, read_lines, read_queries
from dist_swsp.ranking.recommendation import recommend
from dist_swsp.run import Run

Asked = Path | Query | str | tuple[str, ...]  # a file of queries, a graph's query, a user, or a new user's items


def answers(run: Run, group: Group, asked: Asked, k: int, include_known: bool) -> Iterator[dict[str, Any]]:
    """Collective."""
    dataset, source = run.dataset, group.once(run.serving)
    if not isinstance(asked, Path) and isinstance(asked, Query) != (dataset.task == "kg"):
        options = "--relation with --head or --tail" if dataset.task == "kg" else "--user or --item"
        raise UserError(f"{run.path} was trained on {dataset.noun}, so ask it with {options}.")
    if dataset.task == "kg":
        queries = [asked] if isinstance(asked, Query) else read_queries(Path(str(asked)))
        return predict(run.open_model(source, group), dataset, queries, k, include_known)

    labels: list[dict[str, Any]]
    if isinstance(asked, tuple):
        if run.settings.model.user != "bag":
            raise UserError(f"{run.path} knows users only by name. For new users, train with model.user=bag.")
        hidden = known = History.of_one(dataset.ids("items", list(map(str, asked))), dataset.info["items"])
        users, labels = [0], [{"user": None, "items": list(asked)}]
    else:
        names = [asked] if isinstance(asked, str) else [line.strip() for line in read_lines(asked).values()]
        known, users, labels = History(dataset, SPLITS), dataset.ids("users", names), [{"user": name} for name in names]
        hidden = History(dataset, [*SPLITS, LOW_RATED]) if dataset.info.get(LOW_RATED) else known
    trained = dataset.info if source.path.parent == run.refit else dataset.info["in_train"]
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
