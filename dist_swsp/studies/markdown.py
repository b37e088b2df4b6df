"""Formats Markdown tables."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate


def table(heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table. Every cell is text, even if it looks like a number, and columns are not padded."""
    titles, *cells = ([" ".join(str(cell).split()).replace("|", r"\|") for cell in row] for row in [heads, *rows])
    return tabulate(cells, titles, "github", disable_numparse=True, stralign=None)


def literal(text: str) -> str:
    """Escape a user's text for a cell of `table`, so that none of it is read as markup."""
    return re.sub(r"([\\`*_\[\]<>&!#])", r"\\\1", text)
