"""Holds lines of text as feature ids, in memory and as the columns of a shard."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.tasks.text.tokens import within

BY_FEATURE, BY_LINE = ("features", "bags", "weights"), ("digest", "weight", "window")
TYPES = pa.list_(pa.int32()), pa.list_(pa.int32()), pa.list_(pa.float32()), pa.int64(), pa.float32(), pa.bool_()
SCHEMA = pa.schema(zip(BY_FEATURE + BY_LINE, TYPES, strict=True))


@dataclass(frozen=True)
class Examples:
    """Holds a block of lines as flat arrays of features, ordered by line and then by bag.

    Bag 0 is a line's input. Its other bags, such as labels or sentences, count from 1.
    """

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
    def of(cls, table: pa.Table) -> Examples:
        """Read the rows of a shard."""
        line = np.arange(len(table)).repeat(pc.list_value_length(table["features"]).to_numpy())
        by_feature = (pc.list_flatten(table[name]).to_numpy() for name in BY_FEATURE)
        return cls(line, *by_feature, *(table[name].to_numpy() for name in BY_LINE))

    def table(self) -> pa.Table:
        """Return the lines as the rows of a shard."""
        offsets = pa.array(np.concatenate([[0], self.count().cumsum()]), pa.int32())
        lists = [pa.ListArray.from_arrays(offsets, getattr(self, name)) for name in BY_FEATURE]
        return pa.table([*lists, *(getattr(self, name) for name in BY_LINE)], SCHEMA.names).cast(SCHEMA)

    def count(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Count the chosen features of each line, or by default all of them."""
        return np.bincount(self.line[chosen], minlength=len(self))

    def among(self, ids: range) -> np.ndarray:
        """Return a mask of the features whose ids are in this range."""
        return (self.features >= ids.start) & (self.features < ids.stop)

    @cached_property
    def others(self) -> np.ndarray:
        """The number of bags in each line, not counting the input."""
        found = np.zeros(len(self), np.int64)
        found[self.line] = self.bags  # the last is the highest
        return found

    def keep(self, chosen: np.ndarray) -> Examples:
        """Return the lines with only the chosen features, and renumber their bags to leave no gaps."""
        line, bags = self.line[chosen], self.bags[chosen]
        begins = (bags > 0) & ((np.diff(bags, prepend=0) != 0) | (np.diff(line, prepend=-1) != 0))
        first, passed = np.arange(len(line)) - within(line), begins.cumsum()
        renumbered = passed - (passed - begins)[first]
        return replace(self, line=line, features=self.features[chosen], bags=renumbered, weights=self.weights[chosen])

    def windows(self, centres: np.ndarray, reach: int, weight: float) -> Examples:
        """Return a line for each centre, with it as the target and the features within `reach` in its bag as input."""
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
