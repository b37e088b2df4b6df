"""A matrix product for kernels to call, so that one call serves all spaces.

With a few hundred queries in each space, MKL reaches a third of an AMD core's peak and oneDNN compiles each new shape.
An entry's rounding here does not depend on its place in the matrix, so equal candidates tie exactly.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from dist_swsp.ops.compiler.jit import Array
from dist_swsp.ops.compiler.prefetch import fetch
from dist_swsp.ops.compiler.scalar import EXACT, FLOAT, INT

# A tile of ROWS x VECTORS vectors stays in registers, and a block of BLOCK x DEPTH numbers of `a` in the cache.
LANES, VECTORS = (16, 4) if binding.get_host_cpu_features().get("avx512f") else (8, 2)
ROWS, WIDTH, BLOCK, DEPTH = 6, LANES * VECTORS, 48, 128
VECTOR, MASK = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(1), LANES)


@register_jitable
def matmul(a: Array, b: Array, out: Array, start: int, stop: int, adding: bool) -> None:
    """Write rows `start` to `stop` of a @ b to `out`, or add them to it.

    Only `a` may be a transposed view. `b` may have more columns than `out`, and those are ignored.
    """
    for first in range(0, len(b), DEPTH):
        for block in range(start, stop, BLOCK):
            for column in range(0, out.shape[1], WIDTH):
                for row in range(block, min(block + BLOCK, stop), ROWS):
                    _tile(a, b, out, (row, stop, column, first, min(first + DEPTH, len(b))), adding or first > 0)


@intrinsic
def _tile(typing: Any, a: Any, b: Any, out: Any, where: Any, adding: Any) -> Any:
    """Compute terms `first` to `last` of the sums in one tile. Rows from `stop` on repeat the one before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, out = (context.make_array(kind)(context, builder, v) for kind, v in zip(signature.args, values[:3]))  # noqa: B905
        row, stop, column, first, last = cgutils.unpack_tuple(builder, values[3])
        number = row.type
        below = [builder.add(row, number(i)) for i in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", i, stop), i, builder.sub(stop, number(1))) for i in below]
        left = builder.sub(builder.extract_value(out.shape, 1), column)

        def place(matrix: Any, i: Any, j: Any) -> Any:
            offsets = (builder.mul(at, builder.extract_value(matrix.strides, axis)) for axis, at in enumerate((i, j)))
            return cgutils.pointer_add(builder, matrix.data, builder.add(*offsets))

        def emit(vectors: int, mask: Any) -> None:
            columns = [builder.add(column, number(LANES * v)) for v in range(vectors)]
            masks = [MASK([1] * LANES)] * (vectors - 1) + [mask]
            sums = {(i, v): cgutils.alloca_once_value(builder, VECTOR(None)) for i in rows for v in range(vectors)}
            with builder.if_then(values[4]):
                for (i, v), total in sums.items():
                    builder.store(_load(builder, place(out, i, columns[v]), masks[v]), total)
            for i, v in sums:  # memory has the whole loop's time to bring what the stores will need
                fetch(builder, place(out, i, columns[v]))
            with cgutils.for_range(builder, last, first) as loop:
                factors = [_load(builder, place(b, loop.index, j), m) for j, m in zip(columns, masks, strict=True)]
                for i in rows:
                    scale = _splat(builder, builder.load(place(a, i, loop.index)))
                    for v, factor in enumerate(factors):
                        term = builder.fmul(scale, factor, flags=EXACT)
                        builder.store(builder.fadd(builder.load(sums[i, v]), term, flags=EXACT), sums[i, v])
            for (i, v), total in sums.items():
                _store(builder, builder.load(total), place(out, i, columns[v]), masks[v])

        with builder.if_then(builder.icmp_signed(">=", left, number(WIDTH))):
            emit(VECTORS, MASK([1] * LANES))
        for vectors in range(1, VECTORS + 1):  # the last columns
            rest = builder.sub(left, number(LANES * (vectors - 1) + 1))
            with builder.if_then(builder.icmp_unsigned("<", rest, number(LANES - (vectors == VECTORS)))):
                every = ir.VectorType(number, LANES)(list(range(LANES)))
                emit(vectors, builder.icmp_signed("<=", every, _splat(builder, rest)))

    return types.void(a, b, out, types.UniTuple(types.intp, 5), types.boolean), generate


def _splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(INT, LANES)(None))


def _load(builder: Any, place: Any, mask: Any) -> Any:
    return _call(builder, "load", VECTOR, place, INT(4), mask, VECTOR(None))


def _store(builder: Any, vector: Any, place: Any, mask: Any) -> None:
    _call(builder, "store", ir.VoidType(), vector, place, INT(4), mask)


def _call(builder: Any, access: str, returned: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returned, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.masked.{access}.v{LANES}f32.p0")
    return builder.call(function, arguments)
