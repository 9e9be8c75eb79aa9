"""Reductions in three stages: each element into an accumulator, each tile to one, and XLA the rest.

A *partial* is a tuple: the value so far and, for `argmax` and `argmin`, where it was met.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jgpu import _dtypes
from jgpu._fuse import operations

Partial = tuple[jax.Array, ...]

_KINDS = {
    "reduce_sum": "sum",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_or": "max",
    "reduce_and": "min",
    "argmax": "max",
    "argmin": "min",
}
_NOWHERE = np.int32(2**31 - 1)


@dataclass(frozen=True)
class Reduction:
    """Of `operand` along `axes`, which leave out those of size 1."""

    operand: Var
    result: Var
    axes: frozenset[int]
    kind: str
    finds_place: bool

    @classmethod
    def of(cls, eqn: JaxprEqn) -> "Reduction | None":
        """The reduction that `eqn` is, if a kernel can do it."""
        name = eqn.primitive.name
        if name not in _KINDS or not isinstance(eqn.invars[0], Var):
            return None
        aval: Any = eqn.invars[0].aval
        axes = frozenset(axis for axis in eqn.params["axes"] if aval.shape[axis] != 1)
        if aval.dtype not in operations.DTYPES:
            return None
        if name in ("reduce_or", "reduce_and") and aval.dtype != np.bool_:
            return None
        finds_place = name.startswith("arg")
        if finds_place and any(aval.shape[axis] >= _NOWHERE for axis in axes):
            return None
        return cls(eqn.invars[0], eqn.outvars[0], axes, _KINDS[name], finds_place)

    @property
    def dtypes(self) -> list[np.dtype]:
        """Those of a partial."""
        dtype = getattr(self.operand.aval, "dtype")  # noqa: B009
        if dtype.itemsize < 4:
            dtype = np.dtype(np.float32 if dtype in _dtypes.FLOATS else np.int32)
        return [dtype, np.dtype(np.int32)][: 1 + self.finds_place]

    def start(self, shape: tuple[int, ...]) -> Partial:
        return self._neutral(shape), *[jnp.zeros(shape, np.int32)] * self.finds_place

    def update(self, partial: Partial, x: jax.Array, place: jax.Array, new: Any) -> Partial:
        """Take in `x`, met at a scalar `place`, where it is `new`: a mask, or None for all."""
        x = operations.convert(x, self.dtypes[0])
        x = x if new is None else jnp.where(new, x, self._neutral(x.shape))
        best = partial[0]
        if not self.finds_place:
            return ({"sum": lax.add, "max": lax.max, "min": lax.min}[self.kind](best, x),)
        # The first NaN wins, and so does the first among equals.
        stays = (x <= best if self.kind == "max" else x >= best) | (best != best)
        here = jnp.full(x.shape, place.astype(np.int32))
        return jnp.where(stays, best, x), jnp.where(stays, partial[1], here)

    def collapse(self, partial: Partial, axis: int | None = None) -> Partial:
        """One partial for many: for a whole tile, or along an axis."""
        values = partial[0]
        best = getattr(values, self.kind)(axis, keepdims=axis is not None)
        best = best.astype(values.dtype)
        if not self.finds_place:
            return (best,)
        places = jnp.where((values == best) | (values != values), partial[1], _NOWHERE)
        return best, places.min(axis)

    def finish(self, partials: Partial) -> jax.Array:
        """The result, from partials `[before, count, after]`."""
        value = self.collapse(partials, 1)[-1]
        # Where nothing beat the neutral value, the places of masked elements took part too.
        value = jnp.maximum(value, 0) if self.finds_place else value
        aval: Any = self.result.aval
        return value.astype(aval.dtype).reshape(aval.shape)

    def _neutral(self, shape: tuple[int, ...]) -> jax.Array:
        dtype = self.dtypes[0]
        ends = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return operations.full(shape, {"sum": 0, "max": ends[0], "min": ends[1]}[self.kind], dtype)
