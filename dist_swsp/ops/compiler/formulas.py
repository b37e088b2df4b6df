"""Turns an elementwise formula of tensors into machine code, with its derivative."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, get_args

from llvmlite import ir
from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic

from dist_swsp.ops.compiler.elementary import Real
from dist_swsp.ops.compiler.jit import Array, Pullback, empty, kernel
from dist_swsp.ops.compiler.scalar import FLOAT, pull_back

Formula = Callable[..., Any]


def inline(formula: Formula) -> Any:
    """Make a formula callable on float32 numbers inside a kernel."""

    def typed(typing: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = _trace(formula, builder, unpack_tuple(builder, packed[0]))
            return values[0] if results == 1 else context.make_tuple(builder, signature.return_type, values)

        results = _results(formula, len(arguments))
        returned = types.float32 if results == 1 else types.UniTuple(types.float32, results)
        return returned(types.StarArgTuple.from_types([types.float32] * len(arguments))), generate

    return intrinsic(typed)


def gradient(formula: Formula) -> Formula:
    """Return a formula's backward pass, as a formula for `inline`.

    It takes the formula's arguments and then its results' gradients, and returns the arguments' gradients.
    """
    arity = formula.__code__.co_argcount

    def derived(*numbers: Real) -> tuple[Any, ...]:
        inputs = [Real(number.builder, number.value, leaf=True) for number in numbers[:arity]]
        return tuple(pull_back(_several(formula(*inputs)), numbers[arity:], inputs))

    derived.__name__ = f"{formula.__name__}_gradient"
    return derived


def elementwise(formula: Formula) -> Callable[..., tuple[tuple[Array, ...], Pullback]]:
    """Compile a formula into a function of arrays of one shape, which returns its results and their pullback.

    The formula's return annotation must be a tuple type, which gives the number of results.
    """
    forward, backward = _over_arrays(formula), _over_arrays(gradient(formula))
    results = len(get_args(formula.__annotations__["return"]))

    def apply(loop: Callable[..., None], inputs: Sequence[Array], count: int) -> tuple[Array, ...]:
        outputs = tuple(empty(count, *inputs[0].shape))
        loop(tuple(values.ravel() for values in inputs), tuple(values.ravel() for values in outputs))
        return outputs

    return lambda *inputs: (
        apply(forward, inputs, results),
        lambda *grads: apply(backward, inputs + grads, len(inputs)),
    )


def _over_arrays(formula: Formula) -> Callable[..., None]:
    """Return a kernel that applies the formula at each index of flat arrays."""

    @intrinsic
    def step(typing: Any, inputs: Any, outputs: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def places(arrays: Any) -> list[Any]:
                view = context.make_array(inputs.dtype)
                return [builder.gep(view(context, builder, a).data, values[2:]) for a in unpack_tuple(builder, arrays)]

            results = _trace(formula, builder, [builder.load(place) for place in places(values[0])])
            for result, place in zip(results, places(values[1]), strict=True):
                builder.store(result, place)

        return types.void(inputs, outputs, index), generate

    loop = FunctionType(_loop.__code__, globals() | {"_step": step})  # Numba could not cache it as a closure
    loop.__qualname__ = formula.__name__
    return kernel(loop)


_step: Any = None


def _loop(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    for index in range(len(inputs[0])):
        _step(inputs, outputs, index)


def _trace(formula: Formula, builder: Any, values: Sequence[Any]) -> list[Any]:
    """Emit the formula's instructions by running it on stand-ins, and return its results."""
    return [result.value for result in _several(formula(*(Real(builder, value) for value in values)))]


def _results(formula: Formula, arity: int) -> int:
    """Count a formula's results, by tracing it into a function that is thrown away."""
    scratch = ir.Function(ir.Module(), ir.FunctionType(FLOAT, [FLOAT] * arity), "scratch")
    return len(_trace(formula, ir.IRBuilder(scratch.append_basic_block()), scratch.args))


def _several(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)
