"""A loop's small carries, such as a key that is split or a counter, for every step.

Each depends on the one before, and on a GPU each step of an XLA loop takes several launches. So one
thread of a kernel runs the chain.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jgpu._engine import mosaic
from jgpu._fuse import graph, operations, scalars
from jgpu._fuse.graph import variables
from jgpu._fuse.region import Carry, is_draw

_MOST_SCALARS = 16
_HELD = scalars.Scalars()
Values = dict[Var, jax.Array]


def run(
    side: Sequence[JaxprEqn],
    carries: Sequence[Carry],
    fixed: Values,
    stacked: Values,
    steps: int,
    direction: int,
) -> tuple[Values, list[jax.Array]]:
    """What each carry is as each step begins, and at the end. `fixed` holds their first values."""
    if not carries:
        return {}, []
    following = [carry.following for carry in carries]
    eqns = graph.needed(side, following)
    read = {*variables(following), *(v for eqn in eqns for v in variables(eqn.invars))}
    read |= {carry.var for carry in carries}
    fixed, stacked = ({v: x for v, x in each.items() if v in read} for each in (fixed, stacked))
    small = all(map(_is_small, [*read, *(v for eqn in eqns for v in eqn.outvars)]))
    if small and all(scalars.can_do(eqn) and not is_draw(eqn) for eqn in eqns) and not stacked:
        sequences = _in_kernel(eqns, carries, fixed, steps)
        history, last = [x[:-1][::direction] for x in sequences], [x[-1] for x in sequences]
    else:

        def step(now: list[jax.Array], xs: list[jax.Array]) -> Any:
            own = zip([*(carry.var for carry in carries), *stacked], [*now, *xs], strict=True)
            return [*map(graph.evaluate(eqns, fixed | dict(own)), following)], now

        first = [fixed[carry.var] for carry in carries]
        last, history = lax.scan(step, first, [*stacked.values()], steps, reverse=direction < 0)
    return {carry.var: x for carry, x in zip(carries, history, strict=True)}, last


def _is_small(var: Var) -> bool:
    dtype = scalars.plain_dtype(var)
    plain = dtype in operations.DTYPES and (dtype.itemsize >= 4 or dtype == np.bool_)
    return plain and _HELD.size(var) <= _MOST_SCALARS


def _in_kernel(
    eqns: Sequence[JaxprEqn], carries: Sequence[Carry], fixed: Values, steps: int
) -> list[jax.Array]:
    def write(refs: Sequence[Any], step: jax.Array, now: list[list[jax.Array]]) -> None:
        for ref, flat in zip(refs, now, strict=True):
            for i, scalar in enumerate(flat):
                ref[step * len(flat) + i] = scalar.astype(ref.dtype)

    def body(_: Any, *refs: Any) -> None:
        values = {
            var: _HELD.hold(var, [operations.convert(ref[i], dtype) for i in range(len(ref))])
            for (var, dtype), ref in zip(dtypes.items(), refs, strict=False)
        }

        def step(number: jax.Array, now: list[list[jax.Array]]) -> list[list[jax.Array]]:
            write(refs[len(fixed) :], number, now)
            own = {c.var: _HELD.hold(c.var, x) for c, x in zip(carries, now, strict=True)}
            read = _HELD.evaluate(eqns, values | own)
            return [list(read(carry.following).flat) for carry in carries]

        first = [list(values[carry.var].flat) for carry in carries]
        last = lax.fori_loop(np.int32(0), np.int32(steps), step, first)
        write(refs[len(fixed) :], jnp.int32(steps), last)

    arrays = {var: scalars.unwrap(var, x) for var, x in fixed.items()}
    dtypes = {var: x.dtype for var, x in arrays.items()}
    operands = [x.ravel().astype(mosaic.storable(x.dtype)) for x in arrays.values()]
    outputs = [((steps + 1) * _HELD.size(c.var), dtypes[c.var]) for c in carries]
    results = mosaic.launch(body, operands, [1], outputs, hardware=False)
    pairs = zip(carries, results, strict=True)
    return [scalars.wrap(c.var, x.reshape(-1, *_HELD.held_shape(c.var))) for c, x in pairs]
