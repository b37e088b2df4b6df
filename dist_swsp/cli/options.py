"""Defines the options and arguments that several commands share."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any
lazy import shutil
lazy from tempfile import TemporaryDirectory

import click

from dist_swsp.parallel.launch import TIMEOUT


class Input(click.Path):
    """The path of a file to read. `-` stands for standard input, which is first copied to a scratch file."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value != "-" or not ctx:
            return super().convert(value, param, ctx)
        path = Path(ctx.with_resource(TemporaryDirectory()), "standard input")
        with path.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        return path


PATH, INPUT = click.Path(path_type=Path), Input(path_type=Path)
TASKS = "kg: links in a graph (the default). rec: items for users. text: labels or documents for texts."
WAITING = "Seconds that a rank waits for a silent one before it ends the job."

run = click.argument("path", metavar="RUN", type=PATH)
recipe = click.option("--config", type=PATH, help="A YAML recipe, or a shipped one's name, such as wn18rr.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one line for each result.")
labels = click.option("--labels", type=PATH, help="A table of names and the text to show beside them.")
table = click.option("--out", type=PATH, help="Write a table to this new .csv or .parquet file, and print nothing.")
overrides = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")

Handler = Callable[..., None]


def settings(command: Handler) -> Handler:
    """Add --config, --task and KEY=VALUE. The command receives the task as the last of its `overrides`."""

    @wraps(command)
    def with_task(task: str | None, overrides: tuple[str, ...], **others: Any) -> None:
        command(overrides=(*overrides, f"task={task}") if task else overrides, **others)

    return recipe(click.option("--task", help=TASKS)(overrides(with_task)))


def features(command: Handler) -> Handler:
    """Add --features and --user-features, which the command receives among its `overrides`."""

    @wraps(command)
    def with_features(
        features: str | None, user_features: str | None, overrides: tuple[str, ...], **others: Any
    ) -> None:
        files = {"features": features, "user_features": user_features}
        command(
            overrides=(*overrides, *(f"data.{k}={file}" for k, file in files.items() if file is not None)), **others
        )

    of_users = click.option("--user-features", metavar="FILE", help="A table that describes users.")
    return click.option("--features", metavar="FILE", help="A table that describes entities or items.")(
        of_users(with_features)
    )


def launcher(command: Handler) -> Handler:
    """Add --timeout, and accept the flags that launchers pass. Those are ignored, as the environment has them too."""
    command = click.option("--local_rank", "--local-rank", type=int, hidden=True, expose_value=False)(command)
    command = click.option("--deepspeed", is_flag=True, hidden=True, expose_value=False)(command)
    timeout = click.option("--timeout", type=click.FloatRange(min=2), default=TIMEOUT, show_default=True, help=WAITING)
    return timeout(command)
