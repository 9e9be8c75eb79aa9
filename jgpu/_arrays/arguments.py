"""Arguments that are arrays of the caller's data, and their axes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jgpu import _checks

Values: TypeAlias = ArrayLike | Sequence[Any]


def as_array(value: Any, function: str, name: str) -> jax.Array:
    """`value` as a JAX array. Unlike `jnp.asarray`, this refuses to wrap or overflow."""
    wanted = "a JAX or NumPy array, a number of at most 64 bits, or a rectangular list of them"
    host = _checks.array(value, function, name, wanted)
    if isinstance(host, jax.Array):
        return host
    dtype = jax.dtypes.canonicalize_dtype(host.dtype.newbyteorder("="))
    with np.errstate(over="ignore"):
        narrow = host.astype(dtype, copy=False)
    if dtype != host.dtype:
        lost = narrow != host if dtype.kind in "iu" else np.isinf(narrow) & np.isfinite(host)
        if lost.any():
            raise ValueError(
                f"{function}: {name} holds {host[lost][0]}, which does not fit in {dtype}. "
                "Turn on 64-bit types with jax.config.update('jax_enable_x64', True)."
            )
    # A Python scalar stays weakly typed, so that it adopts the dtype of whatever it meets.
    return jnp.asarray(value if is_python_scalar(value) else narrow)


def is_python_scalar(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def as_axis(axis: Any, shape: tuple[int, ...], function: str, name: str = "axis") -> int:
    """`axis` counted from the front."""
    axis, rank = _checks.static_integer(axis, function, name), len(shape)
    if not -rank <= axis < rank:
        fix = f"Pass an axis from {-rank} to {rank - 1}." if rank else "It has no axes."
        raise ValueError(f"{function}: {name} is {axis}, but the shape is {shape}. {fix}")
    return axis % rank
