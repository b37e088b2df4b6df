"""Finds likely mistakes in lines of labelled text: mistyped labels, labels that run on, and a column of ids.

Any word or label might be meant, so the lines are read as they are and the summary reports the doubt. Only a file in
which most labels have no name is refused.
"""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.tasks.text.files import Block
from dist_swsp.tasks.text.tokens import LABEL, WORD

# What is said of a token with each kind of mistake.
NAMELESS = "{token!r} is a label prefix with no name. Put the name right after the prefix, as in {prefix}sport"
MISTYPED = (
    "{token!r} looks like a mistyped label, but is read as a word. "
    "A label starts with exactly {prefix}, and has white space before it"
)
JOINED = (
    "the label {token!r} looks like labels joined by a comma or another mark, which is read as part of the name. "
    "Put only spaces between labels, as in {prefix}sport {prefix}news"
)
GLUED = (
    "a comma or another mark seems to join the label {token!r} to the text, and all of it is read as the label. "
    "Put a space in place of the mark"
)

TWO_PARTS = re.compile(r"([^,;|:]+)([,;|:])(.+)")  # of a label
# These words start many sentences, and are hardly ever the end of a label.
OPENERS = {"the", "this", "these", "my", "our", "we", "you", "how", "what", "why", "when", "where", "which"}
ID = re.compile(r"[\w-]*\d[\w-]*")
FIRST_LINES, FEWEST_LINES = 1000, 5  # that are searched for a column of ids


class Mistakes:
    """Counts the lines with each kind of mistake, and remembers the first."""

    def __init__(self, settings: DataSettings) -> None:
        self.prefix, self.has_labels = settings.label_prefix, settings.pairs_bags and not settings.documents
        self.counts, self.first = Counter[str](), dict[str, str]()
        self.id_columns: list[str] = []  # a sentence for each file that has one
        self.is_first_block = True

    def search(self, block: Block, starts_file: bool) -> None:
        """Note the mistakes in a block. Each distinct token is looked at only once."""
        if not self.has_labels or not self._has_labels_in_lines(block):
            return
        tokens = block.tokens
        for problem, names in self._suspects(block):
            if len(names) and len(found := np.flatnonzero(np.isin(tokens.index, names))):
                name, lines = tokens.names[int(tokens.index[found[0]])].as_py(), np.unique(tokens.line[found])
                token = name if problem == MISTYPED or name == self.prefix else self.prefix + name
                message = f"{block.where(lines[0])}: {problem.format(token=token[:80], prefix=self.prefix)}"
                if problem == NAMELESS and starts_file and 2 * len(found) > np.sum(tokens.kinds[tokens.index] == LABEL):
                    raise UserError(f"{message}.")
                self.counts[problem] += len(lines)
                self.first.setdefault(problem, message)
        if starts_file:
            self.id_columns += self._id_column(block)
        self.is_first_block = False

    def sentences(self) -> list[str]:
        """Return what the summary says about each kind of mistake."""
        found = [f"{self.first[problem]}. Lines like this: {count:,}" for problem, count in self.counts.items()]
        return found + self.id_columns[:1]

    def _has_labels_in_lines(self, block: Block) -> bool:
        """Whether any labels are written in the texts. Those of a table have their own cells, and may be anything."""
        if block.texts is None:
            return False
        labelled = block.tokens.line[block.tokens.kinds[block.tokens.index] == LABEL]
        return not len(labelled) or self.prefix in block.texts[int(labelled[0])].as_py()

    def _suspects(self, block: Block) -> Iterator[tuple[str, list[int] | np.ndarray]]:
        """Yield each kind of mistake, with the places in the block's names of the tokens that have it."""
        tokens, prefix = block.tokens, self.prefix
        places = np.flatnonzero(tokens.kinds == LABEL)
        labels = dict(zip(places.tolist(), tokens.names.take(places).to_pylist(), strict=True))
        yield NAMELESS, [place for place, name in labels.items() if name in (prefix, ":", "=")]

        if pattern := _mistyped(prefix):
            lookalike = pc.match_substring_regex(tokens.names, pattern, ignore_case=True).to_numpy(False)
            yield MISTYPED, np.flatnonzero(lookalike & (tokens.kinds == WORD))

        names = set(labels.values())
        parts = {place: match for place, name in labels.items() if (match := TWO_PARTS.fullmatch(name))}
        joined = {place for place, name in labels.items() if prefix in name[1:-1] or name[1:].endswith((",", ";"))}
        joined |= {place for place, match in parts.items() if match[2] != ":" and {match[1], match[3]} <= names}
        yield JOINED, list(joined)

        parts = {place: match for place, match in parts.items() if place not in joined}
        stems = {match[1] for match in parts.values() if match[3].lower() in OPENERS}
        if self.is_first_block:  # a later one may be so short that all of its labels are rare
            stems |= _stems_of_rare_labels(parts, tokens.index, len(labels))
        yield GLUED, [place for place, match in parts.items() if match[1] in stems]

    def _id_column(self, block: Block) -> list[str]:
        """Return a sentence if a file's first lines each have a different id, between tabs or before their labels."""
        texts = block.texts[:FIRST_LINES].to_pylist() if block.texts else []
        lines = {number: text.strip() for number, text in enumerate(texts) if self.prefix in text}
        rows = [re.split(rf"\t| +(?={re.escape(self.prefix)})", text) for text in lines.values()]
        # If an id is all that a line has beside its labels, as a user's is, it is meant as the input.
        wordy = sum(sum(not word.startswith(self.prefix) for word in text.split()) > 1 for text in lines.values())
        if len(rows) < FEWEST_LINES or 2 * wordy < len(rows):
            return []
        for place in [*range(min(map(len, rows))), -1]:
            ids = {cell for row in rows if ID.fullmatch(cell := row[place].strip()) and self.prefix not in cell}
            if len(ids) >= 0.9 * len(rows):
                column = {0: "the first column", -1: "the last column"}.get(place, f"column {place + 1}")
                return [
                    f"{block.where(min(lines))}: {column} looks like ids, such as {rows[0][place][:80]!r}, "
                    f"and each is read as a word. Remove that column{self._columns_advice(list(lines.values()), place)}"
                ]
        return []

    def _columns_advice(self, lines: list[str], id_place: int) -> str:
        """Offer data.columns if the lines are a table of an id, one label and a text."""
        rows = [line.split("\t") for line in lines]
        if all(len(row) == 3 for row in rows) and all(line.count(self.prefix) == 1 for line in lines):
            for label in range(3):
                if all(row[label].startswith(self.prefix) and " " not in row[label].strip() for row in rows):
                    text = min({0, 1, 2} - {label, id_place % 3})
                    return f", or set 'data.columns=[{text + 1},{label + 1}]'"
        return ""


def _mistyped(prefix: str) -> str | None:
    """Return a pattern for words that nearly start with a prefix such as `__label__`, or have it inside.

    Words such as `label_map` and `__init__` do not match. A prefix such as `#` has no near misses, and gives None.
    """
    if not (match := re.fullmatch(r"_+([a-zA-Z]{3,})_+", prefix)):
        return None
    word = match[1]
    misspelt = rf"[{word}s]{{{len(word) - 1},{len(word) + 1}}}"
    return rf"{prefix}|^_+{word}_+[^_]|^_?{word}__|^__{word}[^_]*$|^__{misspelt}__[^_]"


def _stems_of_rare_labels(parts: dict[int, re.Match[str]], index: np.ndarray, labels: int) -> set[str]:
    """Return the labels' first parts if most labels are one of a few, with an ending that is often seen only once.

    That is how the first words of texts behave. Labels that are meant to have a comma are used again and again.
    """
    parts = {place: match for place, match in parts.items() if match[2] != ":" and match[3][0] != "_"}
    stems = {match[1] for match in parts.values()}
    if 2 * len(parts) <= labels or len(parts) < 2 * len(stems):
        return set()
    used_once = np.sum(np.bincount(index, minlength=max(parts) + 1)[list(parts)] == 1)
    return stems if 3 * used_once >= len(parts) else set()
