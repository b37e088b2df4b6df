"""Records what a torch function does to one query and one candidate, as a `Program`. Only an export imports it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dist_swsp.bundle.primitives import PRIMITIVES
from dist_swsp.bundle.program import Program, Step, down
from dist_swsp.core.errors import UserError
from dist_swsp.ops import backend

SAMPLES = 8  # on which a program is compared with its function
VIEWS = {"view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "detach", "clone", "_to_copy"}  # they keep the order
FACTORIES = {"new_zeros", "new_ones", "new_full", "new_empty", "zeros_like", "ones_like", "full_like", "empty_like"}

type Tensors = Mapping[str, Tensor]


@torch.no_grad()
def trace(
    function: Callable[[Tensors], Tensors], widths: Mapping[str, int], device: torch.device, what: str
) -> Program:
    """Return the program of a function whose inputs have the shapes [1, width], after checking that the two agree.

    The operations run by their definitions, not their kernels. An error calls the function `what`.
    """
    random = np.random.default_rng(0)
    rows = {name: (random.uniform(-1, 1, (SAMPLES, n)) / n**0.5).astype(np.float32) for name, n in widths.items()}
    first, *others = ({name: torch.tensor(rows[name][i, None], device=device) for name in rows} for i in range(SAMPLES))
    with backend.kernels(False):
        with _Recorder(first) as recorder:
            outputs = function(first)
        expected = [function(sample) for sample in others]
    names = {name: recorder.name(value) for name, value in outputs.items()}
    program = Program.pruned(recorder.steps, recorder.constants, names)
    if missing := sorted({step.operation for step in program.steps} - set(PRIMITIVES)):
        raise UserError(f"A bundle cannot hold {what}: it uses {', '.join(missing)}, which bundle/primitives.py lacks.")
    inputs = {name: down(values[1:]) for name, values in rows.items()}
    for name in outputs:
        wanted = torch.stack([one[name] for one in expected], dim=-1)[..., None].cpu().numpy()
        if not np.allclose(program.run(inputs, name), wanted, rtol=1e-3, atol=1e-4, equal_nan=True):
            advice = "It must not branch on a value, or assign to part of a tensor."
            raise UserError(f"A bundle cannot hold {what}: it gives other results without torch. {advice}")
    return program


class _Recorder(TorchDispatchMode):
    """Notes each operation that depends on the inputs. Any other tensor is a constant."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self.names = {tensor: name for name, tensor in inputs.items()}  # a tensor's hash is its identity
        self.steps: list[Step] = []
        self.constants: dict[str, np.ndarray] = {}
        self.products: dict[str, list[str]] = {}  # the factors of each product of two tensors of one shape

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operation = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        constants = [tensor for tensor in tensors if tensor not in self.names]
        if len(constants) == len(tensors) or operation in FACTORIES:
            return func(*args, **kwargs)
        if func is torch.ops.aten.mul.Tensor and constants and not constants[0].any():
            return func(*args, **kwargs)  # this removes most of the work in a flat space, whose curvature is zero
        if operation not in PRIMITIVES and operation not in VIEWS and not func._schema.is_mutable:
            with self:
                if func in (simpler := core_aten_decompositions()):
                    return simpler[func](*args, **kwargs)
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        rest = [kwargs.get(arg.name, arg.default_value) for arg in func._schema.arguments[len(args) :]]
        operation, named = self._simplified(operation, [*args, *rest])
        result = func(*args, **kwargs)
        for item, value in enumerate(result) if isinstance(result, tuple | list) else [(None, result)]:
            if isinstance(value, Tensor):
                self.names[value] = name = f"v{len(self.steps)}"
                self.steps.append(Step(name, operation, named, value.shape, str(value.dtype).split(".")[1], item))
        if operation == "mul" and len(tensors) == 2 and tensors[0].shape == tensors[1].shape:
            self.products[self.names[result]] = named
        return result

    def name(self, value: Any) -> Any:
        """Return an argument as a step holds it, with names in place of tensors."""
        if isinstance(value, tuple | list):
            return [self.name(one) for one in value]
        if not isinstance(value, Tensor):
            return value
        if value in self.names:
            return self.names[value]
        name = f"c{len(self.constants)}"
        self.constants[name] = value.numpy(force=True)[..., None, None].copy()
        return name

    def _simplified(self, operation: str, args: list[Any]) -> tuple[str, list[Any]]:
        """Return an operation and its named arguments, or a cheaper step that does the same."""
        if operation in VIEWS or (operation == "index_select" and len(args[2]) == args[0].shape[args[1]] == 1):
            return "view", self.name(args[:1])
        if any(isinstance(arg, str | torch.dtype) for arg in args):
            return f"{operation} with options", self.name(args[:1])
        named = self.name(args)
        if operation == "sum" and args[1] and math.prod(args[0].shape[dim] for dim in args[1]) == 1:
            return "view", named[:1]
        if operation == "sum" and len(args[1] or ()) == 1 and named[0] in self.products:
            return "inner", [*self.products[named[0]], args[1][0]]
        return operation, named
