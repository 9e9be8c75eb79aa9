"""The order in which a tensor's elements lie in memory, which is the order in which torch draws."""

from typing import Any, TypeAlias

import jax
import numpy as np

from jgpu import _checks
from jgpu._checks import Shape

# The axes from the outermost to the innermost, or None for a contiguous tensor.
Order: TypeAlias = tuple[int, ...] | None


def order(dim_order: Any, shape: Shape, function: str) -> Order:
    """Check a `Tensor.dim_order()`. As in torch, it makes no difference where an axis of 1 lies."""
    if dim_order is None:
        return None
    axes = tuple(_checks.sequence(dim_order))
    integers = all(isinstance(axis, int | np.integer) for axis in axes)
    if not integers or sorted(axes) != [*range(len(shape))]:
        raise ValueError(
            f"{function}: dim_order is {_checks.describe(dim_order)}, but the shape is {shape}. "
            "Pass the tensor's dim_order(), which lists each axis once, "
            "such as (0, 2, 3, 1) for channels_last."
        )
    longer = [axis for axis in axes if shape[axis] != 1]
    return None if longer == sorted(longer) else tuple(map(int, axes))


def flatten(x: jax.Array, order: Order) -> jax.Array:
    return (x if order is None else x.transpose(order)).ravel()


def unflatten(flat: jax.Array, shape: Shape, order: Order) -> jax.Array:
    if order is None:
        return flat.reshape(shape)
    return flat.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
