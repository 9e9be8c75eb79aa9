"""jgpu's stream from a Mosaic GPU kernel.

The kernel sees a job as rows of consecutive positions, each with a state of its own. One program
fills one span of one row, and each of its threads computes whole Philox blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass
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

LEAST_TILE = 4 * THREADS
# For words of 32 bits, and half as many of 64. Larger tiles run out of registers.
_MOST_TILE = 4096


def run(job: Job[Positions], state: jax.Array) -> jax.Array:
    """The job for each of the states `uint32[*batch, words]`, in one launch."""
    layout = job.layout
    shape = (*state.shape[:-1], *layout.shape)
    if 0 in shape:
        return jnp.zeros(shape, job.dtype)
    # Mosaic has no masked store, so a row too short for one program is drawn longer and cut.
    length = max(layout.row_length, LEAST_TILE - THREADS)
    rows = _fill_rows(job, row_states(layout, state), length)
    return rows[:, : layout.row_length].reshape(shape)


def row_states(layout: Positions, state: jax.Array) -> jax.Array:
    """`uint32[rows, words]`: a state for each row of each member of the batch."""
    if layout.outer_axes:
        indices = jnp.indices(layout.shape[: layout.outer_axes], np.uint64, sparse=True)
        state = counter.advance(state, counter.distance(indices, layout.strides).ravel())
    return state.reshape(-1, state.shape[-1])


def _fill_rows(job: Job[Positions], states: jax.Array, length: int) -> jax.Array:
    spans = Spans.cover(length, job.layout.whole_blocks, _MOST_TILE >> job.wide)
    hardware, rows = not job.wide, len(states)

    def body(index: list[jax.Array], state_ref: Any, out_ref: Any, *shared: Any) -> None:
        row, column = index[0], spans.column(index[1])
        values = spans.values(job, lambda word: state_ref[row, word], column, hardware, *shared)
        mosaic.store(out_ref, row * length + column, values, spans.threads)

    outputs, shared = [(rows * length, job.dtype)], spans.shared(job)
    (values,) = mosaic.launch(
        body, [states], (rows, spans.count), outputs, shared, hardware=hardware
    )
    return values.reshape(rows, length)


@dataclass(frozen=True)
class Spans:
    """How a row of `length` elements is cut among programs.

    Where blocks line up with the row, a span is a tile, and each thread keeps its own blocks.
    Otherwise a program computes a tile a little longer than its span, and shifts it in shared
    memory.
    """

    length: int
    tile: int
    span: int

    @classmethod
    def cover(cls, length: int, whole_blocks: bool, most_tile: int) -> "Spans":
        """Those that take the least work, counting a program's start as 256 elements more."""
        slack = 0 if whole_blocks and length >= LEAST_TILE else THREADS
        tiles = range(LEAST_TILE, min(most_tile, length + slack) + 1, LEAST_TILE)
        choices = (cls(length, tile, tile - slack) for tile in tiles)
        return min(choices, key=lambda spans: spans.count * (spans.tile + 256))

    @property
    def count(self) -> int:
        return -(-self.length // self.span)

    @property
    def threads(self) -> Any:
        """How a span's elements are spread over the threads."""
        return in_turns((self.span,), 4 if self.span == self.tile else 1)

    def shared(self, job: Job[Any]) -> list[mosaic.Vector]:
        """The shared memory that `values` needs."""
        return [] if self.span == self.tile else [(self.tile, job.dtype)]

    def column(self, number: jax.Array) -> jax.Array:
        """Where a span begins. The last backs up to end with the row, and so repeats elements."""
        return jnp.minimum(number * self.span, self.length - self.span)

    def values(
        self,
        job: Job[Positions],
        word: Callable[[int], jax.Array],
        distance: jax.Array,
        hardware: bool,
        *shared: Any,
    ) -> jax.Array:
        """A span of elements, from `distance` positions past the start of the state in `word`."""
        blocks = mosaic.iota((self.tile // 4,)).astype(np.uint64)
        values, position = elements(job, word, distance, blocks, hardware)
        if not shared:
            return values.reshape(self.tile)
        shared[0][...] = values.reshape(self.tile).astype(shared[0].dtype)
        wanted = shared[0].at[pl.ds((position & 3).astype(np.int32), self.span)]
        values = plgpu.load(wanted, layout=self.threads, optimized=False)
        return values != 0 if job.dtype == bool else values


def elements(
    job: Job[Positions],
    word: Callable[[int], jax.Array],
    distance: jax.Array,
    blocks: jax.Array,
    hardware: bool,
) -> tuple[jax.Array, jax.Array]:
    """The four elements of each of so many `blocks` past `distance`, and the position there."""
    address = counter.Address.read(word)
    position = address.start + distance.astype(np.uint64)
    block = (position >> 2) + blocks
    if not job.layout.may_carry:
        # With one high word for all threads, part of Philox's first rounds is done only once.
        block = _wide.join((_wide.widen(block)[0], _wide.widen(position >> 2)[1]))
    # Encrypted lane by lane, a block's last rounds would be done twice.
    four = [*map(mosaic.for_each_lane, address.block(block, job.page, job.wide, mosaic.product))]
    words = Words(four, mosaic.iota(four[0].shape), hardware, mosaic.sqrt)
    values = job.finish(job.variate(words), job.unpack(word, counter.WORDS, four[0].shape))
    return values.astype(job.dtype), position
