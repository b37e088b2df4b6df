"""Stores the evidence's arrays in a bundle, whatever their names and types.

A plain array is a .npy file, which is mapped. A quantised one is compressed, so it is read into memory.
"""

from pathlib import Path
lazy from compression import zstd

import numpy as np

from dist_swsp.evidence.experts import Arrays

PLAIN, PACKED = ".npy", ".zst"
SMALLEST = 4096  # numbers in an array that is quantised
FRACTION = 5  # bits that a rounded float keeps after its leading one, so it changes by at most 1/64 of itself
LEVEL = 12


def write_arrays(folder: Path, arrays: Arrays, quantised: bool) -> None:
    """Write some arrays into a new folder."""
    folder.mkdir()
    for name, values in arrays.items():
        if quantised and values.size >= SMALLEST and values.dtype.kind in "iuf":
            _write_packed(folder / f"{name}{PACKED}", values)
        else:
            np.save(folder / f"{name}{PLAIN}", values, allow_pickle=False)


def read_array(path: Path) -> np.ndarray:
    """Open one of the files that `write_arrays` wrote."""
    if path.suffix == PLAIN:
        return np.asarray(np.load(path, mmap_mode="r"))
    with zstd.open(path) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        values = np.empty(shape, dtype)
        flat = values.reshape(-1)
        for plane in _planes(flat):
            plane[:] = np.frombuffer(file.read(len(flat)), np.uint8)
    if dtype.kind != "f":
        flat.cumsum(dtype=dtype, out=flat)
    return values


def _write_packed(path: Path, values: np.ndarray) -> None:
    """Round floats, or take the differences of integers, and compress each byte of the numbers apart."""
    flat = values.ravel()
    flat = _rounded(flat) if flat.dtype.kind == "f" else np.diff(flat, prepend=flat.dtype.type(0))
    with zstd.ZstdFile(path, "w", level=LEVEL) as file:
        header = {"descr": flat.dtype.str, "fortran_order": False, "shape": values.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for plane in _planes(flat):
            file.write(plane.tobytes())
            file.flush()


def _rounded(values: np.ndarray) -> np.ndarray:
    """Round floats to a few significant bits. Counts stay exact, since explanations show them."""
    if np.array_equal(values, np.rint(values)):
        return values
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fractions, FRACTION + 1)), exponents - FRACTION - 1)


def _planes(flat: np.ndarray) -> np.ndarray:
    return flat.view(np.uint8).reshape(len(flat), -1).T
