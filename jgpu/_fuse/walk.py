"""How a kernel walks a region: as rows, which are its last axes laid end to end."""

import math
from dataclasses import dataclass

from jgpu._checks import Shape
from jgpu._engine.kernel import LEAST_TILE, Spans
from jgpu._fuse.region import Input, Region, Unfusable, dtype_of

# The most elements that a program holds at once, where all have 32 bits or fewer. A step of a scan
# shares its keys among more elements, but there must be enough programs to fill a GPU.
_TILE = 2048
_LOOP_TILES = 1024, 4096
_LEAST_PROGRAMS = 1024
# The most work that may be repeated or masked, beside which XLA is as fast.
_WASTE = 1.4
# Shorter rows would have partial results a good part of their own size.
_LEAST_ACROSS = 32
# How many of those rows a program has.
ROWS = 512


@dataclass(frozen=True)
class Walk:
    """Axes from `split` on form the rows.

    Programs go along a row in `spans`. If that is None, the rows are short and are reduced, and
    each thread goes along rows of its own.
    """

    split: int
    spans: Spans | None


def plan(region: Region) -> Walk:
    """The walk with the longest rows that every draw, input and reduction allows."""
    shape = region.shape
    first = max(len(shape) - len(job.layout.shape) + job.layout.outer_axes for job in region.jobs)
    reduced = region.reductions[0].axes if region.reductions else frozenset()
    for split in range(first, len(shape) + 1):
        inner = {axis for axis in range(split, len(shape)) if shape[axis] > 1}
        mixed = inner & reduced and inner - reduced
        if not mixed and all(period(x, shape, split) for x in region.inputs):
            break
    length = math.prod(shape[split:])

    def on_blocks(axes: int) -> bool:
        starts = (
            j.layout.starts_on_blocks(axes - len(shape) + len(j.layout.shape)) for j in region.jobs
        )
        return all(starts)

    if length >= LEAST_TILE:
        values = [v for eqn in region.eqns for v in (*eqn.invars, *eqn.outvars)]
        wide = any(dtype_of(v).itemsize == 8 for v in values)
        most = _TILE
        if region.direction or region.reductions:
            stepped = {0} if region.direction else reduced - inner
            share = math.prod(n for a, n in enumerate(shape) if a not in stepped) // _LEAST_PROGRAMS
            most = min(max(share, _LOOP_TILES[0]), _LOOP_TILES[1] if region.direction else _TILE)
            if any(len(reduction.operands) > 1 for reduction in region.reductions):
                most = _LOOP_TILES[0]  # A race holds three accumulators for each element.
        spans = Spans.cover(length, on_blocks(split) and length % 4 == 0, most >> wide)
        if spans.count * spans.tile <= _WASTE * length or length >= 4 * LEAST_TILE:
            return Walk(split, spans)
    rows = math.prod(shape[:split])
    one_run = first == 0 and on_blocks(0)
    by_row = all(period(x, shape, split) == 1 for x in region.inputs)
    short = inner == reduced and length >= _LEAST_ACROSS and rows >= ROWS
    if short and one_run and by_row and not region.stored:
        return Walk(split, None)
    raise Unfusable(f"its keys, operands or reduction break it into rows of {length}, too short")


def period(x: Input, shape: Shape, split: int) -> int | None:
    """After how many elements of a row an input repeats, if a program can load it so."""
    own, inner = x.spread[split:], shape[split:]
    length = math.prod(own)
    repeats = next((axis for axis, size in enumerate(own) if size > 1), len(own))
    if own[repeats:] != inner[repeats:]:
        return None
    return length if length == math.prod(inner) or length < LEAST_TILE else None
