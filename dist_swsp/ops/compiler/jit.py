"""Compiles, caches and threads Numba kernels, and connects them to autograd."""

import logging
import math
import os
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from pickle import UnpicklingError
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from filelock import FileLock
from numba.core.caching import FunctionCache
from numba.core.errors import NumbaPedanticWarning
from torch import Tensor

from dist_swsp.ops.compiler import threads

log = logging.getLogger(__name__)
warnings.filterwarnings("ignore", category=NumbaPedanticWarning)  # about the names in the code that it inlines

Array = np.ndarray
Pullback = Callable[..., tuple[Array, ...]]  # from the outputs' gradients to those of the leading inputs
prange: Any = threads.prange
ZERO = np.float32(0)  # a sum that starts from 0.0 would be a float64
# Autograd's names for the operations that end the built-in scores. Each has a new result, which its gradient ignores.
SPARE_RESULTS = {"_DifferentiableBackward", "_MoveRowsBackward", "CatBackward0", "NegBackward0"}

# Numba notices a change only in a kernel's own file, and the formulas are in others.
_SOURCES = [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(__file__).parents[2] / "core/geometry.py"]
_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))
_quietly = np.errstate(all="ignore")  # as torch is; a loss or a score that is not finite is caught later

# OpenMP's other threads do not survive a fork, so a child that used them would hang.
os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function at its first call, and cache it on disk. A `prange` loop uses as many threads as torch."""
    compiled = cache(partial(_dispatcher, function))

    def call(*args: Any) -> Any:
        lanes()  # on a new thread, this makes torch tell OpenMP its number
        return compiled()(*args)

    return call


def _dispatcher(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return Numba's form of a function. It is stored by name, so the name says all that the code depends on."""
    named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__qualname__}_{_VERSION:x}"
    counts_references = "prange" not in function.__code__.co_names  # threads would contend for the counts
    maths = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    compiled = numba.njit(named, nogil=True, no_cfunc_wrapper=True, _nrt=counts_references, **maths)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _LockedCache(named)
    return compiled


class _LockedCache(FunctionCache):
    """Numba's store of compiled code, used by one process at a time. Two could otherwise choose one file's name."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError), self._lock():
            try:
                if found := super().load_overload(signature, context):
                    return found
            except EOFError, UnpicklingError:  # a crash left a file cut short
                self.flush()
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError), self._lock():  # the kernel works even if it cannot be stored
            super().save_overload(signature, compiled)

    def _lock(self) -> FileLock:
        return FileLock(Path(self.cache_path) / "kernels.lock")


@cache
def _announce() -> None:
    log.info("Compiling kernels for this CPU. That takes up to half a minute, and only the first time.")


def lanes() -> int:
    """Return the number of threads. A kernel that adds into shared rows keeps a total for each, in its lane."""
    return torch.get_num_threads()


def empty(*shape: int) -> Array:
    """Return an uninitialised float32 array, aligned for vector instructions if it is large."""
    return torch.empty(shape, dtype=torch.float32).numpy() if math.prod(shape) > 2**15 else np.empty(shape, np.float32)


def scratch(width: int) -> Array:
    """Return a row of at least `width` zeros for each thread. No two rows share a line of the cache."""
    return zeros(lanes(), width + 32)


def zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def array(value: Any) -> Any:
    """Return a tensor as a contiguous array, sharing its memory if possible. Other values pass unchanged."""
    return value.contiguous().numpy(force=True) if isinstance(value, Tensor) else value


def _tensors(outputs: Array | tuple[Array, ...]) -> Any:
    return tuple(map(torch.from_numpy, outputs)) if isinstance(outputs, tuple) else torch.from_numpy(outputs)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., tuple[Any, Pullback]], reuses_first: bool, *args: Any) -> Any:
        ctx.reuses_first = reuses_first
        ctx.save_for_backward(*(arg for arg in args if isinstance(arg, Tensor)))
        outputs, ctx.pullback = function(*map(array, args))
        return _tensors(outputs)

    @staticmethod
    @_quietly
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.pullback is None or torch.is_grad_enabled():
            raise RuntimeError("A kernel can be differentiated only once. For more, use backend.kernels(False).")
        inputs = ctx.saved_tensors  # raises if one was changed in place
        if ctx.reuses_first:
            torch.autograd.graph.increment_version(inputs[0])  # whatever else has saved it will raise
        pullback, ctx.pullback = ctx.pullback, None  # frees what it holds
        arrays = [array(grad) for grad in grads]
        # Autograd adds into a gradient that seems unshared, so one that passes through must stay the same tensor.
        given = dict(zip(map(id, arrays), grads, strict=True))
        found = [given[id(grad)] if id(grad) in given else torch.from_numpy(grad) for grad in pullback(*arrays)]
        return None, None, *found, *[None] * (len(ctx.needs_input_grad) - 2 - len(found))


def _safe_to_overwrite(values: Tensor) -> Tensor:
    """Return the tensor if the operation that made it is known not to need it again, and otherwise a copy."""
    return values if values.grad_fn and values.grad_fn.name() in SPARE_RESULTS else values.clone()


def differentiable(function: Callable[..., tuple[Any, Pullback]], reuses_first: bool = False) -> Callable[..., Any]:
    """Make a function of tensors from one of arrays that also returns its pullback.

    Autograd cannot see what happens to arrays. So neither may change what it is given, and the pullback may read the
    inputs but not the outputs. With `reuses_first`, the pullback may write over the first input, which saves time.
    """

    @_quietly
    def call(*args: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args):
            first = _safe_to_overwrite(args[0]) if reuses_first else args[0]
            return _Differentiable.apply(function, reuses_first, first, *args[1:])
        return _tensors(function(*map(array, args))[0])

    return call
