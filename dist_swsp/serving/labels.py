"""Text to show beside names, such as films' titles."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.answers import Answer
from dist_swsp.data.columns import Columns
from dist_swsp.data.dataset import Dataset, places
from dist_swsp.data.location import Location
from dist_swsp.data.reader import RecordFile
from dist_swsp.errors import UserError
from dist_swsp.settings import DataSettings
from dist_swsp.text.vocabulary import concatenated

LABELLED = 4096  # answers at a time
ASKED = {"head": "entities", "relation": "relations", "tail": "entities", "items": "items"}


class Labels:
    """From the first two columns of a table, unless the settings choose others. Relations may have some too."""

    def __init__(self, source: Location | Mapping[Any, Any], settings: DataSettings, dataset: Dataset) -> None:
        if not isinstance(source, Location):
            given = {str(name): str(label) for name, label in source.items() if label == label and label is not None}
            blocks = [pa.table({"entity": list(given), "label": list(given.values())})] if given else []
        elif ".json" in source.path.suffixes:
            raise UserError(f"{source} is JSON. Labels are a table of names and texts, such as a TSV or CSV file.")
        else:
            settings = settings.model_copy(update={"columns": settings.columns or [1, 2]})
            blocks = list(RecordFile(source, Columns(("entity", "label"), (), settings, optional=("label",))))
        self.dataset = dataset
        self.names, self.labels = (
            concatenated([chunk for block in blocks for chunk in block[role].chunks]) for role in ("entity", "label")
        )
        known = (block for vocabulary in dataset.vocabularies for block in dataset.name_blocks(vocabulary))
        if not any(pc.any(pc.is_in(self.names, block.cast(self.names.type))).as_py() for block in known):
            first = ", ".join(repr(name[:40]) for name in self.names[:3].to_pylist()) or "missing"
            raise UserError(f"None of the labels is for a name of this model. Their first names are {first}.")

    def of(self, names: Sequence[str]) -> list[str | None]:
        found = places([self.names], names)
        return [label or None for label in self.labels.take(pa.array(found, mask=found < 0)).to_pylist()]

    def of_relations(self, names: Sequence[str]) -> list[str | None]:
        """A label is the entity's if one has the same name."""
        free = places(self.dataset.name_blocks("entities"), names) < 0
        return [label if mine else None for label, mine in zip(self.of(names), free, strict=True)]

    def add(self, results: Sequence[Any]) -> None:
        _set(results, "label", self.of([result["name"] for result in results]))

    def on(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        """With those of the results, and of a graph's query."""
        answers = iter(answers)
        while some := list(islice(answers, LABELLED)):
            self.add([result for answer in some for result in answer["results"]])
            if "relation" in some[0]:
                _set(some, "label", self.of([answer["head"] or answer["tail"] or "" for answer in some]))
                _set(some, "relation_label", self.of_relations([answer["relation"] for answer in some]))
            yield from some

    def name(self, vocabulary: str, text: Any) -> Any:
        """The name that has this label, unless the text is a name itself."""
        if not isinstance(text, str) or places(self.dataset.name_blocks(vocabulary), [text])[0] >= 0:
            return text
        found = self.names.filter(pc.equal(self.labels, text.encode(errors="replace").decode())).unique().to_pylist()
        found = [
            name
            for name, place in zip(found, places(self.dataset.name_blocks(vocabulary), found), strict=True)
            if place >= 0
        ]
        if len(found) > 1:
            raise UserError(f"{text!r} is the label of {', '.join(map(repr, found[:10]))}. Ask with one of those.")
        return found[0] if found else text

    def in_query(self, parts: dict[str, Any]) -> dict[str, Any]:
        """With names for its labels."""
        for part, vocabulary in ASKED.items():
            if (given := parts.get(part)) is not None and vocabulary in self.dataset.vocabularies:
                several = isinstance(given, list | tuple)
                parts[part] = (
                    [self.name(vocabulary, text) for text in given] if several else self.name(vocabulary, given)
                )
        return parts


def _set(items: Sequence[Any], key: str, labels: Sequence[str | None]) -> None:
    for item, label in zip(items, labels, strict=True):
        if label:
            item[key] = label
