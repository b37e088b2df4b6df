"""Torch's primitive operations in NumPy, under their names and with their arguments in ATen.

An array has the axes of the tensor that was traced, and then two more: one for queries and one for candidates. Either
has size one if the value does not depend on it. `Program` gives each result its final shape and type, so an operation
here may ignore `keepdim` and `dtype`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

type Array = np.ndarray
type Dims = int | Sequence[int] | None


def _axis(dim: int) -> int:
    return dim - 2 if dim < 0 else dim


def _axes(x: Array, dims: Dims) -> tuple[int, ...]:
    return (_axis(dims),) if isinstance(dims, int) else tuple(map(_axis, dims or range(x.ndim - 2)))


def _inner(x: Array, y: Array, dim: int) -> Array:
    """Return the sum of x y along an axis. Between queries and candidates, that is one matrix product."""
    if _axis(dim) % x.ndim != x.ndim - 3:
        x, y = (np.moveaxis(values, _axis(dim), -3) for values in (x, y))
    if x.shape[-1] == y.shape[-2] == 1 and y.shape[-1] > 1:
        return x[..., 0].mT @ y[..., 0, :]
    if y.shape[-1] == x.shape[-2] == 1 and x.shape[-1] > 1:
        return y[..., 0].mT @ x[..., 0, :]
    return np.einsum("...dqc,...dqc->...qc", x, y)


def _matmul(x: Array, y: Array) -> Array:
    if y.shape[2:] == (1, 1):  # it is one matrix for all queries and candidates
        return np.moveaxis(np.tensordot(x, y[..., 0, 0], (-3, 0)), -1, -3)
    return np.einsum("...ijqc,...jkqc->...ikqc", x, y)


def _aligned(pieces: Sequence[Array]) -> list[Array]:
    batch = np.broadcast_shapes(*(piece.shape[-2:] for piece in pieces))
    return [
        piece if piece.shape[-2:] == batch else np.broadcast_to(piece, piece.shape[:-2] + batch) for piece in pieces
    ]


def _at(x: Array, dim: int, index: int | slice) -> Array:
    return x[(slice(None),) * (_axis(dim) % x.ndim) + (index,)]


def _index_select(x: Array, dim: int, index: Array) -> Array:
    if index.shape[-2:] == (1, 1):
        return x.take(index.ravel(), _axis(dim))
    shape = [1] * (x.ndim - 2)
    shape[dim] = -1
    return np.take_along_axis(x, index.reshape(*shape, *index.shape[-2:]), _axis(dim))


def _expand(x: Array, sizes: Sequence[int], *_: Any) -> Array:
    if x.shape[:-2] == tuple(sizes):
        return x
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, (*(max(size, 1) for size in sizes), 1, 1)))


def _pad(x: Array, sizes: Sequence[int], value: float) -> Array:
    pairs = [(0, 0)] * (x.ndim - 2) + list(zip(sizes[::2], sizes[1::2], strict=True))[::-1]
    return np.pad(x, [*pairs[2 - x.ndim :], (0, 0), (0, 0)], constant_values=value)


def _top(x: Array, k: int, dim: int, largest: bool, *_: Any) -> tuple[Array, Array]:
    places = _at((-x if largest else x).argsort(_axis(dim), kind="stable"), dim, slice(k))
    return np.take_along_axis(x, places, _axis(dim)), places


def _logsumexp(x: Array, dims: Dims, *_: Any) -> Array:
    top = x.max(_axes(x, dims), keepdims=True)
    return top + np.log(np.exp(x - top).sum(_axes(x, dims), keepdims=True))


def _log1p(x: Array) -> Array:
    """Return log(1 + x), with a correction for what the sum rounds away. NumPy's own is often not vectorised."""
    rounded = 1 + x
    return np.log(rounded) + (x - (rounded - 1)) / rounded


def _scaled(x: Array, factor: float) -> Array:
    return x if factor == 1 else factor * x


def _function(function: Callable[..., Array], inputs: int) -> Callable[..., Array]:
    """Wrap a ufunc so that no further argument can be taken for its output."""
    return lambda *args: function(*args[:inputs])


UNARY = "abs acos acosh asin asinh atan atanh cos cosh exp expm1 log reciprocal sign sin sinh sqrt tanh"
BINARY = {"mul": "multiply", "div": "divide", "clamp_min": "maximum", "clamp_max": "minimum", "eq": "equal"}
BINARY |= {"ne": "not_equal", "gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal"}
BINARY |= {name: name for name in ("atan2", "hypot", "maximum", "minimum")}

PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: _function(getattr(np, name), 1) for name in UNARY.split()},
    **{name: _function(getattr(np, function), 2) for name, function in BINARY.items()},
    "add": lambda x, y, alpha: x + _scaled(y, alpha),
    "sub": lambda x, y, alpha: x - _scaled(y, alpha),
    "rsub": lambda x, y, alpha: y - _scaled(x, alpha),
    "neg": lambda x: -x,
    "pow": lambda x, power: x**power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "log1p": _log1p,
    "tan": lambda x: np.sin(x) / np.cos(x),  # these two are vectorised, and np.tan often is not
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "clamp": lambda x, low, high: x.clip(low, high),
    "where": np.where,
    # Sums and products
    "sum": lambda x, dims, *_: x.sum(_axes(x, dims)),
    "mean": lambda x, dims, *_: x.mean(_axes(x, dims)),
    "amax": lambda x, dims, *_: x.max(_axes(x, dims)),
    "amin": lambda x, dims, *_: x.min(_axes(x, dims)),
    "argmax": lambda x, dim, *_: x.argmax(_axis(dim)),
    "topk": _top,
    "linalg_vector_norm": lambda x, power, dims, *_: (abs(x) ** power).sum(_axes(x, dims)) ** (1 / power),
    "logsumexp": _logsumexp,
    "_log_softmax": lambda x, dim, *_: x - _logsumexp(x, dim),
    "_softmax": lambda x, dim, *_: np.exp(x - _logsumexp(x, dim)),
    "inner": _inner,  # not torch's: it stands for the sum of a product
    "mm": _matmul,
    "bmm": _matmul,
    "addmm": lambda bias, x, y, beta, alpha: _scaled(bias, beta) + _scaled(_matmul(x, y), alpha),
    # Rearrangements
    "view": lambda x: x,
    "expand": _expand,
    "t": lambda x: x.swapaxes(0, -3),
    "transpose": lambda x, first, second: x.swapaxes(_axis(first), _axis(second)),
    "permute": lambda x, dims: x.transpose(*map(_axis, dims), -2, -1),
    "flip": lambda x, dims: np.flip(x, _axes(x, dims)),
    "roll": lambda x, shifts, dims: np.roll(x, shifts, _axes(x, dims)),
    "slice": lambda x, dim, *bounds: _at(x, dim, slice(*bounds)),
    "select": _at,
    "unbind": lambda x, dim: np.moveaxis(x, _axis(dim), 0),
    "split": lambda x, size, dim: np.split(x, range(size, x.shape[_axis(dim)], size), _axis(dim)),
    "split_with_sizes": lambda x, sizes, dim: np.split(x, np.cumsum(sizes[:-1], dtype=int), _axis(dim)),
    "cat": lambda pieces, dim: np.concatenate(_aligned(pieces), _axis(dim)),
    "stack": lambda pieces, dim: np.stack(_aligned(pieces), _axis(dim)),
    "constant_pad_nd": _pad,
    "index_select": _index_select,
    "gather": lambda x, dim, index, *_: np.take_along_axis(x, index, _axis(dim)),
}
