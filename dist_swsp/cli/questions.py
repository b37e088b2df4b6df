"""Defines the commands that query a trained model."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import echo_once, format_results, group_for, json_line, main, open_questions
from dist_swsp.cli.options import PATH
from dist_swsp.core.errors import UserError

QUERY_FILE = "A file of users, of texts, or of head<TAB>relation<TAB>? and ?<TAB>relation<TAB>tail."


@main.command()
@options.run
@click.option("--head", help="Ask for the tails of this entity.")
@click.option("--relation")
@click.option("--tail", help="Ask for the heads of this entity.")
@click.option("--user", help="Ask for items for this user.")
@click.option("--item", "items", multiple=True, help="Ask for a new user who has this item. Repeat it for each.")
@click.option("--text", help="Ask for the labels of this text, or for the documents that match it.")
@click.option("--queries", type=PATH, help=QUERY_FILE)
@click.option("--candidates", type=PATH, help="Answer only with these names, one a line.")
@click.option("--documents", type=PATH, help="With a text model, search these documents, one a line.")
@click.option("--facts", type=PATH, help="More triples or interactions, used for this call without training.")
@click.option("--features", type=PATH, help="Descriptions of new entities or items, used for this call.")
@click.option("-k", type=click.IntRange(min=1), default=10, show_default=True, help="Answers for each query.")
@click.option("--include-known", is_flag=True, help="Also list answers that the data already has.")
@click.option("--explain", is_flag=True, help="Add the evidence and the spaces behind each score.")
@options.labels
@options.as_json
@options.launcher
@options.overrides
def predict(
    path: Path,
    queries: Path | None,
    candidates: Path | None,
    documents: Path | None,
    facts: Path | None,
    features: Path | None,
    k: int,
    include_known: bool,
    explain: bool,
    labels: Path | None,
    as_json: bool,
    timeout: float,
    overrides: tuple[str, ...],
    **parts: Any,
) -> None:
    """Print the best answers to queries, by name. Settings such as data.encoding=cp1252 say how files are read."""
    parts["items"] = parts["items"] or None
    given = {name for name, part in (parts | {"queries": queries}).items() if part is not None}
    of_graph = given - {"relation"} in ({"head"}, {"tail"})  # a graph with one relation is asked without it
    if not of_graph and given not in ({"user"}, {"items"}, {"text"}, {"queries"}):
        raise click.UsageError(
            "Give --head and --relation, or --relation and --tail, or --user, --item, --text or --queries."
        )
    with group_for(path, timeout) as group:
        questions = open_questions(path, overrides, labels, group).extended(facts, features)
        asked, pool = queries or questions.single(**parts), questions.pool(candidates, documents)
        for answer in questions.predict(asked, k, include_known, pool, explain, strict=not queries):
            echo_once(group, json_line(answer) if as_json else _format_answer(questions.title(answer), answer))


@main.command()
@options.run
@click.argument("file", type=PATH)
@options.as_json
@options.overrides
def score(path: Path, file: Path, as_json: bool, overrides: tuple[str, ...]) -> None:
    """Print the score of each triple, user and item, or text and label in FILE, which is a table as for training."""
    questions, printed = open_questions(path, overrides), False
    for records, scores, chances, unknown in questions.score(questions.records(file), with_chances=as_json):
        rows = zip(records, scores.tolist(), chances.tolist(), unknown, strict=True)
        click.echo("\n".join(_format_score(questions.roles, *row, as_json) for row in rows))
        printed = True
    if not printed:
        raise UserError(f"{file} has nothing to score.")


def _format_score(
    roles: Sequence[str], record: Sequence[str], score: float, chance: float, unknown: list[str], as_json: bool
) -> str:
    untrained = math.isnan(score)
    if not as_json:
        return "\t".join(["untrained" if untrained else f"{score:.4f}", *record])
    named = dict(zip(roles, record, strict=True)) | ({"unknown": unknown} if unknown else {})
    found = named | {"untrained": untrained, "score": None if untrained else score}
    return json_line(found if math.isnan(chance) else found | {"probability": chance})


def _format_answer(query: str, answer: Mapping[str, Any]) -> str:
    labels = ", ".join(answer[key] for key in ("label", "relation_label") if key in answer)
    unknown = f" (not in the data: {', '.join(answer['unknown'])})" if "unknown" in answer else ""
    heading = f"{query}  {labels}".rstrip() + ": untrained" * answer["untrained"] + unknown
    return format_results(heading, answer["results"])
