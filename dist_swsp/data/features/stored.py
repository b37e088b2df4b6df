"""Keeps a vocabulary's features in a prepared dataset, as a matrix in Parquet and its encoding in JSON."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy from scipy import sparse

from dist_swsp.core.errors import UserError


def paths(folder: Path, vocabulary: str) -> tuple[Path, Path]:
    """Return the files of the matrix and of the encoding."""
    return folder / "features" / f"{vocabulary}.parquet", folder / "features" / f"{vocabulary}.json"


def write_matrix(path: Path, matrix: sparse.csr_array, described: np.ndarray) -> None:
    """Write a row for each name. The lists of one that is not `described` are null."""
    starts, missing = pa.array(matrix.indptr, pa.int64()), pa.array(~described)
    values = {"tokens": matrix.indices.astype(np.int32), "weights": matrix.data}
    lists = {name: pa.LargeListArray.from_arrays(starts, some, mask=missing) for name, some in values.items()}
    pq.write_table(pa.table(lists), path, write_page_checksum=True)


def read_matrix(path: Path, names: int, tokens: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the matrix, and a mask of the names that are described. Kernels check no bounds, so this does."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            ids, weights = (column.combine_chunks() for column in file.read(["tokens", "weights"]).columns)
        parts = weights.flatten(), ids.flatten(), ids.offsets
        matrix = sparse.csr_array(tuple(np.array(part) for part in parts), (names, tokens))
        matrix.check_format()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    return matrix, ids.is_valid().to_numpy(zero_copy_only=False)
