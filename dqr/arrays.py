"""The few array operations that the array API standard leaves out or makes slow."""

from contextlib import AbstractContextManager, nullcontext
from math import prod
from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np

from dqr.typing import Array, Floats

_ONES = np.ones(2**17)


def namespace(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else array_api_compat.array_namespace(array)


def asarray_like(values: Any, reference: Array) -> Array:
    """Host values as an array of the same library and device as `reference`."""
    return namespace(reference).asarray(values, device=array_api_compat.device(reference))


def current_device_of(array: Array) -> AbstractContextManager[Any]:
    """CuPy works on one current GPU per thread, which must be the array's."""
    return array.device if array_api_compat.is_cupy_array(array) else nullcontext()


def to_host(*arrays: Array) -> tuple[Floats, ...]:
    """NumPy versions of float64 arrays, fetched from their device in one transfer."""
    xp = namespace(arrays[0])
    if xp is np:
        return arrays
    if any(are_here := [isinstance(array, np.ndarray) for array in arrays]):
        pairs = list(zip(arrays, are_here, strict=True))
        fetched = iter(to_host(*(array for array, is_here in pairs if not is_here)))
        return tuple(array if is_here else next(fetched) for array, is_here in pairs)
    if len(arrays) == 1:
        return (download(arrays[0]),)
    packed = xp.concat([xp.reshape(array, (-1,)) for array in arrays])
    pieces = np.split(download(packed), np.cumsum([prod(array.shape) for array in arrays])[:-1])
    return tuple(piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=True))


def download(array: Array) -> Any:
    """The only place where data leaves a device."""
    if isinstance(array, np.ndarray):
        return array
    if array_api_compat.is_cupy_array(array):
        return array.get()
    return np.from_dlpack(array, device="cpu")


def as_float(array: Array) -> Array:
    xp = namespace(array)
    return array if array.dtype == xp.float64 else xp.astype(array, xp.float64)


def product(a: Array, b: Array) -> Array:
    # NumPy's `@` holds the GIL whenever the *result* is small, however long the sum. But its `dot`
    # first copies an operand that has gaps, as a tile of a data frame does, and that is worse.
    return np.dot(a, b) if isinstance(b, np.ndarray) and b.flags.forc else a @ b


def weighted_gram(Z: Array, weights: Array, signed: bool = False) -> Array:
    """Z' diag(weights) Z. Only `signed` weights may be negative."""
    xp = namespace(Z)
    if signed:
        negative = where_true(weights < 0)
        excess = weighted_gram(take_rows(Z, negative), -take_rows(weights, negative))
        return weighted_gram(Z, xp.abs(weights)) - 2 * excess
    Z = Z * xp.sqrt(weights)[:, None]  # a symmetric product takes half the work
    return product(Z.T, Z)


def row_sums(values: Array) -> Array:
    """Sums along the last axis, by BLAS, which beats `sum` on a few long rows."""
    xp, length = namespace(values), values.shape[-1]
    if xp is np and length <= len(_ONES):
        return np.dot(values, _ONES[:length])
    return product(values, xp.ones(length, dtype=xp.float64, device=values.device))


def take_rows(array: Array, rows: Array | slice) -> Array:
    if isinstance(rows, slice):
        return array[rows, ...]
    # NumPy's `take` would first copy the whole of a column-major array.
    if isinstance(array, np.ndarray) and not array.flags.c_contiguous:
        return array[rows]
    return namespace(array).take(array, rows, axis=0)


def where_true(mask: Array) -> Array:
    """Flat positions of the true entries."""
    xp = namespace(mask)
    return xp.nonzero(xp.reshape(mask, (-1,)))[0]
