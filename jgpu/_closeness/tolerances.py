"""Checks tolerances, and knows each dtype's default."""

import math
import numbers
import sys
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jgpu._checks import describe
from jgpu._closeness.operands import Operand, as_operand, computable, is_sequence, nested_shape

Tolerance = float | Operand

# (rtol, atol), the same as torch.testing.assert_close's, so that ported tests keep their meaning.
_DEFAULTS = {
    "float64": (1e-7, 1e-7),
    "float32": (1.3e-6, 1e-5),
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
}


def as_tolerance(function: str, name: str, value: Any) -> Tolerance:
    """A checked Python float or float64 array, or a JAX array, which only a sync could check."""
    plain = isinstance(value, np.ndarray | np.generic) and not np.ma.isMaskedArray(value)
    number = value.item() if plain and not value.ndim else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        array = _real_array(function, name, value)
        if isinstance(array, jax.Array):
            return array
        if array.ndim:
            return _checked_array(function, name, array)
        number = array.item()
    if not 0 <= cast(float, number) <= sys.float_info.max:
        raise ValueError(f"jgpu.{function}: {name} is {number}. Pass a finite number, 0 or more.")
    # An integer that float64 cannot hold rounds down, so that it never allows more than it says.
    rounded = float(number)
    return math.nextafter(rounded, 0) if isinstance(number, int) and rounded > number else rounded


def _real_array(function: str, name: str, value: Any) -> Operand:
    listed = is_sequence(value) and nested_shape(value, jax_scalars=True) is not None
    if listed or hasattr(value, "shape"):
        array = as_operand(function, name, value)
        if isinstance(array, jax.Array) and array.dtype == bool:
            return array
        if any(jnp.issubdtype(computable(array.dtype), t) for t in (jnp.floating, jnp.integer)):
            return array
    raise TypeError(
        f"jgpu.{function}: {name} is {describe(value)}. Pass a real scalar or an array of them."
    )


def _checked_array(function: str, name: str, array: np.ndarray) -> np.ndarray:
    rounded = array.astype(np.float64)
    invalid = ~((rounded >= 0) & (rounded < np.inf))
    if invalid.any():
        place = np.argwhere(invalid)[0].tolist()
        raise ValueError(
            f"jgpu.{function}: {name}{place} is {array[*place]}. Pass finite numbers, 0 or more."
        )
    if array.dtype in (np.int64, np.uint64):
        # Keeping the top 53 bits rounds down, as for a scalar.
        spare = np.maximum(np.frexp((array >> 32).astype(np.float64))[1] - 21, 0).astype(
            array.dtype
        )
        return (array >> spare << spare).astype(np.float64)
    return rounded


def default_tolerances(*dtypes: np.dtype) -> tuple[float, float]:
    """The `rtol` and `atol` of the coarsest dtype."""
    rtols, atols = zip(*map(_default, dtypes), strict=True)
    return max(rtols), max(atols)


def _default(dtype: np.dtype) -> tuple[float, float]:
    if not jnp.issubdtype(computable(dtype), jnp.inexact):
        return 0.0, 0.0
    info = jnp.finfo(dtype)
    return _DEFAULTS.get(info.dtype.name) or (float(info.eps), float(info.smallest_subnormal))
