"""The minimum of an array, its place, and its subtraction.

Floats are ordered through integer keys. A float minimum would treat subnormals as 0 on a CPU, and
can lose a NaN when devices combine their parts.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu._arrays.arguments import Values, as_array, as_axis


def min_element(x: Values, *, ignore_nan: bool = False) -> tuple[jax.Array, jax.Array]:
    """Finds the first minimum: the least `i` with `x.flat[i] <= x.flat[j]` for every `j`.

    Args:
        x: A non-empty array of real numbers or bools.
        ignore_nan: If false, the first NaN is the minimum. If true, NaN is the minimum only of an
            array that holds nothing else.

    Returns:
        The value, and its index in row-major order. The value's gradient goes to that element.
        The index is int64 with x64 on. With x64 off it is int32, or uint32 from 2**31 elements.

    Raises:
        ValueError: If `x` is empty, or has 2**32 elements or more with x64 off.

    Example:
        >>> value, index = jgpu.min_element(jnp.array([[4.0, 1.0], [1.0, 3.0]]))
        >>> float(value), int(index)
        (1.0, 1)
    """
    x = as_array(x, "jgpu.min_element", "x")
    _check_ordered("min_element", x, range(x.ndim))
    return _min_element(x, bool(ignore_nan))


def minus_min(
    x: Values, axis: int | Sequence[int] | None = None, *, ignore_nan: bool = False
) -> jax.Array:
    """Subtracts the minimum: `result = x - min(x, axis, keepdims=True)`.

    Args:
        x: An array of real numbers.
        axis: The axis or axes to take the minimum over; all of them by default.
        ignore_nan: If false, one NaN makes all that shares its minimum NaN. If true, it stays in
            its place and the minimum is that of the other elements.

    Returns:
        An array of `x`'s shape. Signed integers give the unsigned type of their width, which holds
        every difference. Other dtypes are kept. Tied minima share the gradient equally.

    Raises:
        ValueError: If the minimum would be that of no elements.

    Example:
        >>> jgpu.minus_min(jnp.array([-128, 0, 127], jnp.int8))
        Array([  0, 128, 255], dtype=uint8)
    """
    x = as_array(x, "jgpu.minus_min", "x")
    if x.dtype == bool:
        raise TypeError("jgpu.minus_min: x has dtype bool. Convert it with x.astype(jnp.uint8).")
    given = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = tuple(as_axis(each, x.shape, "jgpu.minus_min") for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"jgpu.minus_min: axis is {axis}. Name each axis only once.")
    _check_ordered("minus_min", x, axes)
    return _minus_min(x, axes, bool(ignore_nan))


def _check_ordered(function: str, x: jax.Array, axes: Sequence[int]) -> None:
    if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool)):
        raise TypeError(
            f"jgpu.{function}: x has dtype {x.dtype}, which has no order. "
            "Pass real numbers, such as abs(x) or x.real."
        )
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"jgpu.{function}: x has shape {x.shape}, and an empty array has no minimum. "
            "Pass at least one element."
        )


@jax.jit(static_argnums=(1, 2))
def _minus_min(x: jax.Array, axes: tuple[int, ...], ignore_nan: bool) -> jax.Array:
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x - _float_min(x, axes, ignore_nan)
    least = _widen(x).min(axes, keepdims=True).astype(x.dtype)
    return (x - least).astype(f"uint{jnp.iinfo(x.dtype).bits}")


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _float_min(x: jax.Array, axes: tuple[int, ...], ignore_nan: bool) -> jax.Array:
    wide = _widen(x)
    least = _float_keys(wide, ignore_nan).min(axes, keepdims=True)
    return lax.bitcast_convert_type(_flip_negatives(least), wide.dtype).astype(x.dtype)


@_float_min.defjvp
def _float_min_jvp(
    axes: tuple[int, ...], ignore_nan: bool, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    least = _float_min(x, axes, ignore_nan)
    tied, dx = x == least, _widen(dx)
    count = jnp.maximum(tied.sum(axes, dx.dtype, keepdims=True), 1)
    return least, (jnp.where(tied, dx, 0).sum(axes, keepdims=True) / count).astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _first_min(x: jax.Array, ignore_nan: bool) -> tuple[jax.Array, jax.Array]:
    wide = keys = _widen(x)
    if jnp.issubdtype(x.dtype, jnp.floating):
        # XLA may cancel a widening against an earlier rounding, which would break ties.
        stored = x if x.dtype.itemsize > 1 else _widen(lax.optimization_barrier(x))
        keys = _float_keys(stored, ignore_nan)
        keys = jnp.where(keys == -1, 0, keys)  # -0.0 ties with 0.0.

    def earlier(p: Sequence[jax.Array], q: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
        first = (p[0] < q[0]) | ((p[0] == q[0]) & (p[1] < q[1]))
        return tuple(lax.select(first, u, v) for u, v in zip(p, q, strict=True))

    # The value rides along with its key, since indexing would gather a sharded array.
    indices = _flat_indices(x)
    last = [np.array(jnp.iinfo(each.dtype).max, each.dtype) for each in (keys, indices)]
    _, index, value = lax.reduce(
        (keys, indices, wide), (*last, np.zeros((), wide.dtype)), earlier, range(x.ndim)
    )
    return value.astype(x.dtype), index


@_first_min.defjvp
def _first_min_jvp(
    ignore_nan: bool, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, Any]]:
    (x,), (dx,) = primals, tangents
    value, index = _first_min(x, ignore_nan)
    tangent = jnp.where(_flat_indices(x) == index, dx, 0).sum()
    return (value, index), (tangent, np.zeros((), jax.dtypes.float0))


_min_element = jax.jit(_first_min, static_argnums=1)


def _widen(x: jax.Array) -> jax.Array:
    """`x` in a dtype of 32 bits or more, which every device reduces natively."""
    if x.dtype.itemsize >= 4:
        return x
    return x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)


def _float_keys(x: jax.Array, ignore_nan: bool) -> jax.Array:
    """Integers in the order of `x`. NaN is the first or the last, and both decode to a NaN."""
    limits = jnp.iinfo(f"int{8 * x.dtype.itemsize}")
    keys = _flip_negatives(lax.bitcast_convert_type(x, limits.dtype))
    return jnp.where(jnp.isnan(x), limits.max if ignore_nan else limits.min, keys)


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """Maps sign and magnitude to the order of two's complement, and back."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _flat_indices(x: jax.Array) -> jax.Array:
    """Row-major indices, built axis by axis so that each device of a sharded `x` makes its own."""
    dtype = jax.dtypes.canonicalize_dtype(np.int64)
    if dtype == np.int32 and not jax.export.is_symbolic_dim(x.size) and x.size >= 2**31:
        dtype = np.dtype(np.uint32)
        if x.size >= 2**32:
            raise ValueError(
                f"jgpu.min_element: x has {x.size} elements, too many for a 32-bit index. "
                "Turn on 64-bit types with jax.config.update('jax_enable_x64', True)."
            )
    indices = jnp.zeros_like(x, dtype)
    for axis in range(x.ndim):
        stride = jnp.asarray(math.prod(x.shape[axis + 1 :]), dtype)
        indices += stride * lax.broadcasted_iota(dtype, x.shape, axis)
    return indices
