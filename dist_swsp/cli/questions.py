"""Defines the commands that query a trained model."""

from collections.abc import Mapping, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import echo_once, format_results, group_for, json_line, main, open_questions, write_once
from dist_swsp.cli.options import INPUT, PATH
from dist_swsp.core.answers import Threshold
from dist_swsp.core.errors import UserError
lazy from dist_swsp.serving import tables

LINES = 4096  # that are printed at a time
QUERY_FILE = (
    "A file of users, of texts, or of head<TAB>relation<TAB>? and ?<TAB>relation<TAB>tail. - is standard input."
)
THRESHOLD = "Keep only the answers with this probability or more. Without a number, use the one that suited validation."


def _threshold(given: str) -> Threshold:
    return "auto" if given == "auto" else float(given)


@main.command()
@options.run
@click.option("--head", help="Ask for the tails of this entity.")
@click.option("--relation")
@click.option("--tail", help="Ask for the heads of this entity.")
@click.option("--user", help="Ask for items for this user.")
@click.option("--item", "items", multiple=True, help="Ask for a new user who has this item. Repeat it for each.")
@click.option("--text", help="Ask for the labels of this text, or for the documents that match it.")
@click.option("--queries", type=INPUT, help=QUERY_FILE)
@click.option("--all-users", is_flag=True, help="Ask for items for every user.")
@click.option("--candidates", type=PATH, help="Answer only with these names, one a line.")
@click.option("--exclude", type=PATH, help="Never answer with these names, one a line.")
@click.option("--documents", type=PATH, help="With a text model, search these documents, one a line.")
@click.option("--facts", type=PATH, help="More triples or interactions, used for this call without training.")
@click.option("--features", type=PATH, help="Descriptions of new entities or items, used for this call.")
@click.option("--user-features", type=PATH, help="Descriptions of new users, used for this call.")
@click.option("-k", type=click.IntRange(min=1), default=10, show_default=True, help="Answers for each query.")
@click.option("--threshold", type=_threshold, is_flag=False, flag_value="auto", metavar="[P]", help=THRESHOLD)
@click.option("--popular", is_flag=True, help="Give an unknown user the most popular items.")
@click.option("--include-known", is_flag=True, help="Also list answers that the data already has.")
@click.option("--explain", is_flag=True, help="Add the evidence and the spaces behind each score.")
@options.labels
@options.as_json
@options.table
@options.launcher
@options.overrides
def predict(
    path: Path,
    queries: Path | None,
    all_users: bool,
    candidates: Path | None,
    exclude: Path | None,
    documents: Path | None,
    facts: Path | None,
    features: Path | None,
    user_features: Path | None,
    k: int,
    threshold: Threshold,
    popular: bool,
    include_known: bool,
    explain: bool,
    labels: Path | None,
    as_json: bool,
    out: Path | None,
    timeout: float,
    overrides: tuple[str, ...],
    **parts: Any,
) -> None:
    """Print the best answers to queries, by name. Settings such as data.encoding=cp1252 say how files are read."""
    parts["items"] = parts["items"] or None
    given = {
        name for name, part in (parts | {"queries": queries, "all": all_users or None}).items() if part is not None
    }
    of_graph = given - {"relation"} in ({"head"}, {"tail"})  # a graph with one relation is asked without it
    if given == {"head", "tail"}:
        raise click.UsageError("For the relations between two entities, use `swsp complete RUN --head A --tail B`.")
    if not of_graph and given not in ({"user"}, {"items"}, {"text"}, {"queries"}, {"all"}):
        raise click.UsageError(
            "Give --head and --relation, or --relation and --tail, "
            "or --user, --item, --text or --queries, or --all-users."
        )
    with group_for(path, timeout) as group:
        questions = open_questions(path, overrides, labels, group).extended(facts, features, user_features)
        asked = questions.all_users() if all_users else queries or questions.single(**parts)
        pool, strict = questions.pool(candidates, documents, exclude), not (queries or popular)
        answers = questions.predict(asked, k, include_known, pool, explain, strict, threshold, popular)
        if out:
            return write_once(group, tables.of_answers(questions, answers, bool(documents), explain, popular), out)
        for answer in answers:
            text = json_line(answer) if as_json else _format(questions.title(answer), answer, threshold is not None)
            echo_once(group, text)


@main.command()
@options.run
@click.argument("file", type=INPUT)
@options.as_json
@options.table
@options.overrides
def score(path: Path, file: Path, as_json: bool, out: Path | None, overrides: tuple[str, ...]) -> None:
    """Print the score of each triple, user and item, or text and label in FILE, which is a table as for training."""
    questions = open_questions(path, overrides)
    records = questions.score_each(questions.records(file), with_chances=as_json or bool(out))
    if not (first := next(records, None)):
        raise UserError(f"{file} has nothing to score.")
    if out:
        return tables.of_scores(questions, chain([first], records)).write(out)
    for some in batched(chain([first], records), LINES, strict=False):
        click.echo("\n".join(json_line(one) if as_json else _format_score(questions.roles, one) for one in some))


def _format_score(roles: Sequence[str], record: Mapping[str, Any]) -> str:
    return "\t".join(["untrained" if record["untrained"] else f"{record['score']:.4f}", *(record[r] for r in roles)])


def _format(query: str, answer: Mapping[str, Any], with_chances: bool) -> str:
    labels = ", ".join(answer[key] for key in ("label", "relation_label") if key in answer)
    unknown = f" (not in the data: {', '.join(answer['unknown'])})" if "unknown" in answer else ""
    heading = f"{query}  {labels}".rstrip() + ": untrained" * answer["untrained"] + unknown
    return format_results(
        heading + ". The most popular items:" * ("popular" in answer), answer["results"], with_chances
    )
