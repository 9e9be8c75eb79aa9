"""Rejection in a Mosaic GPU kernel, where a thread stops as soon as its own elements are done.

A tile is several *slices*, and each thread has one element of each. It gives each its first try, in
order. Then in every step it makes one more try for the last that is pending, so a rejection costs
one slice's work and not the tile's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jgpu._engine import kernel, mosaic
from jgpu._engine.counter import Address
from jgpu._engine.distribution import Words
from jgpu._engine.job import Job
from jgpu._engine.mosaic import THREADS
from jgpu._engine.rejection import PAGES_A_ROUND, Method, accept
from jgpu.core import _wide

_SLICES = 8
Slices = list[jax.Array]


def run(job: Job[Any], state: jax.Array, operands: Sequence[jax.Array]) -> jax.Array:
    """The outcomes for each of the states `uint32[*batch, words]`, in one launch."""
    layout, size = job.layout, _SLICES * THREADS
    shape = (*state.shape[:-1], *layout.shape)
    if 0 in shape:
        return jnp.zeros(shape, job.dtype)
    states = kernel.row_states(layout, state)
    # Mosaic has no masked store, so a row too short for one program is drawn longer and cut.
    rows, length = len(states), max(layout.row_length, size)
    spans, outer = kernel.Spans(length, size, size), state.ndim - 1 + layout.outer_axes

    def flat(x: jax.Array) -> jax.Array:
        """One value for each row, or else for each element."""
        if math.prod(x.shape[outer:]) == 1:
            return jnp.broadcast_to(x.reshape(x.shape[:outer]), shape[:outer]).ravel()
        whole = jnp.broadcast_to(x, shape).reshape(rows, -1)
        return jnp.pad(whole, ((0, 0), (0, length - layout.row_length)), "edge").ravel()

    def body(index: list[jax.Array], state_ref: Any, *refs: Any) -> None:
        row, column = index[0], spans.column(index[1])

        def part(number: Any) -> Any:
            return pl.ds(row * length + column + jnp.int64(number) * THREADS, THREADS)

        def reader(ref: Any) -> Callable[[Any], jax.Array]:
            if ref.shape == (rows,):
                shared = _spread(ref[row])
                return lambda _: shared
            return lambda n: plgpu.load(ref.at[part(n)], layout=_threads(), optimized=False)

        address = Address.read(lambda word: state_ref[row, word])
        address = address._replace(start=address.start + column.astype(np.uint64))
        for number, values in enumerate(_Tile(job, address, [*map(reader, refs[:-1])]).values()):
            refs[-1][part(number)] = values

    inputs, outputs = [states, *map(flat, operands)], [(rows * length, job.dtype)]
    (values,) = mosaic.launch(body, inputs, (rows, spans.count), outputs, hardware=not job.wide)
    return values.reshape(rows, length)[:, : layout.row_length].reshape(shape)


class _Tile:
    """The elements from `address` on. Each of `readers` gives an operand's slice of a number."""

    def __init__(
        self, job: Job[Any], address: Address, readers: Sequence[Callable[[Any], jax.Array]]
    ) -> None:
        self.job, self.address, self.readers = job, address, readers

    def values(self) -> Slices:
        rejection, given = self.job.layout.rejection, [*map(self._operands, range(_SLICES))]
        outcomes = [_spread(rejection.start(self.job.dtype, each)) for each in given]
        for pending, method in rejection.in_order():
            outcomes = self._settle(pending, method, outcomes)
        if not rejection.finish:
            return outcomes
        left = [rejection.unfinished(*each) for each in given]
        return _each_if(_exists(_last(left)), self._finish, outcomes)

    def _settle(self, pending: int, method: Method, outcomes: Slices) -> Slices:
        def attempt(number: jax.Array, tried: Any, operands: Slices) -> Any:
            page = np.uint32(self.job.page) + (tried >> 1) * PAGES_A_ROUND
            block = self.address.encrypt(_wide.widen(self._position(number)), page, self.job.wide)
            words = Words(block, 0, not self.job.wide, mosaic.sqrt)
            return method.attempt(words, tried & 1 == 1, *operands)

        def first_try(number: jax.Array, outcome: jax.Array) -> jax.Array:
            return accept(outcome, pending, *attempt(number, 0, self._operands(number)))

        def waiting(outcomes: Slices) -> jax.Array:
            return _last([x == pending for x in outcomes])

        def retry(carry: tuple[jax.Array, jax.Array, Slices]) -> Any:
            number, tried, outcomes = carry
            operands = [_select(number, [*map(read, range(_SLICES))]) for read in self.readers]
            outcome = _spread(self.job.dtype.type(pending))
            outcome = accept(outcome, pending, *attempt(number, tried, operands))
            tried = jnp.where(outcome == pending, tried + 1, np.uint32(1))
            outcomes = [jnp.where(number == i, outcome, x) for i, x in enumerate(outcomes)]
            return waiting(outcomes), _spread(tried), [*map(_spread, outcomes)]

        outcomes = _each_if(_exists(waiting(outcomes)), first_try, outcomes)
        if not method.rejects:
            return outcomes
        # With so short a condition, LLVM moves what shared operands decide out of the loop.
        start = waiting(outcomes), _spread(np.uint32(1)), outcomes
        return lax.while_loop(lambda carry: _exists(carry[0]), retry, start)[2]

    def _finish(self, number: jax.Array, outcome: jax.Array) -> jax.Array:
        position, wide = self._position(number), self.job.wide
        words = Words(self.address.block(position >> 2, 0, wide), position, not wide)
        return self.job.layout.rejection.finish(outcome, words, *self._operands(number))

    def _operands(self, number: Any) -> Slices:
        return [read(number) for read in self.readers]

    def _position(self, number: jax.Array) -> jax.Array:
        thread = mosaic.iota((THREADS,))
        return self.address.start + (number.astype(np.uint32) * THREADS + thread).astype(np.uint64)


def _each_if(wanted: jax.Array, function: Callable[..., jax.Array], slices: Slices) -> Slices:
    """`function(number, slice)` of every slice, compiled once: the slices pass it in a ring."""

    def step(number: jax.Array, ring: Slices) -> Slices:
        return [*ring[1:], _spread(function(number, ring[0]))]

    return lax.fori_loop(np.int32(0), wanted.astype(np.int32) * len(slices), step, slices)


def _select(number: jax.Array, slices: Slices) -> jax.Array:
    """Each thread's element of the slice with its `number`, or of the first if there is none."""
    chosen = slices[0]
    for i, values in enumerate(slices):
        chosen = chosen if values is slices[0] else jnp.where(number == i, values, chosen)
    return chosen


def _last(flags: Slices) -> jax.Array:
    """The number of each thread's last slice that is true, or -1."""
    number = _spread(np.int32(-1))
    for i, flag in enumerate(flags):
        number = jnp.where(flag, np.int32(i), number)
    return _spread(number)


def _exists(number: jax.Array) -> jax.Array:
    return mosaic.own(number) >= 0


def _threads() -> Any:
    return mosaic.in_turns((THREADS,), 1)


def _spread(x: Any) -> jax.Array:
    return plgpu.layout_cast(jnp.broadcast_to(x, (THREADS,)), _threads())
