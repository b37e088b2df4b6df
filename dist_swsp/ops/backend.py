"""Chooses how an operation runs: by its kernel on a CPU, and elsewhere by its definition, which may be compiled."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor

from dist_swsp.core.errors import UserError

log = logging.getLogger(__name__)


_enabled = {"kernels": True, "compiling": False}
# With it, summing a large gradient by rows and by columns took half of a step on an H100.
OPTIONS: dict[str, Any] = {"triton.mix_order_reduction": False}


def kernels(enabled: bool) -> AbstractContextManager[None]:
    """Turn the CPU kernels on or off within a block. Without them, a CPU runs the torch code that a GPU runs."""
    return _switch("kernels", enabled)


def compiling(enabled: bool) -> AbstractContextManager[None]:
    """Turn torch.compile on or off for the operations' definitions within a block."""
    return _switch("compiling", enabled)


@contextmanager
def _switch(name: str, enabled: bool) -> Iterator[None]:
    before, _enabled[name] = _enabled[name], enabled
    try:
        yield
    finally:
        _enabled[name] = before


def has_kernels(values: Tensor) -> bool:
    """Whether operations on this tensor run as CPU kernels."""
    return values.is_cpu and _enabled["kernels"]


def is_compiling() -> bool:
    """Whether definitions are compiled. A failure of the compiler ends that for the rest of the `compiling` block."""
    return _enabled["compiling"]


def operation[F: Callable[..., Any]](on_cpu: Callable[..., Any], fusable: bool = True) -> Callable[[F], F]:
    """Decorate a definition in torch, so that `on_cpu` runs instead if the first argument is on the CPU.

    With `fusable`, the definition goes through torch.compile inside a `compiling` block.
    """

    def decorate(definition: F) -> F:
        @wraps(definition)
        def call(first: Tensor, *rest: Any) -> Any:
            if has_kernels(first):
                return on_cpu(first, *rest)
            return _fused(definition, first, *rest) if fusable and is_compiling() else definition(first, *rest)

        return cast(F, call)

    return decorate


def _fused(definition: Callable[..., Any], *args: Any) -> Any:
    """Run a definition compiled, or else as it is. The step goes on either way, so no other rank is left waiting."""
    from torch._functorch import config  # it is slow to import, and only a GPU needs it

    try:
        with config.patch(force_non_lazy_backward_lowering=True):  # in the backward pass, a failure would be fatal
            return _compiled(definition)(*args)
    except RuntimeError as error:
        cause: BaseException | None = error
        while cause := cause and cause.__context__:
            if isinstance(cause, UserError):  # a request to stop, which the compiler wrapped in an error of its own
                raise cause from None
        reason = str(error).partition("\n")[0]
    result = definition(*args)  # an error that is not the compiler's is raised again here
    log.warning("torch.compile does not work here, so training goes on without it: %s", reason)
    _enabled["compiling"] = False
    return result


@cache
def _compiled(definition: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(definition, options=OPTIONS)
