"""Launching a Mosaic GPU kernel. Importing this loads Pallas, which is slow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from jgpu._engine.job import Job

# In one program.
THREADS = 128


def launch(
    job: Job[Any],
    body: Callable[..., None],
    operands: Sequence[jax.Array],
    grid: Sequence[int],
    size: int,
    shared: int = 0,
) -> jax.Array:
    """A vector of `size` elements, filled by `body(index, *operand_refs, out_ref)` over `grid`.

    `index` is the program's place in the grid. With `shared`, a last argument is shared memory for
    so many elements. The body rounds each element to `out_ref.dtype`.
    """
    # Mosaic cannot store bools.
    dtype = np.dtype(np.uint8) if job.dtype == bool else job.dtype

    def jgpu_kernel(*refs: Any) -> None:
        body(_unravel(lax.axis_index("program").astype(np.uint32), grid), *refs)

    values = plgpu.kernel(
        jgpu_kernel,
        out_type=jax.ShapeDtypeStruct((size,), dtype),
        scratch_types=[plgpu.SMEM((shared,), dtype)] if shared else [],
        grid=(math.prod(grid),),
        grid_names=("program",),
        compiler_params=plgpu.CompilerParams(
            approx_math=not job.wide,
            # Lane lowering keeps a word unsigned when it is cast to int32: wrong numbers, no error.
            lowering_semantics=plgpu.LoweringSemantics.Warpgroup,
            unsafe_no_auto_barriers=not shared,
        ),
    )(*operands)
    # XLA fails to compile an update-slice that it fuses with the kernel whose result it updates.
    return lax.optimization_barrier(values).astype(job.dtype)


def _unravel(program: jax.Array, grid: Sequence[int]) -> list[jax.Array]:
    """The index is int64, since a narrower place in the output would wrap without an error."""
    index = []
    for count in map(np.uint32, reversed(grid)):
        index.append(lax.rem(program, count).astype(np.int64) if count > 1 else jnp.int64(0))
        program = lax.div(program, count)
    return index[::-1]


def in_turns(shape: tuple[int, ...], width: int) -> Any:
    """The threads take turns, `width` consecutive elements each."""
    return plgpu.Layout.WG_STRIDED(shape, vec_size=width)
