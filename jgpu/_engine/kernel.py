"""jgpu's stream from a Mosaic GPU kernel.

The kernel sees a job as rows of consecutive positions, each with a state of its own. One program
fills one span of one row, and each of its threads computes whole Philox blocks.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jgpu._engine import counter, mosaic
from jgpu._engine.distribution import Words
from jgpu._engine.job import Job
from jgpu._engine.mosaic import THREADS, in_turns
from jgpu._engine.positions import Positions
from jgpu.core import _wide

_LEAST_TILE = 4 * THREADS
# For words of 32 bits, and half as many of 64. Larger tiles run out of registers.
_MOST_TILE = 4096


def run(job: Job[Positions], state: jax.Array) -> jax.Array:
    """The job for each of the states `uint32[*batch, words]`, in one launch."""
    layout = job.layout
    shape = (*state.shape[:-1], *layout.shape)
    if 0 in shape:
        return jnp.zeros(shape, job.dtype)
    if layout.outer_axes:
        indices = jnp.indices(layout.shape[: layout.outer_axes], np.uint64, sparse=True)
        state = counter.advance(state, counter.distance(indices, layout.strides).ravel())
    # Mosaic has no masked store, so a row too short for one program is drawn longer and cut.
    length = max(layout.row_length, _LEAST_TILE - THREADS)
    rows = _fill_rows(job, state.reshape(-1, state.shape[-1]), length)
    return rows[:, : layout.row_length].reshape(shape)


def _fill_rows(job: Job[Positions], states: jax.Array, length: int) -> jax.Array:
    # Where blocks line up with the output, each thread stores its own. Otherwise a program
    # computes a tile a little longer than its span, and shifts it in shared memory.
    direct = job.layout.whole_blocks and length >= _LEAST_TILE
    slack = 0 if direct else THREADS
    tile = _tile_size(length, slack, _MOST_TILE >> job.wide)
    span = tile - slack

    def body(index: list[jax.Array], state_ref: Any, out_ref: Any, *shared: Any) -> None:
        row = index[0]
        # The last span backs up to end with the row, and writes some values a second time.
        column = jnp.minimum(index[1] * span, length - span)
        # With lanes on an axis of their own, a thread's four elements are certain to share a block.
        # From a flat index the compiler works that out only some of the time.
        grid = (tile // 4, 4)
        i, lane = (
            plgpu.broadcasted_iota(np.uint32, grid, a, layout=in_turns(grid, 4)) for a in (0, 1)
        )
        address = counter.Address.read(lambda word: state_ref[row, word])
        coefficients = job.unpack(lambda word: state_ref[row, word], counter.WORDS, grid)
        position = address.start + column.astype(np.uint64)
        block = (position >> 2) + i.astype(np.uint64)
        if not job.layout.may_carry:
            # With one high word for all threads, part of Philox's first rounds is done only once.
            block = _wide.join((_wide.widen(block)[0], _wide.widen(position >> 2)[1]))
        variate = job.variate(Words(address.block(block, job.wide), lane, hardware=not job.wide))
        values = job.finish(variate, coefficients).astype(out_ref.dtype).reshape(tile)

        if not direct:
            shared[0][...] = values
            wanted = shared[0].at[pl.ds((position & 3).astype(np.int32), span)]
            values = plgpu.load(wanted, layout=in_turns((span,), 1), optimized=False)
        out_ref[pl.ds(row * length + column, span)] = values

    rows = len(states)
    grid = rows, pl.cdiv(length, span)
    values = mosaic.launch(job, body, [states], grid, rows * length, shared=0 if direct else tile)
    return values.reshape(rows, length)


def _tile_size(length: int, slack: int, most: int) -> int:
    """The tile that covers a row with the least work, counting a program's start as 256 more."""
    tiles = range(_LEAST_TILE, min(most, length + slack) + 1, _LEAST_TILE)
    return min(tiles, key=lambda tile: pl.cdiv(length, tile - slack) * (tile + 256))
