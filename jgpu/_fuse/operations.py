"""The elementwise operations that a kernel may do for the caller, each as XLA would.

Mosaic has rules for more, and some of its rules differ from XLA's at NaN or out of range. What is
listed here is tested on a GPU at such inputs. Any other operation ends a region.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jgpu import _dtypes

DTYPES = {*_dtypes.FLOATS, *map(np.dtype, ["?", "i4", "i8", "u4", "u8"])}
# `exact(name, x)` is the accurate form of a function that the hardware has a coarse form of.
Exact = Callable[[str, jax.Array], jax.Array]


def plainly(name: str, x: jax.Array) -> jax.Array:
    """The `Exact` of a kernel that does not use the hardware's functions."""
    return getattr(lax, name)(x)


def _log1p(exact: Exact, x: jax.Array) -> jax.Array:
    # The ratio makes up for what `1 + x` loses. The maximum keeps `u - 1` from being simplified.
    u = 1 + x
    return jnp.where((u == 1) | (u == np.inf), x, exact("log", u) * (x / (jnp.maximum(u, 0) - 1)))


def _expm1(exact: Exact, x: jax.Array) -> jax.Array:
    u = exact("exp", x)
    near = jnp.where(u == 1, x, (u - 1) * (x / exact("log", u)))
    return jnp.where(abs(x) < 1, near, u - 1)


def _floor(_: Exact, x: jax.Array) -> jax.Array:
    nearest = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    return jnp.where(nearest > x, nearest - 1, nearest)


def _exactly(name: str) -> Callable[..., jax.Array]:
    return lambda exact, x: exact(name, x)


# Functions of floats, which are computed in 32 bits or more.
_FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    **{name: _exactly(name) for name in ("cos", "erf", "exp", "log", "sin", "tanh")},
    **{name: _exactly(name) for name in ("rsqrt", "sqrt")},
    "ceil": lambda exact, x: -1 * _floor(exact, -1 * x),
    "div": lambda _, x, y: x / y,
    "expm1": _expm1,
    "floor": _floor,
    "is_finite": lambda _, x: abs(x) < np.inf,
    "log1p": _log1p,
    "logistic": lambda exact, x: 1 / (1 + exact("exp", -x)),
    "one_minus_square": lambda _, x: (1 + x) * (1 - x),
    "round": lambda _, x, rounding_method: lax.round(x, rounding_method),
}
# Operations in their own dtype, by the kinds of dtype that they may have: float, signed, unsigned
# and bool.
_OPERATIONS: dict[str, tuple[str, Callable[..., jax.Array]]] = {
    **{
        name: ("fiu", getattr(lax, name))
        for name in ["add", "clamp", "max", "min", "mul", "square", "sub"]
    },
    **{name: ("fiu", getattr(lax, name)) for name in ["ge", "gt", "le", "lt"]},
    **{name: ("fiub", getattr(lax, name)) for name in ("eq", "ne")},
    **{name: ("iub", getattr(lax, f"bitwise_{name}")) for name in ("and", "or", "xor")},
    "abs": ("fi", lax.abs),
    "add_any": ("fiu", lax.add),
    "bitcast_convert_type": ("fiu", lax.bitcast_convert_type),
    "convert_element_type": ("fiub", lambda x, new_dtype: convert(x, new_dtype)),
    "integer_pow": ("fiu", lambda x, y: _power(x, y)),
    "neg": ("fi", lambda x: x * -1),
    "not": ("iub", lambda x: x ^ full(x.shape, ~np.zeros((), x.dtype), x.dtype)),
    "pvary": ("fiub", lambda x: x),
    "select_n": ("b", lax.select_n),
    "shift_left": ("iu", lax.shift_left),
    "shift_right_arithmetic": ("iu", lax.shift_right_arithmetic),
    "shift_right_logical": ("iu", lax.shift_right_logical),
    "sign": ("fi", lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x))),
}
_PARAMETERS = {"new_dtype", "rounding_method", "y"}


def is_supported(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    avals: list[Any] = [v.aval for v in (*eqn.invars, *eqn.outvars)]
    if name not in _FUNCTIONS and name not in _OPERATIONS:
        return False
    if any(getattr(aval, "dtype", None) not in DTYPES for aval in avals):
        return False
    if eqn.params.get("accuracy") is not None or eqn.params.get("out_dtype") is not None:
        return False
    first = avals[0]
    if name.startswith("shift"):
        # XLA gives a shift past the width a meaning, and LLVM does not.
        amount = eqn.invars[1]
        if not (isinstance(amount, Literal) and 0 <= amount.val < 8 * first.dtype.itemsize):
            return False
    if name == "bitcast_convert_type" and first.shape != avals[1].shape:
        return False
    kind = "f" if first.dtype in _dtypes.FLOATS else first.dtype.kind
    return (
        kind in ("f" if name in _FUNCTIONS else _OPERATIONS[name][0])
        and len(avals) <= 4
        and len(eqn.outvars) == 1
    )


def apply(eqn: JaxprEqn, values: Sequence[jax.Array], exact: Exact) -> jax.Array:
    """A supported equation, on values of one shape."""
    name = eqn.primitive.name
    params = {key: value for key, value in eqn.params.items() if key in _PARAMETERS}
    if name in _OPERATIONS:
        return _OPERATIONS[name][1](*values, **params)
    result: Any = eqn.outvars[0].aval
    wide = [x.astype(_dtypes.working(x.dtype)) for x in values]
    divisor = eqn.invars[-1]
    if (
        name == "div"
        and isinstance(divisor, Literal)
        and 2.0**-64 < abs(float(divisor.val)) < 2.0**64
    ):
        return (wide[0] * (1 / float(divisor.val))).astype(result.dtype)  # As XLA does.
    return _FUNCTIONS[name](exact, *wide, **params).astype(result.dtype)


def full(shape: tuple[int, ...], value: Any, dtype: np.dtype) -> jax.Array:
    """A constant. Mosaic has none above 2**63, so a uint64 is made from its signed twin."""
    if dtype == np.uint64:
        return jnp.full(shape, np.asarray(value, dtype).view(np.int64)).astype(dtype)
    return jnp.full(shape, value, dtype)


def convert(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """`x.astype(dtype)`, where a float saturates an integer type and NaN becomes 0."""
    if x.dtype == dtype:
        return x
    if dtype == np.bool_:
        return x != 0
    if x.dtype == np.bool_:
        return jnp.where(x, jnp.ones(x.shape, dtype), jnp.zeros(x.shape, dtype))
    if 2 in (x.dtype.itemsize, dtype.itemsize) and np.float32 not in (x.dtype, dtype):
        return convert(convert(x, np.dtype(np.float32)), dtype)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    top = np.iinfo(dtype).max
    over = x >= float(top)
    inside = jnp.where(over | (x != x), 0, x).astype(dtype)
    return jnp.where(over, full(x.shape, top, dtype), inside)


def _power(x: jax.Array, y: int) -> jax.Array:
    if y < 0:
        return (1 / _power(x.astype(_dtypes.working(x.dtype)), -y)).astype(x.dtype)
    return lax.integer_pow(x, y) if y > 1 else x if y else jnp.ones_like(x)
