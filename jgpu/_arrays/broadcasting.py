"""Repeats an array into a larger shape. Under `jit` the repeats fuse into their consumer."""

import jax
import jax.numpy as jnp
from jax import lax

from jgpu import _checks
from jgpu._arrays.arguments import Values, as_array, as_axis
from jgpu._checks import ShapeLike


def broadcast(vector: Values, shape: ShapeLike, axis: int) -> jax.Array:
    """Lays a vector along one axis and repeats it along the others.

    `result[i_0, ..., i_n] = vector[i_axis]`, as in mshadow's `broadcast<axis>(vector, shape)`.

    Args:
        vector: A 1-D array of length `shape[axis]`.
        shape: The shape of the result.
        axis: The axis of the result that the vector lies along. Negative counts from the end.

    Returns:
        An array of `shape`, with the vector's dtype.

    Example:
        >>> jgpu.broadcast(jnp.array([1, 2]), (2, 3), axis=0).tolist()
        [[1, 1, 1], [2, 2, 2]]
    """
    vector = as_array(vector, "jgpu.broadcast", "vector")
    shape = _checks.shape(shape, "jgpu.broadcast")
    if vector.ndim != 1:
        other = "broadcast_to" if vector.ndim else "broadcast_scalar"
        raise ValueError(
            f"jgpu.broadcast: vector has shape {vector.shape}, but must be 1-D. "
            f"Did you mean jgpu.{other}?"
        )
    axis = as_axis(axis, shape, "jgpu.broadcast")
    if vector.size != shape[axis]:
        fix = (
            f"Did you mean axis={shape.index(vector.size)}?"
            if vector.size in shape
            else f"Pass a shape with {vector.size} at that axis."
        )
        raise ValueError(
            f"jgpu.broadcast: the vector has {vector.size} elements, "
            f"but shape[{axis}] is {shape[axis]}. {fix}"
        )
    return lax.broadcast_in_dim(vector, shape, (axis,))


def broadcast_scalar(value: Values, shape: ShapeLike) -> jax.Array:
    """Fills a shape with one value: `result[...] = value`.

    Args:
        value: A scalar, or an array of one element. It may be traced or on a device.
        shape: The shape of the result.

    Returns:
        An array of `shape`, with the value's dtype.

    Example:
        >>> jgpu.broadcast_scalar(jnp.array([7]), (2, 2)).tolist()
        [[7, 7], [7, 7]]
    """
    value = as_array(value, "jgpu.broadcast_scalar", "value")
    if value.size != 1:
        raise ValueError(
            f"jgpu.broadcast_scalar: value has shape {value.shape}, but must have one element. "
            "Did you mean jgpu.broadcast or jgpu.broadcast_to?"
        )
    return lax.broadcast(value.reshape(()), _checks.shape(shape, "jgpu.broadcast_scalar"))


def broadcast_to(x: Values, shape: ShapeLike) -> jax.Array:
    """Broadcasts by NumPy's rule: axes align at the end, and those of length 1 repeat.

    Args:
        x: An array.
        shape: The shape of the result.

    Returns:
        An array of `shape`, with `x`'s dtype.

    Example:
        >>> jgpu.broadcast_to(jnp.array([1, 2, 3]), (2, 3)).tolist()
        [[1, 2, 3], [1, 2, 3]]
    """
    x = as_array(x, "jgpu.broadcast_to", "x")
    shape = _checks.shape(shape, "jgpu.broadcast_to")
    aligned = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(have not in (1, want) for have, want in aligned):
        fix = (
            f"Did you mean jgpu.broadcast(x, shape, axis={shape.index(x.size)})?"
            if x.ndim == 1 and x.size in shape
            else "Counting from the last, each axis of x must be 1 or equal that of shape."
        )
        raise ValueError(
            f"jgpu.broadcast_to: x has shape {x.shape}, which does not broadcast to {shape}. {fix}"
        )
    return jnp.broadcast_to(x, shape)


def repmat(x: Values, rows: int, cols: int = 1) -> jax.Array:
    """Tiles a matrix `rows` times down and `cols` times across.

    For `x` of shape `(m, n)`, `result[i, j] = x[i % m, j % n]`. A vector counts as one row, so
    `repmat(vector, rows)` is mshadow's `repmat`. A scalar counts as a 1 by 1 matrix.

    Args:
        x: A scalar, a vector or a matrix.
        rows: The number of copies down.
        cols: The number of copies across.

    Returns:
        A matrix of shape `(rows * m, cols * n)`, with `x`'s dtype.

    Example:
        >>> jgpu.repmat(jnp.array([1, 2]), 2, 2).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x = as_array(x, "jgpu.repmat", "x")
    if x.ndim > 2:
        raise ValueError(
            f"jgpu.repmat: x has shape {x.shape}, but must be a vector or a matrix. "
            "Use jnp.tile for more axes."
        )
    return _tile(
        x, _checks.count(rows, "jgpu.repmat", "rows"), _checks.count(cols, "jgpu.repmat", "cols")
    )


@jax.jit(static_argnums=(1, 2))
def _tile(x: jax.Array, rows: int, cols: int) -> jax.Array:
    m, n = (1, 1, *x.shape)[-2:]
    copies = lax.broadcast_in_dim(x, (rows, m, cols, n), (1, 3)[2 - x.ndim :])
    # On explicit mesh axes, JAX cannot tell how the merged axes should be sharded.
    sharding = jax.typeof(copies).sharding
    merged = (
        sharding.update(spec=jax.P(sharding.spec[1], sharding.spec[3]))
        if any(sharding.spec)
        else None
    )
    return lax.reshape(copies, (rows * m, cols * n), out_sharding=merged)
