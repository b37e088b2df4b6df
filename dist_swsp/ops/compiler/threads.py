"""Shares a kernel's loop among torch's own OpenMP threads.

Numba's `parallel=True` would do the same, but it takes several times as long to compile.
"""

import ctypes
from typing import Any

import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

POINTER, INT = ir.IntType(8).as_pointer(), ir.IntType(32)
QUESTIONS = "omp_get_level", "omp_get_max_threads", "omp_get_num_threads", "omp_get_thread_num"

_torch = ctypes.CDLL(torch._C.__file__)  # its symbols include those of the OpenMP that it loaded
for _name in "GOMP_parallel", *QUESTIONS:
    binding.add_symbol(_name, ctypes.cast(_torch[_name], ctypes.c_void_p).value)


@intrinsic
def prange(typing: Any, count: Any) -> Any:
    """Return this thread's share of range(count).

    The first thread to get here has every thread call the kernel again, and then skips the loop. So a kernel may have
    one such loop, must write nothing outside it, and cannot allocate arrays.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def ask(question: str) -> Any:
            function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(INT, []), question)
            return builder.zext(builder.call(function, []), number)

        number = values[0].type
        level, wanted, threads, thread = map(ask, QUESTIONS)
        forks = builder.and_(builder.icmp_signed("==", level, number(0)), builder.icmp_signed(">", wanted, number(1)))
        with builder.if_then(forks):
            _call_on_all_threads(builder)
        total = builder.select(forks, number(0), values[0])
        share = context.make_helper(builder, signature.return_type)
        share.start = builder.udiv(builder.mul(total, thread), threads)
        share.stop = builder.udiv(builder.mul(total, builder.add(thread, number(1))), threads)
        share.step = number(1)
        return share._getvalue()

    return types.range_state64_type(types.int64), generate


def _call_on_all_threads(builder: Any) -> None:
    """Emit a call, on every thread, of the function that is being built, with its own arguments."""
    kernel = builder.function
    for argument in kernel.args:
        if isinstance(argument.type, ir.PointerType):  # so that loops vectorise with no test for overlap
            argument.add_attribute("noalias")
    packed = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, kernel.args))

    entry = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [packed.type]), f"{kernel.name}.thread")
    entry.linkage, inside = "internal", ir.IRBuilder(entry.append_basic_block())
    inside.call(kernel, cgutils.unpack_tuple(inside, inside.load(entry.args[0])), attrs=["noinline"])
    inside.ret_void()

    kind = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, INT, INT])
    start = cgutils.get_or_insert_function(builder.module, kind, "GOMP_parallel")
    builder.call(start, [builder.bitcast(entry, POINTER), builder.bitcast(packed, POINTER), INT(0), INT(0)])
