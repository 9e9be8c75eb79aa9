"""The test `|a - b| <= atol + rtol * |b|`, element by element, for any two dtypes.

Neither operand is ever rounded: both widen to a float type that holds them, and a 64-bit integer
becomes the sum of two floats. Everything here runs with 64-bit types enabled.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu._closeness.floats import bits, widen_float
from jgpu._closeness.operands import Operand, is_key
from jgpu._closeness.tolerances import Tolerance

# A float0 array, the gradient of an integer, holds no data. It counts as zeros of this dtype.
_ZEROS = np.dtype(np.float32)


class Errors(NamedTuple):
    """For each element: the verdict, `|a - b|` and `|a - b| / |b|`. XLA drops those not used."""

    close: jax.Array
    absolute: jax.Array
    relative: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rule:
    """The test for one pair of dtypes. New tolerances do not recompile it, unless `method` changes.

    Attributes:
        tolerances: `rtol` and `atol`, in the float type that the test computes in: a vector of two
            scalars, or a tuple if either is an array.
        method: "exact" where both are 0. "direct" where they are such that neither overflow nor
            underflow can change the verdict. Otherwise "scaled", which is right for any.
    """

    tolerances: Operand | tuple[Operand, Operand]
    equal_nan: bool = dataclasses.field(metadata={"static": True})
    method: Literal["exact", "direct", "scaled"] = dataclasses.field(metadata={"static": True})

    @classmethod
    def choose(
        cls, a: np.dtype, b: np.dtype, rtol: Tolerance, atol: Tolerance, equal_nan: bool
    ) -> "Rule":
        if is_key(a):
            return cls(np.zeros(2, np.float32), False, "exact")
        a, b = (_ZEROS if dtype == jax.dtypes.float0 else dtype for dtype in (a, b))
        narrow = (
            (_is_inexact(a) or _is_inexact(b))
            and all(map(_float32_holds, (a, b)))
            and all(map(_float32_suits, (rtol, atol)))
        )
        dtype = np.float32 if narrow else np.float64
        if not (isinstance(rtol, float) and isinstance(atol, float)):
            if np.ndim(rtol) or np.ndim(atol):
                return cls((_cast(rtol, dtype), _cast(atol, dtype)), bool(equal_nan), "scaled")
            # Under `vmap`, a stack would refuse one sharded and one unmapped tolerance.
            first = np.array([True, False])
            traced = jnp.where(first, jnp.asarray(rtol, dtype), jnp.asarray(atol, dtype))
            return cls(traced, bool(equal_nan), "scaled")
        tolerances = np.array([rtol, atol], dtype)
        if rtol == atol == 0:
            return cls(tolerances, bool(equal_nan), "exact")
        # A distance that overflows exceeds any such allowance; one that underflows is within it.
        direct = rtol <= 0.25 and 2.0**-96 <= atol <= 2.0**96 and all(map(_is_one_float, (a, b)))
        return cls(tolerances, bool(equal_nan), "direct" if direct else "scaled")

    @property
    def arrays(self) -> tuple[Operand, ...]:
        """The tolerances, if they differ by element. Such a rule fits no slice of its operands."""
        return self.tolerances if isinstance(self.tolerances, tuple) else ()

    def __call__(self, a: jax.Array, b: jax.Array) -> Errors:
        """Tests two arrays of one shape, which is also that of any `arrays`."""
        if is_key(a.dtype):
            # No tolerance brings two different keys close, so they are infinitely far apart.
            gap = jnp.where(a == b, np.float32(0), np.float32(np.inf))
            return Errors(a == b, gap, gap)
        both: Any = lax.stop_gradient(self.tolerances)
        rtol, atol = both if self.arrays else jnp.unstack(both)
        x, y = _widen(a, rtol.dtype), _widen(b, rtol.dtype)
        integers = not (_is_inexact(a.dtype) or _is_inexact(b.dtype))

        scale = _scale(x, y) if self.method != "direct" and not integers else None
        distance = _integer_distance(a, b) if integers else _distance(x, y, scale)
        magnitude = _distance(y, _Number(jnp.zeros_like(y.real)), scale)
        allowed = (atol if scale is None else atol * scale) + rtol * magnitude
        within = (distance <= allowed) & (distance < np.inf)

        if integers:
            same = a == b if a.dtype == b.dtype else distance == 0
        elif self.method == "direct":
            same = x.real == y.real
        else:
            same = _identical(x, y)
        if self.equal_nan:
            same |= jnp.isnan(a) & jnp.isnan(b)

        if self.method == "scaled":
            # These tolerances may be both 0, or invalid. Either way only equal values pass.
            valid = (jnp.minimum(rtol, atol) >= 0) & (jnp.maximum(rtol, atol) < np.inf)
            within &= valid & ((rtol > 0) | (atol > 0))
        close = same if self.method == "exact" else same | within

        absolute = distance if scale is None else distance / scale
        relative = jnp.where(distance < np.inf, distance / magnitude, distance)
        nothing = same | (distance == 0)
        return Errors(close, jnp.where(nothing, 0, absolute), jnp.where(nothing, 0, relative))


def as_stored(x: jax.Array) -> jax.Array:
    """`x` with no gradient, and with its rounding protected where `widen_float` cannot do that."""
    if x.dtype == jax.dtypes.float0:
        return jnp.zeros(x.shape, _ZEROS)
    x = lax.stop_gradient(x)
    return lax.optimization_barrier(x) if _is_inexact(x.dtype) and x.dtype.itemsize == 1 else x


class _Number(NamedTuple):
    """The value `real + rest + 1j * imag`. `rest` is what rounding took from a 64-bit integer."""

    real: jax.Array
    imag: jax.Array | None = None
    rest: jax.Array | None = None


@functools.cache
def _is_inexact(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def _is_one_float(dtype: np.dtype) -> bool:
    return dtype.kind != "c" and (_is_inexact(dtype) or dtype.itemsize < 8)


@functools.cache
def _float32_holds(dtype: np.dtype) -> bool:
    return jnp.finfo(dtype).bits <= 32 if _is_inexact(dtype) else dtype.itemsize <= 2


def _float32_suits(tolerance: Tolerance) -> bool:
    if isinstance(tolerance, float):
        return tolerance == 0 or 2.0**-100 <= tolerance <= 2.0**100
    if isinstance(tolerance, np.ndarray):
        x = tolerance.astype(np.float64, copy=False)
        return bool(((x == 0) | ((x >= 2.0**-100) & (x <= 2.0**100))).all())
    return tolerance.dtype != np.float64


def _cast(tolerance: Tolerance, dtype: type) -> Operand:
    if isinstance(tolerance, jax.Array):
        return tolerance.astype(dtype)
    return np.asarray(tolerance, dtype)


def _widen(x: jax.Array, dtype: np.dtype) -> _Number:
    if x.dtype.kind == "c":
        return _Number(widen_float(x.real, dtype), widen_float(x.imag, dtype))
    if _is_inexact(x.dtype):
        return _Number(widen_float(x, dtype))
    if x.dtype.itemsize < 8:
        return _Number(x.astype(dtype))
    low = x & 0xFFFFFFFF
    real, rest = _two_sum((x - low).astype(dtype), low.astype(dtype))
    return _Number(real, rest=rest)


def _two_sum(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`x + y` rounded, and what the rounding lost (Knuth's TwoSum)."""
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def _identical(x: _Number, y: _Number) -> jax.Array:
    """`x == y`, on the bits, since a CPU compares subnormals as 0."""
    verdicts = []
    for p, q in zip(x, y, strict=True):
        if p is not None or q is not None:
            u, v = (jnp.zeros_like(x.real) if part is None else part for part in (p, q))
            zeros = (bits(u) | bits(v)) << 1 == 0
            verdicts.append(((bits(u) == bits(v)) & ~jnp.isnan(u)) | zeros)
    return functools.reduce(jnp.logical_and, verdicts)


def _scale(x: _Number, y: _Number) -> jax.Array:
    """A power of two, by which `x - y` neither overflows nor underflows."""
    parts = (part for part in (x.real, x.imag, y.real, y.imag) if part is not None)
    largest = functools.reduce(jnp.maximum, map(jnp.abs, parts))
    info, one = jnp.finfo(largest.dtype), jnp.ones_like(largest)
    return jnp.where(
        largest > info.max / 4, 0.25, jnp.where(largest < float(info.tiny) * 2.0**64, 2.0**64, one)
    )


def _distance(x: _Number, y: _Number, scale: jax.Array | None) -> jax.Array:
    """`|x - y| * scale`."""

    def scaled(part: jax.Array | None) -> jax.Array | float:
        return 0.0 if part is None else part if scale is None else part * scale

    real, imag, rest = (scaled(p) - scaled(q) for p, q in zip(x, y, strict=True))
    if x.rest is not None or y.rest is not None:
        real += rest
    return jnp.abs(real) if x.imag is None and y.imag is None else jnp.hypot(real, imag)


def _integer_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    """`|a - b|` rounded up to float64, so that comparing it with any float64 is exact."""
    if max(a.dtype.itemsize, b.dtype.itemsize) < 8:
        return jnp.abs(a.astype(np.float64) - b.astype(np.float64))
    a, b = (x if x.dtype == np.uint64 else x.astype(np.int64) for x in (a, b))
    high = (a >> 32).astype(np.int64) - (b >> 32).astype(np.int64)
    low = (a & 0xFFFFFFFF).astype(np.int64) - (b & 0xFFFFFFFF).astype(np.int64)
    difference, lost = _two_sum(high.astype(np.float64) * 2.0**32, low.astype(np.float64))
    distance = jnp.abs(difference)
    return jnp.where(difference * lost > 0, jnp.nextafter(distance, np.inf), distance)
