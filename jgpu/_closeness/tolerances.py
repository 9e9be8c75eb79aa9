"""Checks tolerances, and knows each dtype's default."""

import math
import numbers
import sys
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jgpu._checks import describe
from jgpu._closeness.operands import computable

Tolerance = float | jax.Array

# (rtol, atol), the same as torch.testing.assert_close's, so that ported tests keep their meaning.
_DEFAULTS = {
    "float64": (1e-7, 1e-7),
    "float32": (1.3e-6, 1e-5),
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
}


def as_tolerance(function: str, name: str, value: Any) -> Tolerance:
    """A checked Python float, or a JAX scalar, whose value cannot be checked without a sync."""
    if isinstance(value, jax.Array) and value.ndim == 0 and not jnp.iscomplexobj(value):
        return value
    number = (
        value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value
    )
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise TypeError(f"jgpu.{function}: {name} is {describe(value)}. Pass a real scalar.")
    if not 0 <= cast(float, number) <= sys.float_info.max:
        raise ValueError(f"jgpu.{function}: {name} is {number}. Pass a finite number, 0 or more.")
    # An integer that float64 cannot hold rounds down, so that it never allows more than it says.
    rounded = float(number)
    return math.nextafter(rounded, 0) if isinstance(number, int) and rounded > number else rounded


def default_tolerances(*dtypes: np.dtype) -> tuple[float, float]:
    """The `rtol` and `atol` of the coarsest dtype."""
    rtols, atols = zip(*map(_default, dtypes), strict=True)
    return max(rtols), max(atols)


def _default(dtype: np.dtype) -> tuple[float, float]:
    if not jnp.issubdtype(computable(dtype), jnp.inexact):
        return 0.0, 0.0
    info = jnp.finfo(dtype)
    return _DEFAULTS.get(info.dtype.name) or (float(info.eps), float(info.smallest_subnormal))
