"""What cuRAND, and so torch on CUDA, makes of its words. A float64 takes 53 bits."""

from dataclasses import replace

import jax
import numpy as np

from jgpu import _dtypes
from jgpu._distributions import normal
from jgpu._engine.distribution import Distribution, Words
from jgpu.core._variates import positive_uniform, radius, sine


def unit(word: jax.Array) -> jax.Array:
    """A uniform in (0, 1]."""
    if word.dtype == np.uint32:
        return positive_uniform(word)
    return word.astype(np.float64) * 2.0**-53 + 2.0**-54


def _normal(words: Words) -> jax.Array:
    x, y, cosine = words.pair()
    if x.dtype == np.uint32:
        return normal.NORMAL.variate(words)
    return radius(unit(x)) * sine((y << 11) | 2**10, cosine)


def _from(ours: Distribution) -> Distribution:
    return replace(ours, dtypes=_dtypes.FLOATS, variate=_normal, portable_variate=None)


NORMAL, LOGNORMAL = _from(normal.NORMAL), _from(normal.LOGNORMAL)
