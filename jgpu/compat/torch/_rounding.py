"""torch's roundings, in forms that XLA must keep.

XLA may skip a cast to half precision whose result is only compared or widened again, and may
multiply by a reciprocal where a program divides.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def round_to(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """`x`, which has the working dtype of `dtype`, rounded to a value of `dtype`."""
    if x.dtype == dtype:
        return x
    info = jnp.finfo(dtype)
    rounded = lax.reduce_precision(x, info.nexp, info.nmant)
    if dtype != np.float16:
        return rounded
    subnormal = jnp.rint(x * 2.0**24) * 2.0**-24
    return jnp.where(jnp.abs(x) < float(info.smallest_normal), subnormal, rounded)


@round_to.defjvp
def _round_to_jvp(dtype: np.dtype, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return round_to(primals[0], dtype), tangents[0]


def round_up(x: jax.Array) -> jax.Array:
    """The least float32 that is not below a float64 in [0, 1]. The same float32s are below both."""
    with jax.enable_x64(True):
        bits = lax.bitcast_convert_type(x, np.uint64) + (2**29 - 1)
        return lax.bitcast_convert_type(bits >> 29 << 29, np.float64).astype(np.float32)


def divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """The quotient in the dtype of `a`, correctly rounded, which XLA's float32 one need not be."""
    with jax.enable_x64(True):
        return (a.astype(np.float64) / b.astype(np.float64)).astype(a.dtype)
