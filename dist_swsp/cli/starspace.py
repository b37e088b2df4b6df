"""Defines the commands that stand in for the StarSpace program and its companions."""

from pathlib import Path
from typing import Any

import click

from dist_swsp.cli.base import main
from dist_swsp.cli.options import PATH
from dist_swsp.core.errors import UserError
from dist_swsp.parallel.launch import joined

THEIR_FLAGS = {"ignore_unknown_options": True, "help_option_names": []}
flags_argument = click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
model_argument = click.argument("model")


@main.group()
def starspace() -> None:
    """Stand in for the StarSpace program, with its flags and files."""


@starspace.command(context_settings=THEIR_FLAGS)
@flags_argument
def train(arguments: tuple[str, ...]) -> None:
    """Train on every line of -trainFile, and write -model and its .tsv."""
    from dist_swsp.starspace.flags import parse

    given = parse(arguments, ["trainFile", "model"])
    with joined() as group:
        from dist_swsp.starspace import training

        if group.size > 1:
            raise UserError("This command runs in one process. On several, use `swsp train --task text`.")
        training.train(given, group)


@starspace.command(context_settings=THEIR_FLAGS)
@flags_argument
def test(arguments: tuple[str, ...]) -> None:
    """Rank the targets of -testFile with -model."""
    from dist_swsp.starspace.flags import parse

    given = parse(arguments, ["testFile", "model"])
    from dist_swsp.starspace import testing

    click.echo(testing.test(given))


@starspace.command("query_nn")
@model_argument
@click.argument("k", type=click.IntRange(min=1), default=5)
def query_nn(model: str, k: int) -> None:
    """Print the words and labels nearest to each line of the input."""
    _run_program("query_nn", model, k)


@starspace.command("query_predict")
@model_argument
@click.argument("k", type=click.IntRange(min=1))
@click.argument("basedoc", default="")
def query_predict(model: str, k: int, basedoc: str) -> None:
    """Print the best labels, or lines of BASEDOC, for each line of the input."""
    _run_program("query_predict", model, k, basedoc)


@starspace.command("embed_doc")
@model_argument
@click.argument("file", type=PATH, required=False)
def embed_doc(model: str, file: Path | None) -> None:
    """Print each line of FILE, or of the input, and then its vector."""
    _run_program("embed_doc", model, file)


@starspace.command("print_ngrams")
@model_argument
def print_ngrams(model: str) -> None:
    """Print each phrase of the input with the vector of its n-gram."""
    _run_program("print_ngrams", model)


def _run_program(name: str, *arguments: Any) -> None:
    """Run a function of `starspace.programs`, and print each answer as soon as it is ready."""
    from dist_swsp.starspace import programs

    for text in getattr(programs, name)(*arguments):
        click.echo(text, nl=False)
