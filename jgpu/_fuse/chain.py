"""A loop's small carries, such as a key that is split or a counter, for every step.

Each depends on the one before, and on a GPU each step of an XLA loop takes several launches. So one
thread of a kernel runs the chain, on arrays that are held as NumPy arrays of scalars.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jgpu._engine import mosaic
from jgpu._fuse import graph, operations
from jgpu._fuse.graph import Atom, variables
from jgpu._fuse.region import Carry, dtype_of, is_plain_broadcast, shape_of

_MOST_SCALARS = 16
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
    if small and all(map(_is_scalar_work, eqns)) and not stacked:
        sequences = _in_kernel(eqns, carries, fixed, steps)
        history, last = [x[:-1][::direction] for x in sequences], [x[-1] for x in sequences]
    else:

        def step(now: list[jax.Array], xs: list[jax.Array]) -> Any:
            own = zip([*(carry.var for carry in carries), *stacked], [*now, *xs], strict=True)
            return [*map(graph.evaluate(eqns, fixed | dict(own)), following)], now

        first = [fixed[carry.var] for carry in carries]
        last, history = lax.scan(step, first, [*stacked.values()], steps, reverse=direction < 0)
    return {carry.var: x for carry, x in zip(carries, history, strict=True)}, last


def _is_key(atom: Atom) -> bool:
    return str(dtype_of(atom)) == "key<fry>"


def _is_small(var: Var) -> bool:
    plain = dtype_of(var) in operations.DTYPES and dtype_of(var).itemsize >= 4
    return (plain or _is_key(var) or dtype_of(var) == np.bool_) and _size(var) <= _MOST_SCALARS


def _held_shape(atom: Atom) -> tuple[int, ...]:
    """A key is held as its two words, on a last axis."""
    return (*shape_of(atom), *[2] * _is_key(atom))


def _size(atom: Atom) -> int:
    return math.prod(_held_shape(atom))


def _is_scalar_work(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name == "broadcast_in_dim":
        return is_plain_broadcast(eqn)
    if name == "reshape":
        return eqn.params["dimensions"] is None
    if name == "random_split":
        return graph.splits_by_counter(eqn)
    return name in _REARRANGEMENTS or operations.is_supported(eqn)


def _in_kernel(
    eqns: Sequence[JaxprEqn], carries: Sequence[Carry], fixed: Values, steps: int
) -> list[jax.Array]:
    def write(refs: Sequence[Any], step: jax.Array, now: list[list[jax.Array]]) -> None:
        for ref, scalars in zip(refs, now, strict=True):
            for i, scalar in enumerate(scalars):
                ref[step * len(scalars) + i] = scalar.astype(ref.dtype)

    def body(_: Any, *refs: Any) -> None:
        values = {
            var: _hold(var, [operations.convert(ref[i], dtype) for i in range(_size(var))])
            for (var, dtype), ref in zip(dtypes.items(), refs, strict=False)
        }

        def step(number: jax.Array, now: list[list[jax.Array]]) -> list[list[jax.Array]]:
            write(refs[len(fixed) :], number, now)
            own = {c.var: _hold(c.var, x) for c, x in zip(carries, now, strict=True)}
            read = _evaluate(eqns, values | own)
            return [list(read(carry.following).flat) for carry in carries]

        first = [list(values[carry.var].flat) for carry in carries]
        last = lax.fori_loop(np.int32(0), np.int32(steps), step, first)
        write(refs[len(fixed) :], jnp.int32(steps), last)

    arrays = {v: jax.random.key_data(x) if _is_key(v) else jnp.asarray(x) for v, x in fixed.items()}
    dtypes = {var: x.dtype for var, x in arrays.items()}
    operands = [x.ravel().astype(mosaic.storable(x.dtype)) for x in arrays.values()]
    outputs = [((steps + 1) * _size(c.var), dtypes[c.var]) for c in carries]
    results = mosaic.launch(body, operands, [1], outputs, hardware=False)
    shaped = [x.reshape(-1, *_held_shape(c.var)) for c, x in zip(carries, results, strict=True)]
    return [
        jax.random.wrap_key_data(x, impl="threefry2x32") if _is_key(c.var) else x
        for c, x in zip(carries, shaped, strict=True)
    ]


def _hold(atom: Atom, scalars: Sequence[Any]) -> np.ndarray:
    array = np.empty(len(scalars), object)
    for i, scalar in enumerate(scalars):
        array[i] = scalar
    return array.reshape(_held_shape(atom))


def _evaluate(
    eqns: Sequence[JaxprEqn], given: dict[Var, np.ndarray]
) -> Callable[[Atom], np.ndarray]:
    values = dict(given)

    def read(atom: Atom) -> np.ndarray:
        if isinstance(atom, Var):
            return values[atom]
        return _hold(atom, [operations.full((), x, dtype_of(atom)) for x in np.ravel(atom.val)])

    for eqn in eqns:
        operands = [read(atom) for atom in eqn.invars]
        if rearrange := _REARRANGEMENTS.get(eqn.primitive.name):
            results = rearrange(*operands, **eqn.params)
        else:
            each = zip(*(x.flat for x in np.broadcast_arrays(*operands)), strict=True)
            results = [operations.apply(eqn, scalars, operations.plainly) for scalars in each]
        flat = iter(results.flat if isinstance(results, np.ndarray) else results)
        values.update({v: _hold(v, [*itertools.islice(flat, _size(v))]) for v in eqn.outvars})
    return read


def _threefry(k0: jax.Array, k1: jax.Array, count: Any) -> list[jax.Array]:
    """Threefry-2x32 of the counter `(0, count)`: how JAX splits a key, and folds data into one."""
    keys = k0, k1, k0 ^ k1 ^ np.uint32(0x1BD11BDA)
    x, y = k0, k1 + count
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ ((y << turn) | (y >> (32 - turn)))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return [x, y]


def _split(keys: np.ndarray, shape: tuple[int, ...], **_: Any) -> list[jax.Array]:
    counts = np.arange(math.prod(shape), dtype=np.uint32)
    return [w for key in keys.reshape(-1, 2) for i in counts for w in _threefry(key[0], key[1], i)]


def _fold_in(keys: np.ndarray, data: np.ndarray, **_: Any) -> list[jax.Array]:
    each = (x.flat for x in np.broadcast_arrays(keys[..., 0], keys[..., 1], data))
    return [word for scalars in zip(*each, strict=True) for word in _threefry(*scalars)]


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    index: Any = *map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...
    return x[index]


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    words = x.shape[len(broadcast_dimensions) :]
    new = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x, new), (*shape, *words))


def _same(x: np.ndarray, **_: Any) -> np.ndarray:
    return x


# Each gives the scalars of all its results, in order.
_REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["pvary", "random_unwrap", "random_wrap", "reshape", "squeeze"], _same),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "random_fold_in": _fold_in,
    "random_split": _split,
    "slice": _slice,
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "unstack": lambda x, axis: np.moveaxis(x, axis, 0),
}
