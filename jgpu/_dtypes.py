"""The families of dtypes that draws come in."""

import functools
from fractions import Fraction

import jax.numpy as jnp
import numpy as np

FLOATS = tuple(np.dtype(t) for t in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64))
# Those that have a sign and a zero.
FLOAT8S = tuple(
    np.dtype(f"float8_{name}")
    for name in ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz")
)
SIGNED = tuple(np.dtype(f"int{bits}") for bits in (64, 32, 16, 8))
UNSIGNED = tuple(np.dtype(f"uint{bits}") for bits in (64, 32, 16, 8))
COMPLEX: tuple[np.dtype, ...] = np.dtype(np.complex64), np.dtype(np.complex128)


@functools.cache
def working(dtype: np.dtype) -> np.dtype:
    """The float or word, of 32 or 64 bits, in which values of `dtype` are computed."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.dtype(np.float64 if jnp.finfo(dtype).bits == 64 else np.float32)
    return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)


@functools.cache
def overflow(dtype: np.dtype) -> Fraction:
    """The least magnitude that rounds to no finite value of a float `dtype`."""
    info = jnp.finfo(dtype)
    return Fraction(float(info.max)) + Fraction(2) ** (info.maxexp - info.nmant - 2)
