"""Reads the texts that are shown beside names, such as films' titles."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset, concatenated, places
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile


class Labels:
    """Maps names to labels, which come from a table's first two columns unless the settings choose others."""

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
        """Return each name's label, or None if it has none."""
        found = places([self.names], names)
        return [label or None for label in self.labels.take(pa.array(found, mask=found < 0)).to_pylist()]

    def add(self, results: Sequence[Any], key: str = "label", labels: Sequence[str | None] | None = None) -> None:
        """Give each result the label of its name, or the one in `labels`, if it has one."""
        for result, label in zip(results, labels or self.of([result["name"] for result in results]), strict=True):
            if label:
                result[key] = label

    def name(self, vocabulary: str, text: Any) -> Any:
        """Return the name that has this label, unless the text is a name itself."""
        if not isinstance(text, str) or self.dataset.find(vocabulary, [text])[0] >= 0:
            return text
        found = self.names.filter(pc.equal(self.labels, text.encode(errors="replace").decode())).unique().to_pylist()
        found = [name for name, place in zip(found, self.dataset.find(vocabulary, found), strict=True) if place >= 0]
        if len(found) > 1:
            raise UserError(f"{text!r} is the label of {', '.join(map(repr, found[:10]))}. Ask with one of those.")
        return found[0] if found else text

    def in_query(self, parts: dict[str, Any], vocabulary_of: Mapping[str, str]) -> dict[str, Any]:
        """Replace the labels in a query's parts by names. A user is left alone, as an item may have the same id."""
        for part in parts.keys() & vocabulary_of.keys() - {"user"}:
            name, given = partial(self.name, vocabulary_of[part]), parts[part]
            parts[part] = list(map(name, given)) if isinstance(given, list | tuple) else name(given)
        return parts
