"""Turns what a caller passes into an array, without changing any value."""

import reprlib
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Operand = jax.Array | np.ndarray


def as_operand(function: str, name: str, value: Any) -> Operand:
    """A JAX array as it is; anything else as a NumPy array, which JAX has not narrowed."""
    try:
        return _convert(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"jgpu.{function}: {name} is {reprlib.repr(value)}. {error}") from None


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def nested_shape(value: Any, *, jax_scalars: bool = False) -> tuple[int, ...] | None:
    """The shape of a number or a rectangular nest of numbers, or None for anything else."""
    if isinstance(value, int | float | complex | np.generic):
        return ()
    if jax_scalars and isinstance(value, jax.Array) and value.ndim == 0:
        return ()
    if not is_sequence(value) or hasattr(value, "_fields"):
        return None
    if set(map(type, value)) <= {bool, int, float, complex}:
        return (len(value),)
    shape, *others = {nested_shape(item, jax_scalars=jax_scalars) for item in value}
    return None if shape is None or others else (len(value), *shape)


def _convert(value: Any) -> Operand:
    if isinstance(value, jax.Array):
        if not isinstance(value.dtype, np.dtype):
            raise TypeError("Compare jax.random.key_data(key) instead.")
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("Its mask would be lost. Pass x.filled(0) or x.compressed().")
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _from_torch(torch, value)
    if is_sequence(value) and nested_shape(value) is None:
        return _stack(value)

    array = _from_numbers(value) if nested_shape(value) is not None else np.asarray(value)
    if array.dtype.kind == "m" or not (
        array.dtype == bool or jnp.issubdtype(array.dtype, jnp.number)
    ):
        raise TypeError("Pass numbers or bools: an array, a list, or a pytree of them.")
    if array.dtype.char in "gG":
        wanted = "float64" if array.dtype.char == "g" else "complex128"
        raise TypeError(f"JAX has no long double. Round it with x.astype(np.{wanted}).")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _from_numbers(numbers: Any) -> np.ndarray:
    """Like `np.asarray`, which rounds a large integer that stands beside a float."""
    array = np.asarray(numbers)
    if array.dtype.char not in "dDO" or (array.dtype != object and not (abs(array) >= 2**53).any()):
        return array
    items = np.asarray(numbers, object).ravel()
    exact = [x.item() if isinstance(x, np.generic) else x for x in items]
    for dtype in (np.uint64, np.float64) if array.dtype.char != "D" else (np.complex128,):
        if dtype is np.uint64 and not all(isinstance(x, int) and 0 <= x < 2**64 for x in exact):
            continue
        try:
            array = np.array(exact, dtype).reshape(array.shape)
        except OverflowError:
            break
        if all(x == y or x != x for x, y in zip(exact, array.ravel().tolist(), strict=True)):
            return array
    raise ValueError("No 64-bit dtype holds it exactly. Round it with np.asarray(x, float).")


def _stack(scalars: Sequence[Any]) -> jax.Array:
    """A list of numbers, after a caller's `jit` has made each number an array."""
    leaves = jax.tree.leaves(scalars)
    dtypes = {getattr(leaf, "dtype", None) for leaf in leaves}
    if len(dtypes) > 1:
        raise TypeError("Its elements differ in dtype. Make it an array with jnp.asarray.")
    return jnp.asarray(scalars)


def _from_torch(torch: Any, tensor: Any) -> np.ndarray:
    name = str(tensor.dtype).removeprefix("torch.")
    try:
        if name.startswith(("bfloat", "float8")):
            # NumPy lacks these dtypes, so torch refuses them, but JAX has them by the same names.
            bits = torch.int16 if tensor.element_size() == 2 else torch.int8
            return tensor.detach().resolve_neg().view(bits).numpy(force=True).view(name)
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"Convert it with x.detach().to_dense().cpu().numpy(): {error}") from None
