"""Defines the commands that train many models and compare them."""

from pathlib import Path
from typing import Any

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import echo_once, main
from dist_swsp.cli.options import PATH
from dist_swsp.parallel.launch import joined

EXHIBITS = "table2", "table3", "table4", "figure2", "figure3", "figure4", "figure5"


@main.command()
@click.option("--data", help="As for `train`.")
@click.option("--out", type=PATH, required=True, help="A folder for the trials and for recipe.yaml.")
@options.settings
@click.option("--trials", type=click.IntRange(min=1), default=30, show_default=True, help="In all, with earlier ones.")
@click.option("--minutes", type=click.FloatRange(min=0, min_open=True), help="Start no trial after this long.")
@click.option("--search", type=PATH, help="A YAML file of choices and ranges. Default: the task's.")
def tune(data: str | None, config: Path | None, overrides: tuple[str, ...], **study: Any) -> None:
    """Search settings on the validation split, and write the best as a recipe. Repeating the command continues it.

    The first trial is the recipe or the defaults. Settings that are given as KEY=VALUE stay fixed.
    """
    with joined() as group:
        if group.size > 1:
            raise click.UsageError("A search runs in one process, without a launcher.")
        from dist_swsp.config.recipes import load_engine_settings
        from dist_swsp.studies import tuning
        from dist_swsp.training.request import Request

        request = Request(data, None, config, overrides, load_engine_settings(), resume=False)
        click.echo(f"recipe: {tuning.tune(request, group=group, **study)}")


@main.command()
@click.argument("axis", type=click.Choice(["spaces", "k", "ranks"]))
@click.argument("values")
@click.option("--out", type=PATH, required=True, help="A folder for the runs, the table and the plot.")
@click.option("--data", help="As for `train`.")
@options.recipe
@click.option("--ranks", type=click.IntRange(min=1), default=1, show_default=True, help="Unless they are the axis.")
@click.option("--batch-per-space", type=click.IntRange(min=1), help="Grow the batch with the number of spaces.")
@options.overrides
def sweep(values: str, **study: Any) -> None:
    """Train once for each of VALUES, such as 4,8,16, of the number of spaces, of K or of the ranks on this host.

    It writes sweep.csv and sweep.png. Repeating the command continues it.

    A sweep of the ranks first checks that their losses equal those of one rank, and fails if they do not.
    """
    if not all(value.isdecimal() and int(value) for value in values.split(",")):
        raise click.UsageError(f"VALUES are positive numbers such as 4,8,16, not {values!r}.")

    from dist_swsp.studies.sweep import Sweep

    click.echo(Sweep(**study).run([int(value) for value in values.split(",")]))


@main.command()
@click.option("--out", type=PATH, required=True, help="A folder for the runs, the tables and the figures.")
@click.option("--data", type=PATH, default="data", show_default=True, help="Holds a folder for each dataset.")
@click.option("--seeds", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--epochs", multiple=True, metavar="DATASET=N", help="Replaces the recipes' epochs on a dataset.")
@click.option("--only", multiple=True, type=click.Choice(EXHIBITS))
@options.launcher
@options.overrides
def paper(epochs: tuple[str, ...], only: tuple[str, ...], timeout: float, **study: Any) -> None:
    """Make the paper's Tables 2 to 4 and Figures 2 to 5. Repeating the command continues it.

    A dataset that --data lacks is fetched into it.
    """
    with joined(timeout) as group:
        from dist_swsp.studies.paper import exhibits
        from dist_swsp.studies.paper.lab import Lab, parse_epochs

        echo_once(group, exhibits.make(Lab(epochs=parse_epochs(epochs), group=group, **study), only))
