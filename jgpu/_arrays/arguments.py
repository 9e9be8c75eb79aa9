"""Checks on the arguments of the array functions."""

import operator
import reprlib
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jgpu._checks import refuse_mask

Values = ArrayLike | Sequence[Any]
Shape = int | Sequence[int]


def as_array(function: str, name: str, value: Any) -> jax.Array:
    """`value` as a JAX array. Unlike `jnp.asarray`, this refuses to wrap or overflow."""
    if isinstance(value, jax.Array):
        return value
    refuse_mask(value, f"jgpu.{function}", name)
    try:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
            return jnp.asarray(value)
        host = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _not_an_array(function, name, value) from error
    if not (host.dtype == bool or jnp.issubdtype(host.dtype, jnp.number)):
        raise _not_an_array(function, name, value)

    dtype = jax.dtypes.canonicalize_dtype(host.dtype.newbyteorder("="))
    with np.errstate(over="ignore"):
        narrow = host.astype(dtype, copy=False)
    if dtype != host.dtype:
        lost = narrow != host if dtype.kind in "iu" else np.isinf(narrow) & np.isfinite(host)
        if lost.any():
            raise ValueError(
                f"jgpu.{function}: {name} holds {host[lost][0]}, which does not fit in {dtype}. "
                "Turn on 64-bit types with jax.config.update('jax_enable_x64', True)."
            )
    # A Python scalar stays weakly typed, so that it adopts the dtype of whatever it meets.
    return jnp.asarray(value if is_python_scalar(value) else narrow)


def _not_an_array(function: str, name: str, value: Any) -> TypeError:
    return TypeError(
        f"jgpu.{function}: {name} is {reprlib.repr(value)}. Pass a JAX or NumPy array, a number "
        "of at most 64 bits, or a rectangular list of such numbers."
    )


def is_python_scalar(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def as_integer(function: str, name: str, value: Any) -> int:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"jgpu.{function}: {name} is traced ({value}), but it decides a shape. "
            "Pass a Python integer; under jit, list it in static_argnums."
        )
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"jgpu.{function}: {name} is {reprlib.repr(value)}. Pass an integer.")


def as_count(function: str, name: str, value: Any) -> int:
    if jax.export.is_symbolic_dim(value):
        return cast(int, value)
    count = as_integer(function, name, value)
    if count < 0:
        raise ValueError(f"jgpu.{function}: {name} is {count}. Pass a count of 0 or more.")
    return count


def as_shape(function: str, shape: Any) -> tuple[int, ...]:
    if isinstance(shape, tuple | list | range) or getattr(shape, "ndim", 0) == 1:
        return tuple(as_count(function, f"shape[{i}]", n) for i, n in enumerate(shape))
    return (as_count(function, "shape", shape),)


def as_axis(function: str, axis: Any, shape: tuple[int, ...]) -> int:
    """`axis` counted from the front."""
    axis, rank = as_integer(function, "axis", axis), len(shape)
    if not -rank <= axis < rank:
        fix = f"Pass an axis from {-rank} to {rank - 1}." if rank else "It has no axes."
        raise ValueError(f"jgpu.{function}: axis is {axis}, but the shape is {shape}. {fix}")
    return axis % rank
