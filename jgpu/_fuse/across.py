"""The kernel for short rows that are reduced: each thread goes along whole rows of its own."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import JaxprEqn, Var

from jgpu._engine import kernel, mosaic
from jgpu._fuse import operations, tiles
from jgpu._fuse.graph import Atom
from jgpu._fuse.region import Input, Region, dtype_of
from jgpu._fuse.walk import ROWS, Walk

# A block of each of a program's rows.
_TILE = ROWS, 4


def run(region: Region, walk: Walk, *arrays: jax.Array) -> list[jax.Array]:
    """The region's results, from the arrays of its inputs."""
    outer = region.shape[: walk.split]
    rows, length = math.prod(outer), math.prod(region.shape[walk.split :])
    threads = mosaic.by_block(_TILE)

    def body(program: list[jax.Array], *refs: Any) -> None:
        # The last program backs up to end with the last row.
        first = jnp.minimum(program[0] * ROWS, rows - ROWS)
        part = pl.ds(4 * first, 4 * ROWS)
        inputs: dict[Atom, Any] = {x.var: ref for x, ref in zip(region.inputs, refs, strict=False)}
        values = {x.var: _load(x.var, inputs[x.var], part) for x in region.inputs if not x.is_state}
        start = (mosaic.iota((ROWS,)).astype(np.uint64) + first.astype(np.uint64)) * length
        # Each element's column in the row's first block, which may begin before the row does.
        lane, phase = mosaic.iota(_TILE), mosaic.for_each_lane(start.astype(np.uint32) & 3)
        column = (lane - phase).astype(np.int32)

        def step(number: jax.Array, partials: Any) -> Any:
            def draw(eqn: JaxprEqn) -> jax.Array:
                job, state = eqn.params["job"], inputs[eqn.invars[0]]
                place = 4 * number.astype(np.int64), start >> 2
                return kernel.elements(job, state.__getitem__, *place, region.hardware)[0]

            read = tiles.evaluate(region, values, draw, _TILE, threads)
            inside = (column + 4 * number).astype(np.uint32) < length if length % 4 else None
            pairs = zip(region.reductions, partials, strict=True)
            updated = [r.update(p, [*map(read, r.operands)], 4 * number, inside) for r, p in pairs]
            return tiles.pin(updated, threads)

        blocks = np.int32((length + 6) // 4 if length % 4 else length // 4)
        partials = tiles.pin([r.start(_TILE) for r in region.reductions], threads)
        outs = iter(refs[len(inputs) :])
        partials = lax.fori_loop(np.int32(0), blocks, step, partials)
        for reduction, (*partial, last) in zip(region.reductions, partials, strict=True):
            for each in *partial, last + column if reduction.finds_place else last:
                next(outs)[part] = each.reshape(4 * ROWS)

    def prepare(x: Input, array: jax.Array) -> jax.Array:
        if not x.is_state and array.size > 1:
            array = jnp.broadcast_to(array.reshape(*x.spread[: walk.split], 1), (*outer, 4))
        return array.ravel().astype(mosaic.storable(array.dtype))

    operands = list(map(prepare, region.inputs, map(jnp.asarray, arrays)))
    outputs = [(4 * rows, dtype) for r in region.reductions for dtype in r.dtypes]
    flat = mosaic.launch(body, operands, [-(-rows // ROWS)], outputs, hardware=region.hardware)
    return tiles.finish(region, iter(flat), (rows, 4, 1))


def _load(var: Var, ref: Any, part: Any) -> jax.Array:
    """A scalar, or a value for each row, which `ref` holds four times."""
    if len(ref) == 1:
        return jnp.full(_TILE, operations.convert(ref[0], dtype_of(var)))
    flat = plgpu.load(ref.at[part], layout=mosaic.in_turns((4 * ROWS,), 4), optimized=False)
    return operations.convert(flat.reshape(_TILE), dtype_of(var))
