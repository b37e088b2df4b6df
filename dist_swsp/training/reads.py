"""Counts how often some code would make the host wait for a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# They bring values to the host, or have results whose shapes depend on values.
READING = {"item", "tolist", "cpu", "__bool__", "__int__", "__float__", "__index__"}
READING |= {"nonzero", "unique", "unique_consecutive", "masked_select", "bincount"}


class DeviceReads(TorchFunctionMode):
    """Within a `with` block, counts the calls that read from the device."""

    count = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        by_mask = name == "__getitem__" and isinstance(args[1], torch.Tensor) and args[1].dtype == torch.bool
        self.count += name in READING or by_mask or (name == "repeat_interleave" and "output_size" not in kwargs)
        return func(*args, **kwargs)
