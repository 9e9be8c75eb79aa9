"""Whether a region's kernel would beat XLA.

The kernel's float arithmetic is about twice as fast as XLA's, and both move memory equally fast. So
it wins where that is the cost, provided that it moves no array that XLA would not.
"""

import math
from collections.abc import Collection

import numpy as np
from jax.extend.core import JaxprEqn, Var

from jgpu._fuse.graph import Graph, variables
from jgpu._fuse.region import Region, Unfusable, dtype_of

# Below these, the kernel's launch and compile time outweigh its speed. XLA pays for several
# launches in each step of a loop.
_ELEMENTS = 2**23
_LOOP_ELEMENTS = 2**20
# From so many bytes read and written for each random value, memory is the cost.
_MEMORY_BOUND = 8
# A shorter reduction has a result worth fusing with what follows, which only XLA can.
_LEAST_REDUCED = 16
# For one particle in one step. Mosaic's time to compile grows with the square of a kernel's length.
_MOST_OPERATIONS = 1200
# XLA keeps the operands and results of these in memory. It fuses most others with their neighbours.
_STORING = {
    *("cond", "jit", "remat2", "scan", "shard_map", "while"),
    *("conv_general_dilated", "dot_general", "fft", "sort", "top_k", "triangular_solve"),
    *("all_gather", "all_to_all", "ppermute", "psum", "psum_invariant", "reduce_scatter"),
    *("ffi_call", "jgpu_region", "mpmd_map", "optimization_barrier", "pallas_call"),
}
_FREE = {"pvary", "reshape", "squeeze"}


def check_size(region: Region) -> None:
    if math.prod(region.shape) < (_LOOP_ELEMENTS if region.direction else _ELEMENTS):
        raise Unfusable("it is too small to gain from a kernel")


def check_length(operations: int) -> None:
    if operations > _MOST_OPERATIONS:
        raise Unfusable(f"the {operations} operations of a step would take too long to compile")


def check_traffic(
    region: Region, graph: Graph, members: Collection[JaxprEqn], in_place: Collection[Var]
) -> None:
    """Raise unless the region gains. The memory of `in_place` may be needed for a result."""
    arrays = [x.source for x in region.inputs if x.spread == region.shape and not x.is_state]
    for var in variables(arrays):
        if name := _fusing_producer(graph, var):
            raise Unfusable(f"XLA fuses the `{name}` before it, which a kernel cannot do")
        if var in in_place and dtype_of(var) in map(dtype_of, region.stored):
            raise Unfusable("XLA can update its operand in place, which may be donated or a carry")
    for var in variables(region.stored):
        if name := _fusing_consumer(graph, var, members):
            raise Unfusable(f"XLA fuses the `{name}` after it, which this kernel cannot do")
    for reduction in region.reductions:
        if (count := math.prod(region.shape[axis] for axis in reduction.axes)) < _LEAST_REDUCED:
            raise Unfusable(f"it reduces only {count} values to one")
    dtypes = [dtype_of(atom) for atom in (*arrays, *region.stored)]
    if np.dtype(bool) in map(dtype_of, arrays):
        raise Unfusable("a kernel would need another pass to read its bools")
    if len(region.jobs) > 1 and all(dtype_of(e.outvars[0]).kind in "biu" for e in region.eqns):
        raise Unfusable("it has several draws and no floats, and XLA is as fast at integers")
    random_words = sum(1 + job.wide for job in region.jobs)
    if sum(dtype.itemsize for dtype in dtypes) >= _MEMORY_BOUND * random_words:
        raise Unfusable("memory sets its speed, and XLA makes one pass too")


def _fusing_producer(graph: Graph, var: Var) -> str | None:
    eqn = graph.producer.get(var)
    if eqn is None or eqn.primitive.name in _STORING:
        return None
    if eqn.primitive.name in _FREE:
        return next((_fusing_producer(graph, v) for v in variables(eqn.invars)), None)
    return eqn.primitive.name


def _fusing_consumer(graph: Graph, var: Var, members: Collection[JaxprEqn]) -> str | None:
    for eqn in graph.consumers[var]:
        name: str | None = eqn.primitive.name
        if name in _FREE:
            name = _fusing_consumer(graph, eqn.outvars[0], members)
        if name and name not in _STORING and eqn not in members:
            return name
    return None
