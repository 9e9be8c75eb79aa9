"""What the Mosaic GPU kernels of the `Rows` layouts share.

Each thread owns whole lanes, so every word is computed once and stored from registers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jgpu._engine import mosaic
from jgpu._engine.job import Job
from jgpu._engine.mosaic import THREADS
from jgpu.compat import _rows

_WARP = 32


@dataclass(frozen=True)
class Program:
    """One program's share: so many `lanes` from `first`, in one `step` of one `member`."""

    job: Job[_rows.Rows]
    lanes: int
    threads: Any  # How the lanes are spread over the threads.
    member: jax.Array  # Of the batch.
    step: jax.Array
    first: jax.Array
    coefficients: list[jax.Array]
    out: Any
    out_start: jax.Array

    def lane_numbers(self, first: jax.Array) -> jax.Array:
        lanes = plgpu.broadcasted_iota(np.uint32, (self.lanes,), 0, layout=self.threads)
        return lanes + first.astype(np.uint32)

    def load(self, ref: Any, *index: Any) -> jax.Array:
        """A word for each lane, from `ref[member, *index]` on."""
        part = ref.at[self.member, *index[:-1], pl.ds(index[-1], self.lanes)]
        return plgpu.load(part, layout=self.threads, optimized=False)

    def values(self, words: Sequence[jax.Array]) -> list[jax.Array]:
        variates = _rows.turn(self.job, words, hardware=not self.job.wide)
        return [self.job.finish(x, self.coefficients).astype(self.out.dtype) for x in variates]

    def store(self, row: jax.Array, column: jax.Array, values: Sequence[jax.Array]) -> None:
        """Write `values` interleaved, as `jnp.stack(values, axis=1).ravel()`."""
        shape = self.lanes, len(values)
        start = self.out_start + row * self.job.layout.row_length + column
        if len(values) == 1:
            mosaic.store(self.out, start, values[0], self.threads)
            return
        place = plgpu.broadcasted_iota(np.int32, shape, 1, layout=_side_by_side(len(values)))
        turns = lax.broadcast_in_dim(values[0], shape, (0,))
        for i, value in enumerate(values[1:], 1):
            turns = jnp.where(place == i, lax.broadcast_in_dim(value, shape, (0,)), turns)
        _store_matrix(self.out, start, turns)


def _store_matrix(out: Any, start: jax.Array, matrix: jax.Array) -> None:
    out.at[pl.ds(start, matrix.size)].reshape(matrix.shape)[...] = matrix


def _side_by_side(count: int) -> Any:
    """For `[lanes, count]`: a thread holds all of a lane's values, and stores them together."""
    tiling = plgpu.Tiling(((THREADS, count), (_WARP, count)))
    return plgpu.Layout.TILED(tiling, warp_dims=(-4,), lane_dims=(-2,), vector_dim=-1)


def launch(
    job: Job[_rows.Rows],
    body: Callable[..., None],
    operands: Sequence[jax.Array],
    grid: tuple[int, int],
    lanes: int,
    adjacent: int,
) -> jax.Array:
    """Run `body(program, *operand_refs)` for each member of a batch, over `grid = steps, tiles`.

    The first operand is the states. A tile has so many `lanes`, and each makes so many
    `adjacent` values at a time, which Mosaic can store if they are 16 bytes at most.
    """
    states, size, batch = operands[0], job.layout.size, len(operands[0])
    # Vector stores need every member of a batch to start on a multiple of four.
    stride = size if batch == 1 else 4 * pl.cdiv(size, 4)
    threads = mosaic.in_turns((lanes,), min(lanes // THREADS, 4))
    if adjacent > 1:
        threads = _side_by_side(adjacent).reduce(1)

    def run(index: list[jax.Array], state_ref: Any, *refs: Any) -> None:
        member, step, tile = index
        words = job.address_words(states)
        coefficients = job.unpack(lambda word: state_ref[member, word], words, (lanes,))
        place = member, step, tile * lanes
        program = Program(job, lanes, threads, *place, coefficients, refs[-1], member * stride)
        body(program, state_ref, *refs[:-1])

    outputs = [(batch * stride, job.dtype)]
    (values,) = mosaic.launch(run, operands, (batch, *grid), outputs, hardware=not job.wide)
    return values.reshape(batch, stride)[:, :size]
