"""Errors that the user can act on."""

import difflib
from collections.abc import Iterable

import click


class UserError(click.ClickException):
    """A mistake in the input or the settings. Commands print the message, with no traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, which lists the known names nearest to a mistyped one."""
    nearest = difflib.get_close_matches(name, list(known), n=3, cutoff=0.4)
    return f" Nearest: {', '.join(map(repr, nearest))}." if nearest else ""
