"""Hints that bring memory to the CPU's cache before a kernel reads it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE, AHEAD = 64, 8  # bytes in a cache line, and the rows by which a prefetch leads


def fetch(builder: Any, place: Any) -> None:
    """Emit a hint to bring one line to the cache."""
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [place.type, flag, flag, flag])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [place, *map(flag, (0, 3, 1))])  # for reading, into all levels of the data cache


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any) -> Any:
    """Have a row brought to the cache, for a kernel that will need it AHEAD rows from now."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        found = context.make_array(matrix)(context, builder, values[0])
        size = builder.extract_value(found.strides, 0)
        start = builder.mul(values[1], size)
        stop = builder.add(start, builder.add(size, size.type(LINE - 4)))
        with cgutils.for_range_slice(builder, start, stop, size.type(LINE)) as (offset, _):
            fetch(builder, cgutils.pointer_add(builder, found.data, offset))

    return types.void(matrix, types.intp), generate
