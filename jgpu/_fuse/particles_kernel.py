"""The kernel with a thread for each particle. It sees arrays with the particles' axis last."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import Var

from jgpu._checks import Shape
from jgpu._engine import mosaic
from jgpu._engine.kernel import Spans
from jgpu._engine.mosaic import THREADS
from jgpu._fuse import operations, scalars, tiles
from jgpu._fuse.graph import Atom
from jgpu._fuse.region import Input, Region, shape_of
from jgpu._fuse.scalars import Scalars

# The scalars of one array.
Flat = list[jax.Array]


def run(region: Region, *arrays: jax.Array) -> list[jax.Array]:
    """The loop's results, from the arrays of its inputs."""
    steps, count = region.shape
    held, spans = Scalars(count), Spans(count, THREADS, THREADS)

    def flat(x: Input, array: jax.Array) -> jax.Array:
        array = scalars.unwrap(x.var, array)
        if count in shape_of(x.var):
            array = jnp.moveaxis(array, x.moves + shape_of(x.var).index(count), -1)
        return array.ravel().astype(mosaic.storable(array.dtype))

    def shaped(values: jax.Array, atom: Atom, lead: Shape) -> jax.Array:
        array = values.reshape(*lead, *held.held_shape(atom), count)
        array = jnp.swapaxes(array, len(lead) + shape_of(atom).index(count), -1)
        return scalars.wrap(atom, array[..., 0])

    results: list[tuple[Atom, Shape]] = [(carry.var, ()) for carry in region.carries]
    results += [(atom, (steps,)) for atom in region.stored]
    values = mosaic.launch(
        lambda index, *refs: _Program(region, spans.column(index[0]), refs).run(),
        list(map(flat, region.inputs, arrays)),
        [spans.count],
        [(math.prod(lead) * held.size(x) * count, scalars.plain_dtype(x)) for x, lead in results],
        hardware=region.hardware,
    )
    return [shaped(x, *result) for x, result in zip(values, results, strict=True)]


class _Program:
    """The work for the particles from `first` on. `refs` are in the order that `run` lists."""

    def __init__(self, region: Region, first: jax.Array, refs: Sequence[Any]) -> None:
        self.region, self.first, self.threads = region, first, mosaic.in_turns((THREADS,), 1)
        (self.steps, self.count), rest = region.shape, iter(refs)
        exact = functools.partial(tiles.exact, self.threads)
        index = (first.astype(np.uint32) + mosaic.iota((THREADS,))).astype(np.uint64)
        self.held = Scalars(self.count, index, exact, region.hardware)
        self.inputs = [(x, next(rest)) for x in region.inputs]
        self.finals, self.stored = [next(rest) for _ in region.carries], list(rest)
        self.fixed = self._load_all(jnp.int64(0), moving=False)

    def run(self) -> None:
        start = tiles.pin([self.fixed[carry.var] for carry in self.region.carries], self.threads)
        last = lax.fori_loop(np.int32(0), np.int32(self.steps), self._step, start)
        for ref, values in zip(self.finals, last, strict=True):
            self._store(ref, jnp.int64(0), values)

    def _step(self, number: jax.Array, now: list[Flat]) -> list[Flat]:
        region, held = self.region, self.held
        step = (self.steps - 1 - number if region.direction < 0 else number).astype(np.int64)
        values = self.fixed | self._load_all(step, moving=True)
        values |= {carry.var: x for carry, x in zip(region.carries, now, strict=True)}
        read = held.evaluate(region.eqns, {var: held.hold(var, x) for var, x in values.items()})
        for ref, atom in zip(self.stored, region.stored, strict=True):
            self._store(ref, step, [*read(atom).flat])
        return tiles.pin([[*read(carry.following).flat] for carry in region.carries], self.threads)

    def _load_all(self, step: jax.Array, *, moving: bool) -> dict[Var, Flat]:
        return {x.var: self._load(ref, x.var, step) for x, ref in self.inputs if x.moves == moving}

    def _load(self, ref: Any, var: Var, step: jax.Array) -> Flat:
        def load(row: jax.Array) -> jax.Array:
            if self.count not in shape_of(var):
                return jnp.full(THREADS, ref[row])
            part = ref.at[pl.ds(row * self.count + self.first, THREADS)]
            return plgpu.load(part, layout=self.threads, optimized=False)

        size, dtype = self.held.size(var), scalars.plain_dtype(var)
        return [operations.convert(load(step * size + i), dtype) for i in range(size)]

    def _store(self, ref: Any, step: jax.Array, values: Flat) -> None:
        for i, value in enumerate(values):
            start = (step * len(values) + i) * self.count + self.first
            mosaic.store(ref, start, tiles.pin(value, self.threads), self.threads)
