"""Defines the commands that search, export and compute a run's vectors."""

import logging
from pathlib import Path

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import format_results, json_line, main, open_questions
from dist_swsp.cli.options import PATH

log = logging.getLogger(__name__)

FORMATS = "parquet", "tsv", "word2vec", "projector", "bundle"
kind_option = click.option("--of", "kind", help="entities, items or words, which are the defaults; or users or labels.")


@main.command()
@options.run
@click.argument("name")
@click.option("-k", type=click.IntRange(min=1), default=10, show_default=True)
@kind_option
@options.labels
@options.as_json
@options.overrides
def neighbors(
    path: Path, name: str, k: int, kind: str | None, labels: Path | None, as_json: bool, overrides: tuple[str, ...]
) -> None:
    """Print the names nearest to NAME in the model's geometry."""
    from dist_swsp.serving.catalogue import Catalogue
    from dist_swsp.serving.neighbours import neighbours

    results = neighbours(Catalogue(open_questions(path, overrides, labels), kind), name, k)
    click.echo(json_line({"name": name, "results": results}) if as_json else format_results(f"Near {name}", results))


@main.command()
@options.run
@click.option("--format", "form", type=click.Choice(FORMATS), help="Default: by the ending of --out.")
@click.option("--out", type=PATH, required=True, help="A new file, or a new folder for the projector or a bundle.")
@kind_option
@click.option("--retrieval", is_flag=True, help="Vectors of users or items whose inner products are the scores.")
@click.option("--quantise", "--quantize", is_flag=True, help="Make a bundle smaller, and a little less exact.")
def export(path: Path, form: str | None, out: Path, kind: str | None, retrieval: bool, quantise: bool) -> None:
    """Write a run's vectors with their names, or a bundle that answers queries without torch."""
    from dist_swsp.serving import export

    log.info("Wrote %s", export.export(open_questions(path), out, form, kind, retrieval, quantise))


@main.command()
@options.run
@click.option("--text")
@click.option("--queries", type=PATH, help="A file of texts, one a line.")
@click.option("--side", type=click.Choice(["query", "target"]), default="query", show_default=True)
@options.overrides
def embed(path: Path, text: str | None, queries: Path | None, side: str, overrides: tuple[str, ...]) -> None:
    """Print a text model's vector for each text, as one line of numbers between tabs."""
    if (text is None) == (queries is None):
        raise click.UsageError("Give --text or --queries.")

    from dist_swsp.serving.export import joined_numbers

    for rows in open_questions(path, overrides).embed(queries or [text], side == "query"):
        click.echo("\n".join(joined_numbers(rows, "\t").to_pylist()))
