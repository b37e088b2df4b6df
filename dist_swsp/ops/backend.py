"""Chooses how an operation runs: by its kernel on a CPU, and elsewhere by its definition, which may be compiled."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])

_now = {"kernels": True, "compiling": False}
# With it, summing a large gradient by rows and by columns took half of a step on an H100.
OPTIONS: dict[str, Any] = {"triton.mix_order_reduction": False}


def kernels(enabled: bool) -> AbstractContextManager[None]:
    """Without its kernels, a CPU runs the code that a GPU runs."""
    return _switch("kernels", enabled)


def compiling(enabled: bool) -> AbstractContextManager[None]:
    """Has torch.compile fuse the definitions."""
    return _switch("compiling", enabled)


@contextmanager
def _switch(name: str, enabled: bool) -> Iterator[None]:
    before, _now[name] = _now[name], enabled
    try:
        yield
    finally:
        _now[name] = before


def has_kernels(values: Tensor) -> bool:
    return values.is_cpu and _now["kernels"]


def is_compiling() -> bool:
    """Whether definitions are compiled. A failure of the compiler ends that for the rest of the `compiling` block."""
    return _now["compiling"]


def operation(on_cpu: Callable[..., Any], fusable: bool = True) -> Callable[[F], F]:
    """Gives a definition its CPU form. The first argument's device decides between them."""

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
        reason = str(error).partition("\n")[0]
    result = definition(*args)  # an error that is not the compiler's is raised again here
    log.warning("torch.compile does not work here, so training goes on without it: %s", reason)
    _now["compiling"] = False
    return result


@cache
def _compiled(definition: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(definition, options=OPTIONS)
