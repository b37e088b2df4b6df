"""Opens a Matrix Market file as a table with a row for each entry. Names are numbers from 1, as in the file."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.lines import counting
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table

BLOCK = 2**18  # entries


def open_table(path: Location, wanted: Columns) -> Table:
    """Open a matrix as interactions with ratings, or as a graph's edges with weights.

    An entry of a symmetric matrix counts in both directions. A zero is an entry only in a sparse matrix that lists it.
    """
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    with path.text(wanted.settings.encoding) as text:
        banner = text.readline().replace("integer", "real")  # or else SciPy would cut a stray 3.5 down to 3
        content = f"{banner}{text.read().rstrip()}\n".encode()
    try:
        height, width, _, _, kind, _ = mminfo(io.BytesIO(content))
        matrix = coo_array(mmread(io.BytesIO(content), spmatrix=False))
    except (ValueError, OverflowError, MemoryError) as error:
        raise UserError(f"{path} is not a valid Matrix Market file. {error}") from None
    if wanted.is_prose or kind == "complex":
        raise UserError(f"{path} is a matrix. Only one of real numbers is read, as a graph or with --task rec.")
    is_graph = "head" in wanted.names
    if is_graph and height != width:
        raise UserError(
            f"{path} has {height:,} rows and {width:,} columns, so they are not the nodes of one graph. "
            "If they are users and items, add --task rec."
        )
    titles = ["source", "target", "weight"] if is_graph else ["user", "item", "rating"]
    columns = [matrix.row.astype(np.int64) + 1, matrix.col.astype(np.int64) + 1, matrix.data]

    def read(positions: Sequence[int]) -> Iterator[Rows]:
        for start in range(0, matrix.nnz, BLOCK):
            cells = {i: pa.array(columns[i][start : start + BLOCK]) for i in positions}
            yield Rows(cells, counting(path, "entry", start))

    return Table(titles[:2] if kind == "pattern" else titles, True, read)
