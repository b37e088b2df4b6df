"""Formats vectors as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def joined_numbers(rows: np.ndarray, separator: str) -> pa.Array:
    """Return a string for each row, with the fewest digits from which each float32 can be read back."""
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pc.binary_join(pa.ListArray.from_arrays(offsets, pa.array(rows.ravel()).cast(pa.string())), separator)
