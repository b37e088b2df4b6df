"""Distributed training of Switch Spaces embeddings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dist_swsp.api import Answer, Dataset, Model, Result, UserError, load, prepare, train

__all__ = ["Answer", "Dataset", "Model", "Result", "UserError", "load", "prepare", "train"]


def __getattr__(name: str) -> Any:
    """The interface is imported when it is first used, since the command line must start without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("dist_swsp.api"), name)


def __dir__() -> list[str]:
    return __all__
