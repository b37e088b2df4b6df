"""A model of a CUDA graph that runs on a CPU. Recording fails if the host would have to wait for the device."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class NoReading(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func.__name__ not in ("tolist", "numpy", "cpu", "new_tensor", "tensor"), f"{func} waits for a GPU"
        return func(*args, **(kwargs or {}))


class Graph(TorchDispatchMode):
    """A model of a CUDA graph: it repeats the operations that it saw, on the same memory and Python numbers."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if func is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on values
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert not waits or (kwargs or {}).get("output_size") is not None, f"{func} waits for a GPU"
        if func.is_view or func.namespace not in ("aten", "c10d") or torch.Tag.inplace_view in func.tags:
            return func(*args, **(kwargs or {}))
        for argument, value in zip(func._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in tree_leaves(value)]
        result = func(*args, **(kwargs or {}))
        self.calls.append((func, *map(frozen, (args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(new, torch.ScriptObject):  # a collective that has been started
                    new.wait()
                elif isinstance(old, torch.Tensor):
                    old.data.copy_(new)


def frozen(values):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, values)


def capture(action, warm_up):
    warm_up()
    with NoReading(), Graph() as graph:
        result = action()
    for tensor, before in reversed(graph.overwritten):  # a real capture does none of the work
        tensor.data.copy_(before)
    return graph.replay, result
