"""The commands that give a run's vectors."""

import logging
from pathlib import Path

import click

from dist_swsp.cli.base import (
    PATH,
    Command,
    json_line,
    json_option,
    labels_option,
    listing,
    main,
    overrides_argument,
    read_labels,
    reading,
    run_argument,
)
from dist_swsp.errors import UserError

log = logging.getLogger(__name__)

kind_option = click.option(
    "--of",
    "kind",
    type=click.Choice(["entities", "items", "users", "words", "labels"]),
    help="Default: entities, items or words.",
)


@main.command(cls=Command)
@run_argument
@click.argument("name")
@click.option("-k", type=click.IntRange(min=1), default=10, show_default=True)
@kind_option
@labels_option
@json_option
@overrides_argument
def neighbors(
    path: Path, name: str, k: int, kind: str | None, labels: Path | None, as_json: bool, overrides: tuple[str, ...]
) -> None:
    """Print the names nearest to NAME in the model's geometry."""
    from dist_swsp.run import Run
    from dist_swsp.vectors.catalogue import Catalogue
    from dist_swsp.vectors.neighbours import neighbours

    catalogue = Catalogue(Run(path), kind)
    shown = read_labels(labels, overrides, catalogue.dataset)
    results = neighbours(catalogue, shown.name(catalogue.kind, name) if shown else name, k)
    if shown:
        shown.add(results)
    click.echo(json_line({"name": name, "results": results}) if as_json else listing(f"Near {name}", results))


@main.command(cls=Command)
@run_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["parquet", "tsv", "word2vec", "projector"]),
    help="Default: by the ending of --out.",
)
@click.option("--out", type=PATH, required=True, help="A new file, or for the projector a new folder.")
@kind_option
@click.option("--retrieval", is_flag=True, help="Vectors of users or items whose inner products are the scores.")
def export(path: Path, form: str | None, out: Path, kind: str | None, retrieval: bool) -> None:
    """Write a run's vectors with their names."""
    from dist_swsp.run import Run
    from dist_swsp.vectors import export
    from dist_swsp.vectors.catalogue import Catalogue

    log.info("Wrote %s", export.export(Catalogue(Run(path), kind), form, out, retrieval))


@main.command(cls=Command)
@run_argument
@click.option("--text")
@click.option("--queries", type=PATH, help="A file of texts, one a line.")
@click.option("--side", type=click.Choice(["query", "target"]), default="query", show_default=True)
@overrides_argument
def embed(path: Path, text: str | None, queries: Path | None, side: str, overrides: tuple[str, ...]) -> None:
    """Print a text model's vector for each text, as one line of numbers between tabs."""
    if (text is None) == (queries is None):
        raise click.UsageError("Give --text or --queries.")

    from dist_swsp.parallel.group import Group
    from dist_swsp.run import Run
    from dist_swsp.serving.texts import TextServer
    from dist_swsp.vectors.numbers import joined_numbers

    run = Run(path)
    if run.dataset.task != "text":
        raise UserError(f"{path} was trained on {run.dataset.noun}, and only a text model embeds texts.")
    server = TextServer(run, Group(), resident=False)
    server.reading = reading(overrides)
    for rows in server.embed(queries or [text], side == "query"):
        click.echo("\n".join(joined_numbers(rows.cpu().numpy(), "\t").to_pylist()))
