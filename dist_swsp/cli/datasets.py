"""Defines the commands that download, prepare and describe data."""

import json
from pathlib import Path

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import main
from dist_swsp.cli.options import PATH


@main.command()
@click.argument("path")
@click.option("--out", type=PATH, required=True, help="A new folder for the dataset.")
@options.settings
@options.features
def prepare(path: str, out: Path, config: Path | None, overrides: tuple[str, ...]) -> None:
    """Turn named triples, interactions or texts into Parquet shards and vocabularies.

    PATH is one file or Parquet table, which is split for you, or a folder of train, valid and test. It may be a URI
    such as s3://bucket/graph.
    """
    from dist_swsp.training.preparing import prepare_dataset

    click.echo(prepare_dataset(path, out, config, overrides).summary())


@main.command()
@click.argument("name", type=click.Choice(["wn18rr", "fb15k-237", "ml-100k", "ml-1m"]))
@click.option("--out", type=PATH, help="A new folder for the dataset. Default: data/NAME.")
@click.option("--from", "source", help="Another address of the same archive, or a copy on disk.")
@options.overrides
def fetch(name: str, out: Path | None, source: str | None, overrides: tuple[str, ...]) -> None:
    """Download one of the paper's datasets, check it and prepare it."""
    from dist_swsp.studies import downloads

    out = out or Path("data", name)
    click.echo(f"{downloads.fetch(name, out, source, overrides).summary()}\ndataset: {out}")


@main.command()
@click.argument("path")
@options.settings
@options.as_json
def inspect(path: str, config: Path | None, as_json: bool, overrides: tuple[str, ...]) -> None:
    """Describe data: its sizes, degrees, leaks and curvature, and a signature to try.

    PATH is a prepared dataset, or anything that `prepare` reads.
    """
    from dist_swsp.tasks import datasets, defaults, registry

    settings = defaults.load_settings(config, overrides, task=datasets.task_of(path), only_data=True)
    found, text = registry.task_named(settings.task).inspect(datasets.resolve(path, settings), settings.seed)
    click.echo(json.dumps(found, ensure_ascii=False) if as_json else text)
