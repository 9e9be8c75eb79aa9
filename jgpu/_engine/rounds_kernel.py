"""Rejection in a Mosaic GPU kernel, where a program stops as soon as its own tile is done."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jgpu._engine import kernel, mosaic
from jgpu._engine.counter import Address
from jgpu._engine.distribution import Words
from jgpu._engine.job import Job
from jgpu.core import _wide

# A tile takes as many rounds as its slowest element, so a small one wastes least.
_TILE = kernel.LEAST_TILE


def run(job: Job[Any], state: jax.Array, operands: Sequence[jax.Array]) -> jax.Array:
    """The outcomes for each of the states `uint32[*batch, words]`, in one launch."""
    layout, hardware = job.layout, not job.wide
    shape = (*state.shape[:-1], *layout.shape)
    if 0 in shape:
        return jnp.zeros(shape, job.dtype)
    states = kernel.row_states(layout, state)
    # Mosaic has no masked store, so a row too short for one program is drawn longer and cut.
    rows, length = len(states), max(layout.row_length, _TILE)
    spans, threads = kernel.Spans(length, _TILE, _TILE), mosaic.in_turns((_TILE,), 1)
    outer = state.ndim - 1 + layout.outer_axes

    def flat(x: jax.Array) -> jax.Array:
        """One value for each row, or else for each element."""
        if math.prod(x.shape[outer:]) == 1:
            return jnp.broadcast_to(x.reshape(x.shape[:outer]), shape[:outer]).ravel()
        whole = jnp.broadcast_to(x, shape).reshape(rows, -1)
        return jnp.pad(whole, ((0, 0), (0, length - layout.row_length)), "edge").ravel()

    def spread(x: jax.Array) -> jax.Array:
        return plgpu.layout_cast(jnp.broadcast_to(x, (_TILE,)), threads)

    def body(index: list[jax.Array], state_ref: Any, *refs: Any) -> None:
        row, column = index[0], spans.column(index[1])
        tile = pl.ds(row * length + column, _TILE)
        given = [
            spread(ref[row])
            if ref.shape == (rows,)
            else plgpu.load(ref.at[tile], layout=threads, optimized=False)
            for ref in refs[:-1]
        ]
        address = Address.read(lambda word: state_ref[row, word])
        steps = plgpu.broadcasted_iota(np.uint32, (_TILE,), 0, layout=threads)
        place = _wide.widen(address.start + column.astype(np.uint64) + steps.astype(np.uint64))

        def words(page: jax.Array) -> Words:
            return Words(address.encrypt(place, page, job.wide), 0, hardware)

        refs[-1][tile] = layout.settle(job, words, given, spread)

    inputs, outputs = [states, *map(flat, operands)], [(rows * length, job.dtype)]
    (values,) = mosaic.launch(
        body, inputs, (rows, spans.count), outputs, hardware=hardware, reduces=True
    )
    return values.reshape(rows, length)[:, : layout.row_length].reshape(shape)
