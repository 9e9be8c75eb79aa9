"""From a JAX key to a Philox key."""

import jax
import jax.numpy as jnp
import numpy as np

from jgpu import _checks
from jgpu.core._philox import philox4x32


def key_words(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Philox key `(k0, k1)` that jgpu uses for a JAX key.

    Key data `(d0, d1)` gives `(d1, d0)`, so `jgpu.key(seed)` is cuRAND's `seed`. Data of one, three
    or four words is padded with zeros and encrypted under the key `(0, 0)`, and the first two
    output words are taken.

    Args:
        key: One JAX key, typed or raw. In a Pallas kernel, a reference to its data.

    Examples:
        >>> [int(word) for word in jgpu.core.key_words(jgpu.key(5 * 2**32 + 7))]
        [7, 5]
    """
    _checks.key(key, "jgpu.core.key_words")
    data = key if key.dtype == np.uint32 else jax.random.key_data(key)
    words = [jnp.asarray(data[i]) for i in range(data.shape[0])]
    if len(words) == 2:
        return words[1], words[0]
    return philox4x32([*words, 0, 0, 0][:4], (0, 0))[:2]
