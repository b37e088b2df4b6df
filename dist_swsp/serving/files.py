"""The files that come with questions: lists of names, records to score, and display labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from dist_swsp.answers import Answer
from dist_swsp.data.columns import Columns
from dist_swsp.data.dataset import places
from dist_swsp.data.location import Location
from dist_swsp.data.reader import RecordFile
from dist_swsp.errors import UserError
from dist_swsp.settings import DataSettings
from dist_swsp.text.files import read_lines

LABELLED = 4096  # answers at a time


def read_names(path: Path, encoding: str) -> dict[int, str]:
    """The lines that are not blank, by number, without the white space around them."""
    lines = chain.from_iterable(some.to_pylist() for some, _ in read_lines(Location.of_file(path), encoding))
    if not (found := {number: name for number, line in enumerate(lines, 1) if (name := line.strip())}):
        raise UserError(f"{path} is empty.")
    return found


def read_records(
    path: Path | Location, roles: tuple[str, ...], settings: DataSettings
) -> Iterator[list[tuple[str, ...]]]:
    """Blocks of them, from any table that training would read."""
    for block in RecordFile(Location.of_file(path), Columns(roles, (), settings)):
        yield list(zip(*(block[role].to_pylist() for role in roles), strict=True))


class Labels:
    """Text to show beside names, from the first two columns of a table unless the settings choose others."""

    def __init__(self, source: Path | Mapping[Any, Any], settings: DataSettings) -> None:
        if isinstance(source, Path):
            chosen = {"columns": settings.columns or [1, 2]}
            wanted = Columns(("entity", "label"), (), settings.model_copy(update=chosen), optional=("label",))
            blocks = list(RecordFile(Location.of_file(source), wanted))
            columns = [[chunk for block in blocks for chunk in block[role].chunks] for role in wanted.names]
        else:
            columns = [[pa.array(map(str, side), pa.string())] for side in (source.keys(), source.values())]
        self.names, self.labels = (pa.chunked_array(chunks, pa.string()) for chunks in columns)

    def add(self, named: Sequence[tuple[Any, str]]) -> None:
        """To each dict, the label of the name beside it."""
        found = places(self.names.chunks, [name for _, name in named])
        labels = self.labels.take(pa.array(found, mask=found < 0)).to_pylist()
        for (item, _), label in zip(named, labels, strict=True):
            if label:
                item["label"] = label

    def on(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        """With those of the results, and of a graph's query."""
        answers = iter(answers)
        while some := list(islice(answers, LABELLED)):
            queries = [(answer, name) for answer in some if (name := answer.get("head") or answer.get("tail"))]
            self.add([*queries, *((result, result["name"]) for answer in some for result in answer["results"])])
            yield from some
