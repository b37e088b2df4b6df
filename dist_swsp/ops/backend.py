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


def can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(8, device=device))
    except RuntimeError as error:
        log.warning("torch.compile does not work here, so training goes on without it: %s", str(error).splitlines()[0])
        return False
    return True


def operation(on_cpu: Callable[..., Any], fusable: bool = True) -> Callable[[F], F]:
    """Gives a definition its CPU form. The first argument's device decides between them."""

    def decorate(definition: F) -> F:
        compiled = cache(lambda: torch.compile(definition, options=OPTIONS))

        @wraps(definition)
        def call(first: Tensor, *rest: Any) -> Any:
            if has_kernels(first):
                return on_cpu(first, *rest)
            return (compiled() if fusable and _now["compiling"] else definition)(first, *rest)

        return cast(F, call)

    return decorate
