"""The commands that train many models and compare them."""

from pathlib import Path

import click

from dist_swsp.cli.base import (
    PATH,
    Command,
    launcher_options,
    main,
    overrides_argument,
    recipe_option,
)
from dist_swsp.parallel.launch import joined


@main.command(cls=Command)
@click.argument("axis", type=click.Choice(["spaces", "k", "ranks"]))
@click.argument("values")
@click.option("--out", type=PATH, required=True, help="A folder for the runs, the table and the plot.")
@click.option("--data", help="As for `train`.")
@recipe_option
@click.option("--ranks", type=click.IntRange(min=1), default=1, show_default=True, help="Unless they are the axis.")
@click.option("--batch-per-space", type=click.IntRange(min=1), help="Grow the batch with the number of spaces.")
@overrides_argument
def sweep(
    axis: str,
    values: str,
    out: Path,
    data: str | None,
    config: Path | None,
    ranks: int,
    batch_per_space: int | None,
    overrides: tuple[str, ...],
) -> None:
    """Train once for each of VALUES, such as 4,8,16, of the number of spaces, of K or of the ranks on this host.

    It writes sweep.csv and sweep.png. Repeating the command continues it.
    """
    if not all(value.isdecimal() and int(value) for value in values.split(",")):
        raise click.UsageError(f"VALUES are positive numbers such as 4,8,16, not {values!r}.")

    from dist_swsp.sweep import Sweep

    numbers = [int(value) for value in values.split(",")]
    click.echo(Sweep(axis, out, data, config, overrides, ranks, batch_per_space).run(numbers))


@main.command(cls=Command)
@click.option("--out", type=PATH, required=True, help="A folder for the runs, the tables and the figures.")
@click.option("--data", type=PATH, default="data", show_default=True, help="Holds a folder for each dataset.")
@click.option("--seeds", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--epochs", multiple=True, metavar="DATASET=N", help="Replaces the recipes' epochs on a dataset.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(["table2", "table3", "table4", "figure2", "figure3", "figure4", "figure5"]),
)
@launcher_options
@overrides_argument
def paper(
    out: Path,
    data: Path,
    seeds: int,
    epochs: tuple[str, ...],
    only: tuple[str, ...],
    timeout: float,
    overrides: tuple[str, ...],
) -> None:
    """Make the paper's Tables 2 to 4 and Figures 2 to 5. Repeating the command continues it.

    A dataset that --data lacks is fetched into it.
    """
    with joined(timeout) as group:
        from dist_swsp.paper import exhibits
        from dist_swsp.paper.lab import Lab, parse_epochs

        text = exhibits.make(Lab(out, data, seeds, parse_epochs(epochs), overrides, group), only)
        if group.rank == 0:
            click.echo(text)
