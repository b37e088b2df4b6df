"""Lets a kernel call a formula that is written for tensors, and its derivative, so that neither is written twice.

While Numba compiles a kernel, the formula runs once on `Scalar`s. Each operation on them emits a float32 instruction
and notes its partial derivatives.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir

FLOAT, INT = ir.FloatType(), ir.IntType(32)
EXACT = ["contract"]  # allows fused multiply-add. Numba would let an instruction with no flag be reordered.
_births = count()

Partial = tuple["Scalar", Callable[["Scalar"], "Scalar"]]  # an input, and its gradient from the output's


class Scalar:
    """Stands in for a tensor while a formula is traced. It is one float32 or truth value in a kernel."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, *partials: Partial, leaf: bool = False) -> None:
        self.builder, self.value, self.birth = builder, value, next(_births)
        self.partials = [partial for partial in partials if partial[0].requires_grad]
        self.requires_grad: bool = leaf or bool(self.partials)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any], kwargs: Any = None) -> Scalar:
        name = "select" if function.__name__ == "where" else function.__name__
        return getattr(args[0], name)(*args[1:])

    def lift(self, other: Scalar | float) -> Scalar:
        """Turn a Python number into a constant Scalar. A Scalar passes unchanged."""
        return other if isinstance(other, Scalar) else type(self)(self.builder, FLOAT(float(np.float32(other))))

    def emit(self, instruction: str, *others: Any, partials: Sequence[Partial] = ()) -> Any:
        """Emit an instruction such as `fadd`, or an LLVM intrinsic such as `llvm.sqrt`, and return its result."""
        values = [self.value, *(self.lift(other).value for other in others)]
        if instruction.startswith("llvm."):
            signature = ir.FunctionType(FLOAT, [FLOAT] * len(values))
            value = self.builder.call(self.builder.module.declare_intrinsic(instruction, [FLOAT], signature), values)
        else:
            value = getattr(self.builder, instruction)(*values, flags=EXACT)
        return type(self)(self.builder, value, *partials)

    def detach(self) -> Any:
        return type(self)(self.builder, self.value)

    def type_as(self, other: Scalar) -> Any:
        return self

    def with_slope(self, value: Scalar, slope: Callable[[], Scalar]) -> Any:
        """Return `value` as a function of this number, with the given derivative."""
        return type(self)(self.builder, value.value, (self, lambda grad: grad * slope()))

    def __add__(self, other: Any) -> Any:
        return self.emit("fadd", other, partials=[(self, lambda g: g), (self.lift(other), lambda g: g)])

    def __sub__(self, other: Any) -> Any:
        return self.emit("fsub", other, partials=[(self, lambda g: g), (self.lift(other), lambda g: -g)])

    def __mul__(self, other: Any) -> Any:
        return self.emit("fmul", other, partials=[(self, lambda g: g * other), (self.lift(other), lambda g: g * self)])

    def __truediv__(self, other: Any) -> Any:
        partials = [(self, lambda g: g / other), (self.lift(other), lambda g: -(g / other) * (self / other))]
        return self.emit("fdiv", other, partials=partials)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Any:
        return self.lift(other) - self

    def __rtruediv__(self, other: float) -> Any:
        return self.lift(other) / self

    def __neg__(self) -> Any:
        return self.emit("fneg", partials=[(self, lambda g: -g)])

    def _compare(self, relation: str, other: Any) -> Any:
        return type(self)(self.builder, self.builder.fcmp_ordered(relation, self.value, self.lift(other).value))

    def __lt__(self, other: Any) -> Any:
        return self._compare("<", other)

    def __gt__(self, other: Any) -> Any:
        return self._compare(">", other)

    def eq(self, other: Any) -> Any:
        return self._compare("==", other)

    def select(self, yes: Any, no: Any) -> Any:
        """Return torch.where(self, yes, no)."""
        yes, no = self.lift(yes), self.lift(no)
        value = self.builder.select(self.value, yes.value, no.value)
        return type(self)(self.builder, value, (yes, lambda g: self.select(g, 0)), (no, lambda g: self.select(0, g)))

    def clamp_min(self, low: float) -> Any:
        return (self < low).select(low, self)  # a NaN stays one

    def clamp_max(self, high: float) -> Any:
        return (self > high).select(high, self)

    def clamp(self, low: float, high: float) -> Any:
        return self.clamp_min(low).clamp_max(high)

    def maximum(self, other: Any) -> Any:
        """Return the larger number, in a form that a loop can vectorise. It has no gradient."""
        return self.emit("llvm.maximum", other)

    def sign(self) -> Any:
        return (self > 0).select(1, (self < 0).select(-1, 0))

    def abs(self) -> Any:
        return self.with_slope(self.emit("llvm.fabs"), self.sign)

    def sqrt(self) -> Any:
        root = self.emit("llvm.sqrt")
        return self.with_slope(root, lambda: 0.5 / root)

    def square(self) -> Any:
        return self * self

    def reciprocal(self) -> Any:
        inverse = 1 / self.detach()
        return self.with_slope(inverse, lambda: -inverse * inverse)


def pull_back(outputs: Sequence[Scalar], grads: Sequence[Scalar], inputs: Sequence[Scalar]) -> list[Scalar]:
    """Return the gradients of the inputs from those of the outputs, by reverse-mode differentiation."""
    pending: dict[Scalar, Scalar] = {}

    def add(node: Scalar, grad: Scalar) -> None:
        pending[node] = pending[node] + grad if node in pending else grad

    for output, grad in zip(outputs, grads, strict=True):
        add(output, grad)
    while inner := [node for node in pending if node.partials]:
        node = max(inner, key=lambda node: node.birth)  # whatever used it was born later, and is done
        grad = pending.pop(node)
        for source, partial in node.partials:
            add(source, partial(grad))
    return [pending.get(node, node.lift(0)) for node in inputs]
