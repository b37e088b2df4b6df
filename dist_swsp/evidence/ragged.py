"""Operations on ragged rows, which are flat arrays with a sorted array that gives each entry's row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import csr_array

from dist_swsp.core.scoring import Pairs

Array = np.ndarray
PLACE_BITS, VALUE_BITS = 28, 20  # of a key that sorts entries; the row has the rest
ROWS = 2 ** (63 - PLACE_BITS - VALUE_BITS)  # the most that are sorted together
SPARSE = 16  # a row is sparse if at most one in so many of its places is filled
SCATTER = 40_503  # spreads neighbouring seeds


def rows_of(offsets: Array) -> Array:
    """Return the row of each entry, where row i is offsets[i] : offsets[i + 1]."""
    return np.arange(len(offsets) - 1).repeat(np.diff(offsets))


def firsts(keys: Array) -> Array:
    """Return the places at which a new one of some sorted keys begins."""
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def distinct(keys: Array) -> Array:
    """Return the different keys in order. NumPy's `unique` is several times slower on many integers."""
    keys = np.sort(keys)
    return keys[firsts(keys)]


def find(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Return the places of those `wanted` that are among the sorted keys, and their places there."""
    if not len(keys):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    places = keys.searchsorted(wanted)
    present = np.flatnonzero(keys.take(places, mode="clip") == wanted)
    return present, places[present]


def expand(starts: Array, stops: Array, most: int | None = None, seeds: Array | None = None) -> tuple[Array, Array]:
    """List the places from each start to its stop, and return the number of each one's range and the place.

    Of a range that is longer than `most`, it takes one stretch: the first, or else the one that its seed chooses.
    """
    lengths = (stops - starts).astype(np.int64)
    taken = lengths if most is None else np.minimum(lengths, most)
    if seeds is not None:
        starts = starts + seeds.astype(np.int64) * SCATTER % (lengths - taken + 1)
    rows = np.arange(len(taken)).repeat(taken)
    return rows, np.arange(len(rows)) + (starts - (taken.cumsum() - taken))[rows]


def best_within(rows: Array, values: Array, most: int, costs: Array | None = None) -> Array:
    """Return the places of each row's highest values, highest first, until their costs reach `most`.

    Without `costs`, each costs 1. The values must not be negative, and are compared to about four digits.
    """
    if not len(rows):
        return rows
    falling = (~values.astype(np.float32).view(np.int32) >> (31 - VALUE_BITS) & (2**VALUE_BITS - 1)).astype(np.int64)
    keys = (rows % ROWS).astype(np.int64) << (PLACE_BITS + VALUE_BITS) | falling << PLACE_BITS | np.arange(len(rows))
    for part in np.split(keys, rows.searchsorted(np.arange(ROWS, rows[-1] + 1, ROWS))):
        part.sort()  # several times faster than any argsort
    starts = firsts(rows)
    stops = np.append(starts[1:], len(rows))
    if costs is not None:
        spent = np.append(0, costs[keys & (2**PLACE_BITS - 1)].cumsum())
        stops = np.minimum(stops, spent.searchsorted(spent[starts] + most))
    return keys[expand(starts, stops, most)[1]] & (2**PLACE_BITS - 1)


def is_among(keys: Array, wanted: Array) -> Array:
    """Tell for each of the `wanted` whether some sorted keys have it."""
    return keys.take(keys.searchsorted(wanted), mode="clip") == wanted if len(keys) else np.zeros(len(wanted), bool)


def strongest(matrix: csr_array, most: int, by: Array | None = None) -> csr_array:
    """Keep the `most` largest entries of each row, or those for which `by` is largest."""
    sizes = np.diff(matrix.indptr)
    if not len(long := np.flatnonzero(sizes > most)):
        return matrix
    rows, places = expand(matrix.indptr[long], matrix.indptr[long + 1])
    kept = (sizes <= most).repeat(sizes)
    kept[places[best_within(rows, np.abs(matrix.data[places]) if by is None else by[places], most)]] = True
    return only(matrix, np.flatnonzero(kept))


def notable(matrix: csr_array, share: float) -> csr_array:
    """Keep the positive entries that have at least this share of their row's largest. That needs no sort."""
    sizes = np.diff(matrix.indptr)
    peaks = np.maximum.reduceat(matrix.data, matrix.indptr[:-1][sizes > 0])
    return only(matrix, np.flatnonzero(matrix.data > (share * peaks.clip(0)).repeat(sizes[sizes > 0])))


def scaled(matrix: csr_array, rows: Array, columns: Array | None = None) -> csr_array:
    """Multiply each entry by a factor for its row, and by one for its column."""
    data = matrix.data * rows.astype(np.float32).repeat(np.diff(matrix.indptr))
    data = data if columns is None else data * columns.astype(np.float32)[matrix.indices]
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def resized(matrix: csr_array, rows: int, columns: int) -> csr_array:
    """Add empty rows and columns."""
    offsets = np.pad(matrix.indptr, (0, rows - matrix.shape[0]), "edge")
    return csr_array((matrix.data, matrix.indices, offsets), (rows, columns))


def only(matrix: csr_array, kept: Array) -> csr_array:
    """Keep the entries at some sorted places."""
    offsets = kept.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((matrix.data[kept], matrix.indices[kept], offsets), matrix.shape)


def dense_product(left: csr_array, right: csr_array) -> Array:
    """Return the product as an array. The fuller rows of `right` are made dense, which is several times faster."""
    is_full = right.indptr[left.indices + 1] - right.indptr[left.indices] > right.shape[1] / SPARSE
    full, rest = only(left, np.flatnonzero(is_full)), only(left, np.flatnonzero(~is_full))
    used = distinct(full.indices)
    return full[:, used] @ right[used].toarray() + (rest @ right).toarray()


def keys_of(pairs: Pairs) -> Array:
    """Return an integer for each pair. They sort by query, and then by candidate."""
    return pairs.queries.astype(np.int64) << 32 | pairs.candidates


def pairs_of(keys: Array) -> Pairs:
    return Pairs(keys >> 32, keys & (2**32 - 1))


def entries(matrix: csr_array) -> Pairs:
    """Return the row and the column of each stored entry."""
    return Pairs(rows_of(matrix.indptr), matrix.indices.astype(np.int64))


def highest(rows: Array, values: Array, count: int, least: float = 0.0) -> Array:
    """Return the highest value in each of `count` rows, or `least` for an empty row."""
    found, starts = np.full(count, least, np.float32), firsts(rows)
    found[rows[starts]] = np.maximum.reduceat(values, starts)
    return found


@dataclass(frozen=True)
class Tally:
    """Numbers for some pairs of a query and a candidate. All other pairs have zeros."""

    keys: Array  # sorted
    columns: Sequence[Array]  # the first is the pair's strength

    @classmethod
    def of(cls, matrix: csr_array) -> Tally:
        """Tally the entries of a matrix [queries, candidates]."""
        matrix.sort_indices()
        return cls(keys_of(entries(matrix)), [matrix.data])

    def at(self, pairs: Pairs) -> Array:
        """Return the numbers [columns, pairs] of any pairs."""
        found, (present, places) = (
            np.zeros((len(self.columns), len(pairs.queries)), "f"),
            find(self.keys, keys_of(pairs)),
        )
        for row, column in zip(found, self.columns, strict=True):
            row[present] = column[places]
        return found

    def strengths(self, pairs: Pairs, queries: int) -> tuple[Array, Array]:
        """Return each pair's strength as a share of its query's strongest, and that strongest."""
        peaks = self.peaks(queries)[pairs.queries]
        return self.at(pairs)[0] / peaks.clip(1e-12), peaks

    def without(self, pairs: Pairs) -> Tally:
        kept = np.delete(np.arange(len(self.keys)), find(self.keys, keys_of(pairs))[1])
        return Tally(self.keys[kept], [column[kept] for column in self.columns])

    def best(self, most: int) -> Pairs:
        """Return each query's strongest pairs."""
        return pairs_of(self.keys[best_within(self.keys >> 32, self.columns[0].clip(0), most)])

    def peaks(self, queries: int) -> Array:
        """Return the strength of each query's strongest pair."""
        return highest(self.keys >> 32, self.columns[0], queries)
