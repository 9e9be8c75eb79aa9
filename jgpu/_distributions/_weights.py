"""Drawing an index by weight, from cumulative sums in 64-bit fixed point.

A float32 sum would lose every weight below 1e-7 of those before it. Each number here is two words.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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
    steps = (len(low) - 1).bit_length()

    def halve(step: jax.Array, index: jax.Array) -> jax.Array:
        further = index + (np.uint32(2 ** (steps - 1)) >> step.astype(np.uint32))
        # Past the end stands the whole sum, which is never passed.
        return jnp.where(sums.at[further - 1].get(mode="clip") <= target, further, index)

    def bisect(unroll: bool) -> jax.Array:
        return lax.fori_loop(np.int32(0), np.int32(steps), halve, 0 * fraction[0], unroll=unroll)

    with jax.enable_x64(True):
        sums = _wide.join((low, high))
        target = _wide.long_product(_wide.join(fraction), sums[-1])[1]
        # A GPU takes two unrolled steps in each launch. A CPU would repeat the earlier ones.
        return lax.platform_dependent(cpu=lambda: bisect(False), default=lambda: bisect(True))
