"""A region as one Mosaic GPU kernel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import JaxprEqn, Var

from jgpu._checks import Shape
from jgpu._engine import kernel as stream
from jgpu._engine import mosaic
from jgpu._engine.positions import row_major_strides
from jgpu._fuse import operations
from jgpu._fuse.graph import Atom
from jgpu._fuse.region import Input, Region, dtype_of, is_draw
from jgpu._fuse.walk import Walk, period

# A reduction is cut into so many programs, unless that leaves each fewer steps or more than these.
_PROGRAMS = 4096
_LEAST_STEPS, _MOST_STEPS = 16, 256
# For rows that each thread goes along alone: how many a program has.
_ROWS = 512


def run(region: Region, walk: Walk, *arrays: jax.Array) -> list[jax.Array]:
    """The region's results, from the arrays of its inputs."""
    return (_along if walk.spans else _across)(region, walk, arrays)


def _along(region: Region, walk: Walk, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Each program has one span of a row, and steps through whatever is reduced or looped over."""
    assert walk.spans
    shape, split, spans = region.shape, walk.split, walk.spans
    length, span, threads = spans.length, spans.span, spans.threads
    stepped = {0} if region.direction else {a for r in region.reductions for a in r.axes}
    # The last axis here counts a row's spans.
    sizes = [*shape[:split], spans.count]
    along_rows = any(axis >= split for axis in stepped)
    is_stepped = [axis in stepped for axis in range(split)] + [along_rows]
    kept = [1 if flag else size for size, flag in zip(sizes, is_stepped, strict=True)]
    steps = [size if flag else 1 for size, flag in zip(sizes, is_stepped, strict=True)]
    total = each = math.prod(steps)
    if region.reductions:
        each = min(total, max(_LEAST_STEPS, min(_MOST_STEPS, total * math.prod(kept) // _PROGRAMS)))
    chunks, width = -(-total // each), 1 if along_rows else length
    hardware = not any(job.wide for job in region.jobs)
    carried = [carry.var for carry in region.carries]

    def load(x: Input, ref: Any, index: list[jax.Array]) -> jax.Array:
        repeat = _aligned_period(x, region, walk)
        start = _flat(index, x.spread[:split]) * (len(ref) // math.prod(x.spread[:split]))
        if repeat == 1:
            return jnp.full(span, operations.convert(ref[start], dtype_of(x.var)))
        column = spans.column(index[-1])
        if repeat < length:
            column = lax.rem(column, np.int64(repeat))
        values = plgpu.load(ref.at[pl.ds(start + column, span)], layout=threads, optimized=False)
        return operations.convert(values, dtype_of(x.var))

    def store(ref: Any, row: jax.Array, index: list[jax.Array], value: jax.Array) -> None:
        value = plgpu.layout_cast(value.astype(ref.dtype), threads)
        ref[pl.ds(row * length + spans.column(index[-1]), span)] = value

    def body(program: list[jax.Array], *refs: Any) -> None:
        *own, chunk = program
        rest = iter(refs)
        inputs, finals, stored = (dict(zip(range(len(g)), rest, strict=False)) for g in groups)
        partials = [[next(rest) for _ in r.dtypes] for r in region.reductions]
        shared = {
            eqn: [next(rest) for _ in spans.shared(eqn.params["job"])] for eqn in region.draws
        }
        states: dict[Atom, Any] = {
            x.var: (x, inputs[i]) for i, x in enumerate(region.inputs) if x.is_state
        }
        operands = [(x, inputs[i]) for i, x in enumerate(region.inputs) if not x.is_state]

        def moves(x: Input) -> bool:
            sizes = (*x.spread[:split], math.prod(x.spread[split:]))
            return any(flag and size > 1 for flag, size in zip(is_stepped, sizes, strict=True))

        fixed = {x.var: load(x, ref, own) for x, ref in operands if not moves(x)}

        def step(number: jax.Array, state: Any) -> Any:
            number = total - 1 - number if region.direction < 0 else number
            moving = mosaic.unravel(number, steps)
            index = [m if flag else o for m, o, flag in zip(moving, own, is_stepped, strict=True)]
            column = spans.column(index[-1])

            def draw(eqn: JaxprEqn) -> jax.Array:
                job, (x, ref) = eqn.params["job"], states[eqn.invars[0]]
                row, axes = _flat(index, x.spread[:split]), len(shape) - len(job.layout.shape)
                strides = zip(index[axes:split], job.layout.strides, strict=False)
                distance = sum((i * stride for i, stride in strides), column)
                return spans.values(job, lambda w: ref[row, w], distance, hardware, *shared[eqn])

            values = fixed | {x.var: load(x, ref, index) for x, ref in operands if moves(x)}
            values |= dict(zip(carried, state[0], strict=True))
            read = _evaluate(region, values, draw, (span,), threads)
            for i, atom in enumerate(region.stored):
                store(stored[i], _flat(index, shape[:split]), index, read(atom))
            new = None
            if along_rows and length % span:
                repeated = (index[-1] * span - column).astype(np.int32)
                new = plgpu.broadcasted_iota(np.int32, (span,), 0, layout=threads) >= repeated
            place = column if along_rows else number
            updated = [
                r.update(partial, read(r.operand), place, new if r.kind == "sum" else None)
                for r, partial in zip(region.reductions, state[1], strict=True)
            ]
            return pinned(([read(carry.following) for carry in region.carries], updated))

        pinned = functools.partial(jax.tree.map, lambda x: plgpu.layout_cast(x, threads))
        state = pinned(([fixed[v] for v in carried], [r.start((span,)) for r in region.reductions]))
        first = chunk.astype(np.int32) * each
        if total == 1:
            state = step(first, state)
        else:
            state = lax.fori_loop(first, jnp.minimum(first + each, total), step, state)

        row = _flat(own, kept[:-1])
        for i, value in enumerate(state[0]):
            store(finals[i], row, own, value)
        for r, partial, outs in zip(region.reductions, state[1], partials, strict=True):
            if along_rows:
                lanes = plgpu.broadcasted_iota(np.int32, (span,), 0, layout=threads)
                partial = r.collapse((partial[0], *(place + lanes for place in partial[1:])))
            for ref, value in zip(outs, partial, strict=True):
                if along_rows:
                    ref[row * chunks + chunk] = value
                else:
                    store(ref, row * chunks + chunk, own, value)

    groups = region.inputs, carried, region.stored
    rows = math.prod(kept[:-1])
    outputs = [(rows * length, dtype_of(var)) for var in carried]
    outputs += [(math.prod(shape), dtype_of(atom)) for atom in region.stored]
    outputs += [(rows * chunks * width, dtype) for r in region.reductions for dtype in r.dtypes]
    operands = [
        _prepare(x, array, region, walk) for x, array in zip(region.inputs, arrays, strict=True)
    ]
    shared = [vector for job in region.jobs for vector in spans.shared(job)]
    flat = iter(mosaic.launch(body, operands, (*kept, chunks), outputs, shared, hardware=hardware))
    results = [next(flat).reshape(shape[1:]) for _ in carried]
    results += [next(flat).reshape(shape) for _ in region.stored]
    return results + _finish(region, flat, (rows, chunks, width))


def _across(region: Region, walk: Walk, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Each thread has whole rows, and steps along them a block at a time."""
    shape, split = region.shape, walk.split
    rows, length = math.prod(shape[:split]), math.prod(shape[split:])
    tile, hardware = (_ROWS, 4), not any(job.wide for job in region.jobs)
    threads = mosaic.in_turns(tile, 4)

    def body(program: list[jax.Array], *refs: Any) -> None:
        # The last program backs up to end with the last row.
        first = jnp.minimum(program[0] * _ROWS, rows - _ROWS)
        part = pl.ds(4 * first, 4 * _ROWS)
        inputs: dict[Atom, Any] = {x.var: ref for x, ref in zip(region.inputs, refs, strict=False)}

        def load(var: Var, ref: Any) -> jax.Array:
            if len(ref) == 1:
                return jnp.full(tile, operations.convert(ref[0], dtype_of(var)))
            flat = plgpu.load(
                ref.at[part], layout=mosaic.in_turns((4 * _ROWS,), 4), optimized=False
            )
            return operations.convert(flat.reshape(tile), dtype_of(var))

        values = {x.var: load(x.var, inputs[x.var]) for x in region.inputs if not x.is_state}
        row, lane = (stream.block_iota(4 * _ROWS, axis) for axis in (0, 1))
        start = (row.astype(np.uint64) + first.astype(np.uint64)) * length
        # Each element's column in the row's first block, which may begin before the row does.
        column = lane.astype(np.int32) - (start & 3).astype(np.int32)

        def step(number: jax.Array, partials: Any) -> Any:
            def draw(eqn: JaxprEqn) -> jax.Array:
                job, ref = eqn.params["job"], inputs[eqn.invars[0]]
                distance = 4 * number.astype(np.int64)
                return stream.elements(job, lambda w: ref[0, w], distance, start >> 2, hardware)[0]

            read = _evaluate(region, values, draw, tile, threads)
            inside = (column + 4 * number).astype(np.uint32) < length if length % 4 else None
            pairs = zip(region.reductions, partials, strict=True)
            return pinned([r.update(p, read(r.operand), 4 * number, inside) for r, p in pairs])

        pinned = functools.partial(jax.tree.map, lambda x: plgpu.layout_cast(x, threads))
        blocks = np.int32((length + 6) // 4 if length % 4 else length // 4)
        partials = pinned([r.start(tile) for r in region.reductions])
        outs = iter(refs[len(inputs) :])
        for value, *places in lax.fori_loop(np.int32(0), blocks, step, partials):
            for each in value, *(place + column for place in places):
                next(outs)[part] = each.reshape(4 * _ROWS)

    def prepare(x: Input, array: jax.Array) -> jax.Array:
        if x.is_state or array.size == 1:
            return _prepare(x, array, region, walk)
        by_row = jnp.broadcast_to(jnp.reshape(array, (*x.spread[:split], 1)), (*shape[:split], 4))
        return by_row.ravel().astype(mosaic.storable(by_row.dtype))

    operands = list(map(prepare, region.inputs, arrays))
    outputs = [(4 * rows, dtype) for r in region.reductions for dtype in r.dtypes]
    flat = mosaic.launch(body, operands, [-(-rows // _ROWS)], outputs, hardware=hardware)
    return _finish(region, iter(flat), (rows, 4, 1))


def _evaluate(
    region: Region,
    given: dict[Var, jax.Array],
    draw: Callable[[JaxprEqn], jax.Array],
    shape: Shape,
    threads: Any,
) -> Callable[[Atom], jax.Array]:
    """Run the region's equations on tiles of `shape`. Returns a reader of any value."""
    values = dict(given)
    exact = functools.partial(_exact, threads)

    def read(atom: Atom) -> jax.Array:
        if isinstance(atom, Var):
            return values[atom]
        return operations.full(shape, atom.val, dtype_of(atom))

    for eqn in region.eqns:
        values[eqn.outvars[0]] = (
            draw(eqn) if is_draw(eqn) else operations.apply(eqn, [*map(read, eqn.invars)], exact)
        )
    return read


def _exact(threads: Any, name: str, x: jax.Array) -> jax.Array:
    """The draws want the hardware's functions, which is a setting of the whole kernel."""
    result = plgpu.ShapeDtypeStruct(x.shape, x.dtype, layout=threads)
    inline = plgpu.inline_mgpu(arg_types=(threads,), return_type=result)
    return inline(lambda _, x: getattr(x, name)())(x)


def _flat(index: Sequence[jax.Array], sizes: Sequence[int]) -> jax.Array:
    """The row-major place of `index` in an array that repeats along its axes of size 1."""
    steps = zip(index, sizes, row_major_strides(tuple(sizes)), strict=False)
    return sum((i * stride for i, size, stride in steps if size > 1), jnp.int64(0))


def _aligned_period(x: Input, region: Region, walk: Walk) -> int:
    """An input's period, made a multiple of 4 if it is shorter than a row, for vector loads."""
    own = period(x, region.shape, walk.split)
    assert own
    return own if own in (1, math.prod(region.shape[walk.split :])) else math.lcm(own, 4)


def _prepare(x: Input, array: jax.Array, region: Region, walk: Walk) -> jax.Array:
    """An input as the kernel reads it: rows of words, or flat, with a short period repeated."""
    rows = jnp.reshape(array, (math.prod(x.spread[: walk.split]), -1))
    if x.is_state:
        return rows
    if walk.spans and 1 < rows.shape[1] < walk.spans.length:
        length = _aligned_period(x, region, walk) + walk.spans.span
        rows = jnp.tile(rows, (1, -(-length // rows.shape[1])))[:, :length]
    return rows.ravel().astype(mosaic.storable(rows.dtype))


def _finish(region: Region, flat: Any, shape: Shape) -> list[jax.Array]:
    return [r.finish(tuple(next(flat).reshape(shape) for _ in r.dtypes)) for r in region.reductions]
