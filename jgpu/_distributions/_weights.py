"""Drawing an index by weight, from cumulative sums in 64-bit fixed point.

A float32 sum would lose every weight below 1e-7 of those before it. Each number here is two words.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jgpu.core import _wide


def fixed(weights: Any) -> Sequence[Any]:
    """NumPy or JAX floats times a power of two, to sum to 2**62 or more, and rounded down."""
    xp = np if isinstance(weights, np.ndarray) else jnp
    # By the largest first, since the sum itself could overflow.
    weights = xp.ldexp(weights, -xp.frexp(weights.max())[1])
    scaled = xp.ldexp(weights, 31 - xp.frexp(weights.sum())[1])
    high = xp.floor(scaled)
    return ((scaled - high) * 2.0**32).astype(np.uint32), high.astype(np.uint32)


def search(weights: _wide.Wide, fraction: _wide.Wide) -> jax.Array:
    """The first index at which the running sum exceeds `fraction / 2**64` of the whole."""
    low = jnp.cumsum(weights[0], dtype=np.uint32)
    high = jnp.cumsum(weights[1] + (low < weights[0]).astype(np.uint32), dtype=np.uint32)
    target = _wide.product(fraction[1], high[-1])
    for a, b in (fraction[1], low[-1]), (fraction[0], high[-1]):
        target = _wide.add(target, (_wide.product(a, b)[1], np.uint32(0)))
    index, count = jnp.zeros_like(target[0]), len(low)
    while count > 1:
        half, count = count // 2, count - count // 2
        x, y = (sums.at[index + (half - 1)].get(mode="promise_in_bounds") for sums in (high, low))
        passed = jnp.where(x == target[1], y <= target[0], x < target[1])
        index = jnp.where(passed, index + half, index)
    return index
