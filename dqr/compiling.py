"""Compiling Python for the CPU, with Numba."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

# Reordered sums let loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: Any = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}
# Places in compiled loops. An unsigned one spares Numba's test for a negative place, which would
# keep the loop from vectorising, but it turns into a float beside a signed number.
unsigned: Any = np.uint64
signed: Any = np.intp


def compiled[F: Callable[..., object]](function: F, **options: Any) -> F:
    """Compile on first use, with a disk cache wherever a folder is writable."""
    options = _OPTIONS | {"no_cfunc_wrapper": True} | options
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        return cast(F, numba.njit(**options)(function))


def bare[F: Callable[..., object]](function: F) -> F:
    """`compiled`, for a function that creates no array, and so need count no references.

    That makes it quicker to compile, and far quicker to call from an inner loop.
    """
    return compiled(function, _nrt=False)


def in_order[F: Callable[..., object]](function: F) -> F:
    """`bare`, for arithmetic that would lose digits if it were reordered."""
    return compiled(function, _nrt=False, fastmath=False)


def compiled_as[F: Callable[..., object]](kernel: Any) -> Callable[[F], F]:
    """Let compiled code call the decorated function, by calling `kernel` in its place."""

    def register(function: F) -> F:
        overload(function, jit_options=_OPTIONS, strict=False)(lambda *_: kernel.py_func)
        return function

    return register


def _prefetch(typing: Any, array: Any, place: Any) -> Any:
    """In compiled code, start loading `array[place]` into cache. The place need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flag = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, flag(0), flag(2), flag(1)])  # read, second level, data

    return numba.void(array, place), generate


prefetch: Any = intrinsic(_prefetch)
