"""Making keys."""

import jax
import jax.numpy as jnp

from jgpu import _checks
from jgpu._checks import Integer
from jgpu.core._wide import widen


def key(seed: Integer) -> jax.Array:
    """An ordinary threefry2x32 JAX key that keeps all 64 bits of `seed`, with x64 on or off.

    Args:
        seed: An integer in [-2**63, 2**64), taken modulo 2**64. It may be traced.

    Examples:
        >>> jax.random.key_data(jgpu.key(2**32 + 5))
        Array([1, 5], dtype=uint32)
    """
    low, high = widen(_checks.seed(seed, "jgpu.key"))
    return jax.random.wrap_key_data(jnp.stack([high, low]), impl="threefry2x32")
