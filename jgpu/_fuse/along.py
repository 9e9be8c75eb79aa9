"""The kernel for long rows: a program has one span, and steps through what is reduced or looped.

An *index* has an entry for each axis before the rows, and a last one that counts a row's spans.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import JaxprEqn, Var

from jgpu._engine import mosaic
from jgpu._engine.positions import row_major_strides
from jgpu._fuse import operations, tiles
from jgpu._fuse.graph import Atom
from jgpu._fuse.reductions import Partial
from jgpu._fuse.region import Input, Region, dtype_of
from jgpu._fuse.walk import Walk, period

Index: TypeAlias = Sequence[jax.Array]
# What passes from one step to the next.
Held: TypeAlias = tuple[list[jax.Array], list[Partial]]

# A reduction is cut into so many programs, unless that leaves each fewer steps or more than these.
_PROGRAMS = 8192
_LEAST_STEPS, _MOST_STEPS = 16, 256


def run(region: Region, walk: Walk, *arrays: jax.Array) -> list[jax.Array]:
    """The region's results, from the arrays of its inputs."""
    grid = _Grid(region, walk)
    rows, length, shape = math.prod(grid.kept[:-1]), grid.spans.length, region.shape
    partial = rows, grid.chunks, 1 if grid.reduces_rows else length
    outputs = [(rows * length, dtype_of(carry.var)) for carry in region.carries]
    outputs += [(math.prod(shape), dtype_of(atom)) for atom in region.stored]
    outputs += [(math.prod(partial), dtype) for r in region.reductions for dtype in r.dtypes]
    results = mosaic.launch(
        lambda index, *refs: _Program(grid, index, refs).run(),
        list(map(grid.prepare, region.inputs, arrays)),
        (*grid.kept, grid.chunks),
        outputs,
        [vector for job in region.jobs for vector in grid.spans.shared(job)],
        hardware=region.hardware,
    )
    flat = iter(results)
    whole = [next(flat).reshape(shape[1:]) for _ in region.carries]
    whole += [next(flat).reshape(shape) for _ in region.stored]
    return whole + tiles.finish(region, flat, partial)


class _Grid:
    """Each axis of an index is either `kept`, and spread over programs, or is among the `steps`."""

    def __init__(self, region: Region, walk: Walk) -> None:
        assert walk.spans
        self.region, self.split, self.spans = region, walk.split, walk.spans
        stepped = {0} if region.direction else {a for r in region.reductions for a in r.axes}
        self.reduces_rows = any(axis >= walk.split for axis in stepped)
        self.is_stepped = [axis in stepped for axis in range(walk.split)] + [self.reduces_rows]
        sizes = [*region.shape[: walk.split], walk.spans.count]
        self.kept, self.steps = (
            self.choose([1] * len(sizes), sizes),
            self.choose(sizes, [1] * len(sizes)),
        )
        # The steps in all, and in each of a reduction's chunks.
        self.total = self.each = math.prod(self.steps)
        if region.reductions:
            even = self.total * math.prod(self.kept) // _PROGRAMS
            self.each = min(self.total, max(_LEAST_STEPS, min(_MOST_STEPS, even)))
        self.chunks = -(-self.total // self.each)

    def choose(self, stepped: Sequence[Any], kept: Sequence[Any]) -> list[Any]:
        """For each axis, the entry of one of the two."""
        return [a if flag else b for a, b, flag in zip(stepped, kept, self.is_stepped, strict=True)]

    def moves(self, x: Input) -> bool:
        """Whether an input differs from one step to the next."""
        sizes = *x.spread[: self.split], math.prod(x.spread[self.split :])
        return math.prod(itertools.compress(sizes, self.is_stepped)) > 1

    def period(self, x: Input) -> int:
        """An input's period, made a multiple of 4 if it is shorter than a row, for vector loads."""
        own = period(x, self.region.shape, self.split)
        assert own
        return own if own in (1, self.spans.length) else math.lcm(own, 4)

    def prepare(self, x: Input, array: jax.Array) -> jax.Array:
        """An input as a program reads it: rows of words, or flat with a short period repeated."""
        rows = jnp.reshape(array, (math.prod(x.spread[: self.split]), -1))
        if x.is_state:
            return rows
        if 1 < rows.shape[1] < self.spans.length:
            length = self.period(x) + self.spans.span
            rows = jnp.tile(rows, (1, -(-length // rows.shape[1])))[:, :length]
        return rows.ravel().astype(mosaic.storable(rows.dtype))


class _Program:
    """The work at one place of the grid. `refs` are in the order in which `run` lists them."""

    def __init__(self, grid: _Grid, place: Index, refs: Sequence[Any]) -> None:
        self.grid, self.region, self.spans = grid, grid.region, grid.spans
        *self.own, self.chunk = place
        region, rest = grid.region, iter(refs)
        self.inputs: dict[Atom, tuple[Input, Any]] = {x.var: (x, next(rest)) for x in region.inputs}
        self.finals = [next(rest) for _ in region.carries]
        self.stored = [next(rest) for _ in region.stored]
        self.partials = [[next(rest) for _ in r.dtypes] for r in region.reductions]
        self.shared = {
            eqn: [next(rest) for _ in self.spans.shared(eqn.params["job"])] for eqn in region.draws
        }
        self.fixed = self._load_all(self.own, moving=False)

    def run(self) -> None:
        grid, region, spans = self.grid, self.region, self.spans
        carries = [self.fixed[carry.var] for carry in region.carries]
        held = tiles.pin(
            (carries, [r.start((spans.span,)) for r in region.reductions]), spans.threads
        )
        first = self.chunk.astype(np.int32) * grid.each
        if grid.total == 1:
            carries, partials = self._step(first, held)
        else:
            last = jnp.minimum(first + grid.each, grid.total)
            carries, partials = lax.fori_loop(first, last, self._step, held)

        row = _flat(self.own, grid.kept[:-1])
        for ref, value in zip(self.finals, carries, strict=True):
            self._store(ref, row, self.own, value)
        row = row * grid.chunks + self.chunk
        for reduction, partial, refs in zip(
            region.reductions, partials, self.partials, strict=True
        ):
            if grid.reduces_rows:
                *values, last = partial
                last = last + self._lanes() if reduction.finds_place else last
                partial = reduction.collapse((*values, last))
            for ref, value in zip(refs, partial, strict=True):
                if grid.reduces_rows:
                    ref[row] = value
                else:
                    self._store(ref, row, self.own, value)

    def _step(self, number: jax.Array, held: Held) -> Held:
        grid, region, spans = self.grid, self.region, self.spans
        number = grid.total - 1 - number if region.direction < 0 else number
        index = grid.choose(mosaic.unravel(number, grid.steps), self.own)
        values = self.fixed | self._load_all(index, moving=True)
        values |= {carry.var: x for carry, x in zip(region.carries, held[0], strict=True)}
        read = tiles.evaluate(
            region, values, lambda eqn: self._draw(eqn, index), (spans.span,), spans.threads
        )
        for ref, atom in zip(self.stored, region.stored, strict=True):
            self._store(ref, _flat(index, region.shape[: grid.split]), index, read(atom))

        place, new = spans.column(index[-1]) if grid.reduces_rows else number, None
        if grid.reduces_rows and spans.length % spans.span:
            # A sum must not count again what the last span repeats.
            new = self._lanes() >= (index[-1] * spans.span - place).astype(np.int32)
        partials = [
            r.update(partial, [*map(read, r.operands)], place, new if r.kind == "sum" else None)
            for r, partial in zip(region.reductions, held[1], strict=True)
        ]
        return tiles.pin(([read(c.following) for c in region.carries], partials), spans.threads)

    def _draw(self, eqn: JaxprEqn, index: Index) -> jax.Array:
        job, (x, states), split = eqn.params["job"], self.inputs[eqn.invars[0]], self.grid.split
        row, batch_axes = _flat(index, x.spread[:split]), len(x.spread) - len(job.layout.shape)
        strides = zip(index[batch_axes:split], job.layout.strides, strict=False)
        distance = sum((i * stride for i, stride in strides), self.spans.column(index[-1]))
        hardware, shared = self.region.hardware, self.shared[eqn]
        return self.spans.values(job, lambda word: states[row, word], distance, hardware, *shared)

    def _load_all(self, index: Index, *, moving: bool) -> dict[Var, jax.Array]:
        return {
            x.var: operations.convert(self._load(x, ref, index), dtype_of(x.var))
            for x, ref in self.inputs.values()
            if not x.is_state and self.grid.moves(x) == moving
        }

    def _load(self, x: Input, ref: Any, index: Index) -> jax.Array:
        spans, repeat, outer = self.spans, self.grid.period(x), x.spread[: self.grid.split]
        start = _flat(index, outer) * (len(ref) // math.prod(outer))
        if repeat == 1:
            return jnp.full(spans.span, ref[start])
        column = spans.column(index[-1])
        start += lax.rem(column, np.int64(repeat)) if repeat < spans.length else column
        return plgpu.load(ref.at[pl.ds(start, spans.span)], layout=spans.threads, optimized=False)

    def _store(self, ref: Any, row: jax.Array, index: Index, value: jax.Array) -> None:
        start = row * self.spans.length + self.spans.column(index[-1])
        threads = self.spans.threads
        mosaic.store(ref, start, tiles.pin(value, threads), threads)

    def _lanes(self) -> jax.Array:
        return plgpu.broadcasted_iota(np.int32, (self.spans.span,), 0, layout=self.spans.threads)


def _flat(index: Index, sizes: Sequence[int]) -> jax.Array:
    """The row-major place of `index` in an array that repeats along its axes of size 1."""
    steps = zip(index, sizes, row_major_strides(tuple(sizes)), strict=False)
    return sum((i * stride for i, size, stride in steps if size > 1), jnp.int64(0))
