"""A prepared graph: its triples, and perhaps its entities' types and its held-out triples' own negatives."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow.parquet as pq
lazy from duckdb import DuckDBPyConnection

from dist_swsp.data.dataset import SPLITS, Dataset, Facts

DIRECTIONS = 2  # a triple (h, r, t) gives the samples (h, 2r) -> t and (t, 2r + 1) -> h
SUPPLIED = "head_neg", "tail_neg"  # the columns of a held-out triple's own negatives, as OGB names them
PAIR = "(least(head, tail), greatest(head, tail))"


class GraphFacts(Facts):
    entities: int
    relations: int
    types: dict[str, int] = {}  # the number of entities of each
    prefixed: bool = False  # whether the names look as if they began with types that are not used
    supplied: list[str] = []  # the splits that came with their own negatives
    untrained_negatives: int = 0
    linked_again: int = 0  # triples in train whose two entities another one links too


class GraphDataset(Dataset):
    facts: GraphFacts
    facts_type, noun, any_name, samples_per_record = GraphFacts, "triples", "an entity or relation", DIRECTIONS
    columns: ClassVar = {"head": "entities", "relation": "relations", "tail": "entities"}
    vocabularies, minor_vocabularies = ("entities", "relations"), ("relations",)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.entities, self.relations = self.facts.entities, self.facts.relations

    def notes(self) -> Iterator[str]:
        if types := self.facts.types:
            shown = [f"{count:,} {name}" for name, count in sorted(types.items(), key=lambda item: -item[1])]
            yield f"Types: {', '.join(shown[:12])}{', …' * (len(shown) > 12)}."
        if self.facts.prefixed:
            yield "Every name has a prefix that ends in '::'. To use them as types, set data.type_separator=::"
        if chosen := self.settings.relations:
            sizes = ", ".join(f"{self.measured[split]:,} {split}" for split in SPLITS[1:])
            yield f"Only {', '.join(map(repr, chosen))} is measured: {sizes}."
        for split in self.facts.supplied:
            yield f"The {split} triples are ranked against their supplied negatives."
        if count := self.facts.untrained_negatives:
            yield f"Train lacks {count:,} of those negatives, which makes them easy to beat."

    def files(self) -> list[Path]:
        return [*super().files(), *(self.path / "supplied" / f"{split}.parquet" for split in self.facts.supplied)]

    def companions(self, split: str) -> dict[str, Path]:
        whole, folder = self.path / "supplied" / f"{split}.parquet", self._divided.get(split)
        return {"supplied": folder / "supplied.parquet" if folder else whole} if split in self.facts.supplied else {}

    def count_measured(self, shard: Path) -> int:
        relations, chosen = pq.ParquetFile(shard).read(["relation"])["relation"], self.settings.relations
        return int(np.isin(relations, self.ids("relations", chosen)).sum()) if chosen else len(relations)

    def given_away(self, db: DuckDBPyConnection, unseen: Sequence[Path], at_random: bool) -> tuple[str, str]:
        """Any edge between two entities gives away the others, such as its inverse."""
        return f"{PAIR} IN (SELECT {PAIR} FROM elsewhere)", ""

    def why_not_extendable(self) -> str | None:
        return "its held-out triples have their own negatives" if self.facts.supplied else None
