"""Says how the files of a dataset were understood: which column became what, and what one record looks like."""

from collections.abc import Iterable, Mapping

from dist_swsp.data.dataset import escaped
from dist_swsp.data.reading.reader import TableFile

MOST_SHOWN = 8  # files or columns in one sentence
LONGEST = 60  # characters of a name or a text


def describe(sources: Mapping[str, Iterable[object]]) -> list[str]:
    """Return the summary's sentences about the files of all splits, once they have been read."""
    files = [file for some in sources.values() for file in some if isinstance(file, TableFile)]
    alike: dict[tuple[str, str], list[str]] = {}
    for file in files:
        if file.layout:
            alike.setdefault((file.layout, _listed(file.ignored)), []).append(file.path.path.name)
    lines = [
        f"Read {_listed(names)}: {layout}.{f' Ignored: {ignored}.' * bool(ignored)}"
        for (layout, ignored), names in alike.items()
    ]
    for example in [file.example for file in files if file.example][:1]:
        lines.append(f"Example: {', '.join(f'{role} {_shortened(value)!r}' for role, value in example.items())}.")
    lines += dict.fromkeys(note for file in files for note in file.notes)
    return list(map(escaped, lines))  # a file's name may be any bytes, which dataset.json could not hold


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_SHOWN
    return ", ".join(names[:MOST_SHOWN]) + f" and {more:,} more" * (more > 0)


def _shortened(text: str) -> str:
    return text[:LONGEST] + "…" * (len(text) > LONGEST)
