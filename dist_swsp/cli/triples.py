"""Defines the commands that find a graph's missing triples, and judge given ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import json_line, main, open_questions
from dist_swsp.cli.options import PATH


@main.command()
@options.run
@click.option("-k", type=click.IntRange(min=1), default=20, show_default=True, help="Triples to print.")
@click.option("--relation", "relations", multiple=True, help="Only triples of this relation. Repeat it for each.")
@click.option("--head", help="With --tail, only triples from this entity to that one.")
@click.option("--tail")
@options.labels
@options.as_json
@options.overrides
def complete(
    path: Path,
    k: int,
    relations: tuple[str, ...],
    head: str | None,
    tail: str | None,
    labels: Path | None,
    as_json: bool,
    overrides: tuple[str, ...],
) -> None:
    """Print the likeliest triples that a graph lacks, each with its evidence."""
    if (head is None) != (tail is None) or (relations and head is not None):
        raise click.UsageError("Give both --head and --tail, or --relation, or none of them.")
    completion = open_questions(path, overrides, labels).completion()
    for triple in completion.missing(k, relations) if head is None else completion.between(head, tail, k):
        click.echo(json_line(triple) if as_json else format_triple(triple))


@main.command()
@options.run
@click.argument("file", type=PATH)
@click.option("--examples", type=PATH, help="A table of triples with a column that says whether each is true.")
@click.option("--threshold", type=click.FloatRange(0, 1), help="The probability from which a triple is true.")
@options.as_json
@options.overrides
def verify(
    path: Path, file: Path, examples: Path | None, threshold: float | None, as_json: bool, overrides: tuple[str, ...]
) -> None:
    """Say of each triple in FILE whether it is true, with its probability."""
    questions = open_questions(path, overrides)
    completion, triples = questions.completion(), [triple for block in questions.records(file) for triple in block]
    for row in completion.verify(triples, examples, threshold):
        verdict = "untrained\t" if row["true"] is None else f"{str(row['true']).lower()}\t{row['probability']:.4f}"
        click.echo(json_line(row) if as_json else "\t".join([verdict, *(row[role] for role in questions.roles)]))


def format_triple(triple: Mapping[str, Any]) -> str:
    """Format a triple after its probability, or its score if it has none, and then its evidence."""
    figure = f"{triple['probability']:10.1%}" if "probability" in triple else f"{triple['score']:10.4f}"
    reasons = (f"{'':12}{reason['text']}" for reason in triple.get("evidence", []))
    head, tail = (triple.get(f"{role}_label") or triple[role] for role in ("head", "tail"))
    return "\n".join([f"{figure}  ({head}, {triple['relation']}, {tail})", *reasons])
