"""Checks of the arguments that draws have in common.

`function` is the public name that an error begins with. Python and NumPy values are checked in
full. Of JAX arrays, traced or not, only the type is, since reading one would wait for the device.
"""

import operator
import reprlib
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

# Under `jax.export` a dimension may be symbolic.
Shape: TypeAlias = tuple[Any, ...]

FLOATS = tuple(np.dtype(t) for t in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64))


def describe(value: Any) -> str:
    """A value as an error shows it, without waiting for a device."""
    if isinstance(value, jax.Array) or (isinstance(value, np.ndarray) and value.size > 4):
        traced = "a traced" if isinstance(value, jax.core.Tracer) else "an"
        return f"{traced} array of {value.dtype}{list(value.shape)}"
    return reprlib.repr(value)


def refuse_mask(value: Any, function: str, name: str) -> None:
    """Raise if `value`, or an array in a list, has masked elements, which NumPy would unmask."""
    if any(map(np.ma.is_masked, jax.tree.leaves(value))):
        raise TypeError(
            f"{function}: {name} is a masked array. Its mask would be lost. "
            "Pass x.filled(0) or x.compressed()."
        )


def shape(value: Any, function: str, name: str = "shape") -> Shape:
    """An integer or a sequence of them, as a tuple."""
    sequence = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) == 1
    try:
        sizes = tuple(map(_dimension, value if sequence else (value,)))
    except TypeError:
        raise TypeError(
            f"{function}: {name} must be an integer or a sequence of integers, but is "
            f"{describe(value)}. Pass Python integers, such as (2, 3); under jit they are static."
        ) from None
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"{function}: {name} is {sizes}. Every size must be 0 or more.")
    return sizes


def _dimension(size: Any) -> Any:
    if isinstance(size, bool):
        raise TypeError
    return size if jax.export.is_symbolic_dim(size) else operator.index(size)


def dtype(value: Any, allowed: tuple[np.dtype, ...], function: str) -> np.dtype:
    """One of `allowed`, which the present x64 setting must be able to hold."""
    if value is float or value is complex:
        value = jax.dtypes.canonicalize_dtype(value)
    try:
        result = np.dtype(value)
    except TypeError:
        result = None
    if result is None or result not in allowed:
        found = describe(value) if result is None else result
        raise TypeError(f"{function}: dtype is {found}. Use one of {', '.join(map(str, allowed))}.")
    if jax.dtypes.canonicalize_dtype(result) != result:
        raise ValueError(
            f"{function}: dtype is {result}, but JAX's 64-bit types are off. "
            'Turn them on with jax.config.update("jax_enable_x64", True).'
        )
    return result


def integer(value: Any, low: int, high: int, function: str, name: str) -> int | jax.Array:
    """A Python integer in [low, high), or a JAX integer scalar."""
    if isinstance(value, jax.Array):
        if value.ndim == 0 and jnp.issubdtype(value.dtype, jnp.integer):
            return value
    elif jax.export.is_symbolic_dim(value):
        return jnp.asarray(value)
    elif _is_host_integer(value):
        refuse_mask(value, function, name)
        number = operator.index(value)
        if low <= number < high:
            return number
        top = "2**63]" if high == 2**63 + 1 else f"{_power(high)})"
        raise ValueError(f"{function}: {name} is {number}. Pass a value in [{_power(low)}, {top}.")
    fix = "Map over several with jax.vmap" if getattr(value, "ndim", 0) else "Pass an int"
    raise TypeError(f"{function}: {name} must be one integer, but is {describe(value)}. {fix}.")


def _is_host_integer(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "iu"
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _power(number: int) -> str:
    if abs(number) >= 2**31 and number.bit_count() == 1:
        return f"{'-' * (number < 0)}2**{number.bit_length() - 1}"
    return str(number)


def seed(value: Any, function: str) -> int | jax.Array:
    """A seed of 64 bits, signed or not."""
    return integer(value, -(2**63), 2**64, function, "seed")


def parameter(
    value: Any, dtype: np.dtype, function: str, name: str, *, nonnegative: bool = False
) -> np.ndarray | jax.Array:
    """A real parameter of a draw in `dtype`: a JAX array, or finite float64 NumPy values."""
    array = value
    if not isinstance(value, jax.Array):
        refuse_mask(value, function, name)
        try:
            array = np.asarray(float(value) if isinstance(value, int) else value)
        except (TypeError, ValueError, OverflowError):
            array = np.asarray(None)
    if array.dtype not in FLOATS and getattr(array.dtype, "kind", "O") not in "biuf":
        raise TypeError(
            f"{function}: {name} is {describe(value)}. Pass a real number or an array of them."
        )
    if isinstance(array, jax.Array):
        return array
    array = array.astype(np.float64)
    if array.size:
        # A scalar takes this path on every eager call, where NumPy's reductions are slow.
        least, most = (array.min(), array.max()) if array.ndim else (float(array),) * 2
        limit = _LIMITS[dtype]
        if not -limit < least <= most < limit:
            raise ValueError(
                f"{function}: {name} is {describe(value)}, which is not finite in {dtype}. "
                f"Pass values of size at most {float(jnp.finfo(dtype).max):g}."
            )
        if nonnegative and least < 0:
            raise ValueError(f"{function}: {name} is {describe(value)}. It must be 0 or more.")
    return array


# The least magnitudes that round to infinity.
_LIMITS = {
    t: float(info.max) + 2.0 ** (info.maxexp - info.nmant - 2)
    for t, info in zip(FLOATS, map(jnp.finfo, FLOATS), strict=True)
}
