"""Defines the commands that search, export and compute a run's vectors."""

import logging
from pathlib import Path

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import format_results, json_line, main, open_questions
from dist_swsp.cli.options import INPUT, PATH
lazy from dist_swsp.serving import tables
lazy from dist_swsp.serving.catalogue import Catalogue
lazy from dist_swsp.serving.neighbours import neighbours_of

log = logging.getLogger(__name__)

FORMATS = "parquet", "tsv", "word2vec", "projector", "bundle"


@main.command()
@options.run
@click.argument("arguments", metavar="[NAME] [KEY=VALUE]...", nargs=-1)
@click.option("--all", "of_all", is_flag=True, help="Find the neighbours of every name.")
@click.option("-k", type=click.IntRange(min=1), default=10, show_default=True)
@click.option("--of", "kind", help="entities, items or words, which are the defaults; or users or labels.")
@options.labels
@options.as_json
@options.table
def neighbors(
    path: Path,
    arguments: tuple[str, ...],
    of_all: bool,
    k: int,
    kind: str | None,
    labels: Path | None,
    as_json: bool,
    out: Path | None,
) -> None:
    """Print the names nearest to NAME in the model's geometry."""
    if not (of_all or arguments):
        raise click.UsageError("Give a NAME, or --all.")
    names, overrides = (None, arguments) if of_all else (arguments[:1], arguments[1:])
    questions = open_questions(path, overrides, labels)
    found = neighbours_of(Catalogue(questions, kind), names, k)
    if out:
        return tables.of_neighbours(questions, found).write(out)
    for one in found:
        title = f"Near {names[0] if names else one['name']}"
        click.echo(json_line(one) if as_json else format_results(title, one["results"]))


@main.command()
@options.run
@click.option("--format", "form", type=click.Choice(FORMATS), help="Default: by the ending of --out.")
@click.option("--out", type=PATH, required=True, help="A new file, or a new folder for the projector or a bundle.")
@click.option("--of", "kind", help="entities, items or words, which are the defaults; or users, labels or relations.")
@click.option("--retrieval", is_flag=True, help="Vectors of users or items whose inner products are the scores.")
@click.option("--quantise", "--quantize", is_flag=True, help="Make a bundle smaller, and a little less exact.")
@options.labels
@options.overrides
def export(
    path: Path,
    form: str | None,
    out: Path,
    kind: str | None,
    retrieval: bool,
    quantise: bool,
    labels: Path | None,
    overrides: tuple[str, ...],
) -> None:
    """Write a run's vectors with their names, or a bundle that answers queries without torch."""
    from dist_swsp.serving import export

    if labels and (form or out.suffix[1:]) in ("tsv", "word2vec", "bundle"):
        raise click.UsageError("Only --format parquet and --format projector have room for --labels.")
    log.info("Wrote %s", export.export(open_questions(path, overrides, labels), out, form, kind, retrieval, quantise))


@main.command()
@options.run
@click.option("--text")
@click.option("--queries", type=INPUT, help="A file of texts, one a line.")
@click.option("--side", type=click.Choice(["query", "target"]), default="query", show_default=True)
@options.overrides
def embed(path: Path, text: str | None, queries: Path | None, side: str, overrides: tuple[str, ...]) -> None:
    """Print a text model's vector for each text, as one line of numbers between tabs."""
    if (text is None) == (queries is None):
        raise click.UsageError("Give --text or --queries.")

    from dist_swsp.serving.export import joined_numbers

    for rows in open_questions(path, overrides).embed(queries or [text], side == "query"):
        click.echo("\n".join(joined_numbers(rows, "\t").to_pylist()))
