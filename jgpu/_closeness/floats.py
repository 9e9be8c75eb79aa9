"""Floats as their bits, which neither the compiler nor the processor alters."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def widen_float(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """`x.astype(dtype)`, done on the bits where XLA would change the value.

    A CPU converts subnormals to 0. And where `x` was itself rounded from a wider float, XLA may
    cancel the two conversions, and compare the value from before the rounding.
    """
    if x.dtype == jnp.float8_e8m0fnu:  # Its least value is subnormal in float32.
        return widen_float(x.astype(np.float32), dtype)
    if x.dtype == dtype or x.dtype.itemsize == 1:
        return x.astype(dtype)
    if x.dtype == jnp.bfloat16:
        single = lax.bitcast_convert_type(bits(x).astype(np.uint32) << 16, np.float32)
        return widen_float(single, dtype)
    info, signed = jnp.finfo(x.dtype), bits(x)
    unsigned = signed & (2 ** (info.bits - 1) - 1)
    magnitude = lax.bitcast_convert_type(unsigned, x.dtype).astype(dtype)
    if x.dtype == np.float32:
        subnormal = unsigned.astype(dtype) * 2.0**-149
        magnitude = jnp.where(unsigned < 2**info.nmant, subnormal, magnitude)
    return jnp.where(signed == unsigned, magnitude, -magnitude)


def bits(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, np.dtype(f"uint{8 * x.dtype.itemsize}"))
