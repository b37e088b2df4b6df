"""The commands that get data ready and describe it."""

import json
from pathlib import Path

import click

from dist_swsp.cli.base import (
    PATH,
    Command,
    json_option,
    main,
    overrides_argument,
    recipe_option,
    task_option,
    with_task,
)


@main.command(cls=Command)
@click.argument("path")
@click.option("--out", type=PATH, required=True, help="A new folder for the dataset.")
@recipe_option
@task_option
@overrides_argument
def prepare(path: str, out: Path, config: Path | None, task: str | None, overrides: tuple[str, ...]) -> None:
    """Turn named triples, interactions or texts into Parquet shards and vocabularies.

    PATH is one file or Parquet table, which is split for you, or a folder of train, valid and test. It may be a URI
    such as s3://bucket/graph.
    """
    from dist_swsp.data.dataset import Dataset
    from dist_swsp.data.sources import Raw
    from dist_swsp.effects import warn_of_unused
    from dist_swsp.recipes import given, load_settings

    settings, earlier = load_settings(config, with_task(overrides, task)), None
    if settings.train.warm_start:
        from dist_swsp.run import earlier_seen  # which imports torch

        earlier = earlier_seen(settings)
    Raw(path, settings, earlier).prepare(out)
    warn_of_unused([key for key in given(config, overrides) if key.startswith("data.")], settings, Dataset(out))
    click.echo(Dataset(out).summary())


@main.command(cls=Command)
@click.argument("name", type=click.Choice(["wn18rr", "fb15k-237", "ml-100k", "ml-1m"]))
@click.option("--out", type=PATH, help="A new folder for the dataset. Default: data/NAME.")
@click.option("--from", "source", help="Another address of the same archive, or a copy on disk.")
@overrides_argument
def fetch(name: str, out: Path | None, source: str | None, overrides: tuple[str, ...]) -> None:
    """Download one of the paper's datasets, check it and prepare it."""
    from dist_swsp.data import downloads

    out = out or Path("data", name)
    click.echo(f"{downloads.fetch(name, out, source, overrides).summary()}\ndataset: {out}")


@main.command(cls=Command)
@click.argument("path")
@recipe_option
@task_option
@json_option
@overrides_argument
def inspect(path: str, config: Path | None, task: str | None, as_json: bool, overrides: tuple[str, ...]) -> None:
    """Describe data: its sizes, degrees, leaks and curvature, and a signature to try.

    PATH is a prepared dataset, or anything that `prepare` reads.
    """
    from dist_swsp.data import inspection, sources
    from dist_swsp.recipes import load_settings

    settings = load_settings(config, with_task(overrides, task), task=sources.task_of(path))
    dataset = sources.resolve(path, settings)
    if dataset.task == "text":  # it is no graph
        click.echo(json.dumps(dataset.info, ensure_ascii=False) if as_json else dataset.summary())
        return
    found = inspection.inspect(dataset, settings.seed)
    click.echo(json.dumps(found, ensure_ascii=False) if as_json else inspection.describe(dataset, found))
