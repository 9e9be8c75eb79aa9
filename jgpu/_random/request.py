"""The Python half of a draw: from a caller's arguments to a checked plan and its operands."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jgpu import _checks
from jgpu._backends.draw import Draw
from jgpu._backends.elements import working_dtype
from jgpu._checks import FLOATS, Shape, describe
from jgpu._random import bounds, offsets, sharding
from jgpu._random.variates import Plan, program
from jgpu.core._keys import check_key

_PLAIN = frozenset({int, float, bool, str, type(None)})
_PLAIN_DTYPE = type(None), str, type, np.dtype
_COMPLEX = np.dtype(np.complex64), np.dtype(np.complex128)
DTYPES = {
    "bits": (np.dtype(np.uint32), np.dtype(np.uint64)),
    "uniform": FLOATS,
    "normal": FLOATS + _COMPLEX,
    "lognormal": FLOATS,
}


def draw(
    function: str,
    distribution: str,
    key: jax.Array,
    shape: Any,
    dtype: Any,
    parameters: dict[str, Any],
    *,
    out_sharding: Any,
    offset: offsets.Offset,
    stream: offsets.Integer,
    portable: bool,
    implementation: str | None,
) -> jax.Array:
    """Check the arguments of the public `function`, then draw. `parameters` are two, or none."""
    check_key(key, function)
    scalars = offset, stream, portable, implementation, *parameters.values()
    plain = (
        out_sharding is None
        and _PLAIN.issuperset(map(type, scalars))
        and (type(shape) in _PLAIN or (type(shape) is tuple and {int}.issuperset(map(type, shape))))
        and isinstance(dtype, _PLAIN_DTYPE)
    )
    prepare: Any = _prepare_once if plain else _prepare
    run, operands = prepare(
        function, distribution, jax.enable_x64.value, shape, dtype, out_sharding,
        offset, stream, portable, implementation, **parameters,
    )  # fmt: skip
    if not jax.config.jax_disable_jit:
        return run(key, *operands)
    # Run step by step, the NaNs that never reach the result would trip `jax_debug_nans`.
    with jax.disable_jit(False):
        return run(key, *operands)


def _prepare(
    function: str,
    distribution: str,
    x64: bool,
    shape: Any,
    dtype: Any,
    out_sharding: Any,
    offset: offsets.Offset,
    stream: offsets.Integer,
    portable: bool,
    implementation: str | None,
    **parameters: Any,
) -> tuple[Callable[..., jax.Array], tuple[Any, ...]]:
    """The jitted program for these arguments, and its operands after the key."""
    del x64  # It is here for the cache, since the default dtype depends on it.
    check_options(portable, implementation, function)
    if shape is not None:
        shape = _checks.shape(shape, function)
    if dtype is None:
        dtype = _default_dtype(distribution, parameters)
    dtype = _checks.dtype(dtype, DTYPES[distribution], function)
    portable = bool(portable) and distribution in ("normal", "lognormal")
    if portable and dtype in (np.float64, np.complex128):
        raise ValueError(
            f"{function}: portable=True is defined for float32 and narrower, but dtype is {dtype}. "
            "Pass dtype=jnp.float32, or portable=False."
        )

    values = {} if _standard(parameters) else _check_parameters(parameters, dtype, function)
    shape = _result_shape(shape, values, function)
    operands = _operands(distribution, values, dtype, function)
    start, strides, aligned, may_carry = offsets.place(offset, shape, function)
    plan = Plan(
        Draw(distribution, dtype, shape, strides, aligned, may_carry, portable),
        implementation,
        None if out_sharding is None else sharding.check(out_sharding, shape, function),
    )
    number: Any = check_stream(stream, function)
    if isinstance(number, int):
        number = np.uint32(number) if number else None
    return program(plan), (start, number, *operands)


# The checks take longer than a small eager draw, so calls with Python constants repeat none.
_prepare_once = functools.lru_cache(maxsize=1024, typed=True)(_prepare)


def check_stream(stream: Any, function: str) -> int | jax.Array:
    return _checks.integer(stream, 0, 2**32, function, "stream")


def check_options(portable: Any, implementation: Any, function: str) -> None:
    if not isinstance(portable, bool | np.bool_):
        raise TypeError(
            f"{function}: portable is {describe(portable)}. Pass True or False; it is static."
        )
    if implementation not in (None, "pallas", "xla"):
        raise ValueError(
            f"{function}: implementation is {describe(implementation)}. "
            "Pass 'pallas', 'xla', or None to choose automatically."
        )


def _standard(parameters: dict[str, Any]) -> bool:
    values = tuple(parameters.values())
    return all(type(value) in (int, float) for value in values) and values in ((), (0, 1))


def _default_dtype(distribution: str, parameters: dict[str, Any]) -> Any:
    if distribution == "bits":
        return np.uint32
    typed: list[Any] = [
        p.dtype
        for p in parameters.values()
        if isinstance(p, jax.Array) and p.dtype in DTYPES[distribution] and not p.weak_type
    ]
    if distribution == "normal" and _is_complex(parameters["mean"]):
        typed.append(complex)
    if len(typed) < 2:
        return typed[0] if typed else float
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*typed)


def _is_complex(value: Any) -> bool:
    return isinstance(value, complex) or getattr(value, "dtype", None) in _COMPLEX


def _check_parameters(parameters: dict[str, Any], dtype: np.dtype, function: str) -> dict[str, Any]:
    real = np.finfo(dtype).dtype if dtype in _COMPLEX else dtype

    def check(name: str, value: Any) -> Any:
        if name == "mean" and dtype in _COMPLEX and _is_complex(value):
            if isinstance(value, jax.Array):
                return value
            return check(name, np.real(value)) + 1j * check(name, np.imag(value))
        return _checks.parameter(value, real, function, name, nonnegative=name == "std")

    return {name: check(name, value) for name, value in parameters.items()}


def _result_shape(shape: Shape | None, values: dict[str, Any], function: str) -> Shape:
    arrays = {name: value.shape for name, value in values.items() if value.ndim}
    if not arrays:
        return shape or ()
    try:
        common = jnp.broadcast_shapes(*arrays.values(), shape or ())
    except (ValueError, TypeError):
        common = None
    if common is None or (shape is not None and common != shape):
        found = " and ".join(f"{name} has shape {own}" for name, own in arrays.items())
        goal = "a common shape" if shape is None else f"shape {shape}"
        raise ValueError(
            f"{function}: {found}, which cannot be broadcast to {goal}. "
            "Give each axis the result's size, or 1."
        )
    return common


def _operands(distribution: str, values: dict[str, Any], dtype: np.dtype, function: str) -> Any:
    """The parameters, with those on the host narrowed to the precision of the arithmetic."""
    on_host = [not isinstance(value, jax.Array) for value in values.values()]
    if distribution == "uniform" and values and all(on_host):
        return bounds.check(values["minval"], values["maxval"], dtype, function)
    work = np.finfo(dtype).dtype if dtype in _COMPLEX else working_dtype(dtype)
    if distribution == "uniform" and values and on_host[0]:
        low = values["minval"]
        values["minval"] = np.where(
            low > 0, np.maximum(low, np.finfo(work).smallest_subnormal), low
        )
    return [
        value.astype(dtype if _is_complex(value) else work) if host else value
        for value, host in zip(values.values(), on_host, strict=True)
    ]
