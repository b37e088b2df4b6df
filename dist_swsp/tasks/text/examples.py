"""Lines as feature ids, in memory and as the columns of a shard."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.tasks.text.tokens import within

BY_FEATURE, BY_LINE = ("features", "bags", "weights"), ("digest", "weight", "window")
SCHEMA = pa.schema(
    zip(
        BY_FEATURE + BY_LINE,
        [pa.list_(pa.int32()), pa.list_(pa.int32()), pa.list_(pa.float32()), pa.int64(), pa.float32(), pa.bool_()],
        strict=True,
    )
)


@dataclass(frozen=True)
class Examples:
    """Features are in the order of their lines and bags. Bag 0 is the input, and the others count from 1."""

    line: np.ndarray  # of each feature
    features: np.ndarray
    bags: np.ndarray
    weights: np.ndarray
    digest: np.ndarray  # of each line, or of its input if that is the query
    weight: np.ndarray  # of each line in the loss
    window: np.ndarray  # whether each line is a word among its neighbours

    def __len__(self) -> int:
        return len(self.digest)

    @classmethod
    def of(cls, table: pa.Table) -> "Examples":
        line = np.arange(len(table)).repeat(pc.list_value_length(table["features"]).to_numpy())
        by_feature = (pc.list_flatten(table[name]).to_numpy() for name in BY_FEATURE)
        return cls(line, *by_feature, *(table[name].to_numpy() for name in BY_LINE))

    def table(self) -> pa.Table:
        offsets = pa.array(np.concatenate([[0], self.count().cumsum()]), pa.int32())
        lists = [pa.ListArray.from_arrays(offsets, getattr(self, name)) for name in BY_FEATURE]
        return pa.table([*lists, *(getattr(self, name) for name in BY_LINE)], SCHEMA.names).cast(SCHEMA)

    def count(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each line's number of these features."""
        return np.bincount(self.line[chosen], minlength=len(self))

    def among(self, ids: range) -> np.ndarray:
        return (self.features >= ids.start) & (self.features < ids.stop)

    @cached_property
    def others(self) -> np.ndarray:
        """Each line's number of bags besides the input."""
        found = np.zeros(len(self), np.int64)
        found[self.line] = self.bags  # the last is the highest
        return found

    def keep(self, chosen: np.ndarray) -> "Examples":
        """With only these features, and their bags numbered anew."""
        line, bags = self.line[chosen], self.bags[chosen]
        begins = (bags > 0) & ((np.diff(bags, prepend=0) != 0) | (np.diff(line, prepend=-1) != 0))
        first, passed = np.arange(len(line)) - within(line), begins.cumsum()
        renumbered = passed - (passed - begins)[first]
        return replace(self, line=line, features=self.features[chosen], bags=renumbered, weights=self.weights[chosen])

    def windows(self, centres: np.ndarray, reach: int, weight: float) -> "Examples":
        """A line for each of these features, whose input is the features within `reach` in its bag."""
        places, source = centres[:, None] + np.array([*range(-reach, 0), *range(1, reach + 1), 0]), self.line[centres]
        near = places.clip(0, len(self.line) - 1)
        inside = (near == places) & (self.line[near] == source[:, None]) & (self.bags[near] == self.bags[centres, None])
        (line, column), members = inside.nonzero(), near[inside]
        by_line = self.digest[source], weight * self.weight[source], np.ones(len(source), bool)
        return Examples(line, self.features[members], 1 * (column == 2 * reach), self.weights[members], *by_line)


def check(table: pa.Table) -> None:
    """Raise ValueError unless the table's columns, lists and bags are as `Examples.table` makes them."""
    if (table.column_names, table.schema.types) != (SCHEMA.names, SCHEMA.types):
        raise ValueError(f"its columns should be {', '.join(f'{field.name} ({field.type})' for field in SCHEMA)}.")
    if any(values.null_count for values in [*table.columns, *(pc.list_flatten(table[name]) for name in BY_FEATURE)]):
        raise ValueError("some of its values are missing.")
    lengths, *others = (pc.list_value_length(table[name]).to_numpy() for name in BY_FEATURE)
    if not all(np.array_equal(lengths, other) for other in others):
        raise ValueError("a line does not have a bag and a weight for each feature.")
    bags, firsts = pc.list_flatten(table["bags"]).to_numpy(), (lengths.cumsum() - lengths)[lengths > 0]
    steps = np.diff(bags, prepend=np.int32(0))
    steps[firsts] = bags[firsts]
    if ((steps < 0) | (steps > 1)).any():
        raise ValueError("a line's bags are not numbered in order.")
