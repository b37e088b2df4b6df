"""Numba kernels: how they are compiled, cached and threaded, and how they join autograd."""

import logging
import math
import threading
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.errors import NumbaPedanticWarning
from numba.extending import intrinsic
from torch import Tensor

log = logging.getLogger(__name__)
warnings.filterwarnings("ignore", category=NumbaPedanticWarning)  # about the names in the code that it inlines

Array = np.ndarray
Pullback = Callable[..., tuple[Array, ...]]  # from the outputs' gradients to those of the leading inputs
prange: Any = numba.prange
LINE, AHEAD = 64, 8  # bytes in a cache line, and the rows by which a prefetch leads
ZERO = np.float32(0)  # a sum that starts from 0.0 would be a float64

# Numba notices a change only in a kernel's own file, and the formulas are in others.
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(__file__).parent.parent / "geometry.py"]
_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))
_quietly = np.errstate(all="ignore")  # as torch is; a loss or a score that is not finite is caught later
_set = threading.local()  # as Numba's number of threads is


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile at the first call, once for each installation. A `prange` loop runs on as many threads as torch has."""
    function.__qualname__ += f"_{_VERSION:x}"
    threaded = "prange" in function.__code__.co_names
    compiled = numba.njit(
        function, parallel=threaded, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
    )
    with suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()

    def call(*args: Any) -> Any:
        if threaded and lanes() != getattr(_set, "threads", 0):
            wanted, _set.threads = torch.get_num_threads(), lanes()
            numba.set_num_threads(_set.threads)
            torch.set_num_threads(wanted)  # they share OpenMP, whose count Numba resets when it starts
        if compiled.overloads:
            return compiled(*args)
        try:
            result = compiled(*args)
        except (EOFError, UnpicklingError):  # a crash left its cache cut short
            compiled.recompile()
            result = compiled(*args)
        if compiled.stats.cache_misses:
            _announce()
        return result

    return call


@cache
def _announce() -> None:
    log.info("Compiling kernels for this CPU. That takes up to half a minute, and only the first time.")


def lanes() -> int:
    """The number of threads. A kernel that adds into shared rows keeps a total for each."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def fetch(builder: Any, place: Any) -> None:
    """Emit a hint to bring one line to the cache."""
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [place.type, flag, flag, flag])
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [place, *map(flag, (0, 3, 1))]
    )


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any) -> Any:
    """Have a row brought to the cache, for a kernel that will need it AHEAD rows from now."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        found = context.make_array(matrix)(context, builder, values[0])
        size = builder.extract_value(found.strides, 0)
        start = builder.mul(values[1], size)
        stop = builder.add(start, builder.add(size, size.type(LINE - 4)))
        with cgutils.for_range_slice(builder, start, stop, size.type(LINE)) as (offset, _):
            fetch(builder, cgutils.pointer_add(builder, found.data, offset))

    return numba.void(matrix, numba.intp), generate


def empty(*shape: int) -> Array:
    """A float32 array, aligned for vector instructions if it is large."""
    return torch.empty(shape).numpy() if math.prod(shape) > 2**15 else np.empty(shape, np.float32)


def zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def array(value: Any) -> Any:
    """What a kernel takes in place of a value."""
    return value.contiguous().numpy(force=True) if isinstance(value, Tensor) else value


def _tensors(outputs: Array | tuple[Array, ...]) -> Any:
    return tuple(map(torch.from_numpy, outputs)) if isinstance(outputs, tuple) else torch.from_numpy(outputs)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., tuple[Any, Pullback]], *args: Any) -> Any:
        outputs, ctx.pullback = function(*map(array, args))
        return _tensors(outputs)

    @staticmethod
    @_quietly
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        pullback, ctx.pullback = ctx.pullback, None  # frees what it holds
        found = _tensors(pullback(*map(array, grads)))
        return None, *found, *[None] * (len(ctx.needs_input_grad) - 1 - len(found))


def differentiable(function: Callable[..., tuple[Any, Pullback]]) -> Callable[..., Any]:
    """A function of tensors, from one of arrays that also returns its pullback."""

    @_quietly
    def call(*args: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args):
            return _Differentiable.apply(function, *args)
        return _tensors(function(*map(array, args))[0])

    return call
