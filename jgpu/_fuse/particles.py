"""A loop over many *particles*, each with a few values that act on each other, and perhaps a key.

A thread does all the work of one particle, and keeps its values in registers. The particles' axis
is known by its size, since their other axes are short.
"""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Var

from jgpu._checks import Shape
from jgpu._fuse import graph, operations, scalars
from jgpu._fuse.graph import Atom
from jgpu._fuse.region import Region, shape_of
from jgpu._fuse.scalars import Scalars

# A program has so many threads; and a split of keys counts in one word.
_LEAST, _MOST = 128, 2**27
# In one array of one particle.
_MOST_SCALARS = 32
# These give each particle values of its own, from none.
_SPREADING = {"broadcast_in_dim", "iota", "jgpu_launch", "random_split"}
_PACKING = {"and", "broadcast_in_dim", "concatenate", "or", "reshape", "slice", "squeeze"}


def count(shape: Shape) -> int | None:
    """How many particles a draw of `shape` is for, if it has a few values for each of many."""
    longest = max(shape, default=0)
    few = math.prod(shape) <= longest * _MOST_SCALARS
    return longest if few and _LEAST <= longest <= _MOST else None


def holds(atom: Atom, count: int) -> bool:
    """Whether `atom` has a few values for each particle, which its thread can keep."""
    return isinstance(atom, Var) and shape_of(atom).count(count) == 1 and _fits(atom, count)


def is_own_work(eqn: JaxprEqn, count: int) -> bool:
    """Whether each thread can do its particle's part of `eqn` alone."""
    shared = [atom for atom in eqn.invars if not holds(atom, count)]
    if not (scalars.can_do(eqn) and all(holds(var, count) for var in eqn.outvars)):
        return False
    if not all(_is_shared(atom, count) for atom in shared):
        return False
    name, axis = eqn.primitive.name, shape_of(eqn.outvars[0]).index(count)
    if len(shared) == len(eqn.invars):
        return name in _SPREADING
    if name == "reshape":
        before, after = shape_of(eqn.invars[0]), shape_of(eqn.outvars[0])
        return math.prod(before[: before.index(count)]) == math.prod(after[:axis])
    return name != "rev" or axis not in eqn.params["dimensions"]


def with_packing(
    eqns: Sequence[JaxprEqn], members: Sequence[JaxprEqn], count: int
) -> list[JaxprEqn]:
    """`members`, and the packing of shared words that they read, which the compiler folds away."""

    def packs(eqn: JaxprEqn) -> bool:
        shared = all(_is_shared(atom, count) for atom in (*eqn.invars, *eqn.outvars))
        return eqn.primitive.name in _PACKING and shared and scalars.can_do(eqn)

    results = [var for eqn in members for var in eqn.outvars]
    return graph.needed([eqn for eqn in eqns if eqn in members or packs(eqn)], results)


def length(region: Region) -> int:
    """How many operations a thread does in a step."""

    def step() -> None:
        held = Scalars(region.shape[1], jnp.zeros(1, np.uint64))
        zeros = {x.var: jnp.zeros(1, scalars.plain_dtype(x.var)) for x in region.inputs}
        held.evaluate(region.eqns, {v: held.hold(v, itertools.repeat(x)) for v, x in zeros.items()})

    with jax.enable_x64(True):
        return len(jax.make_jaxpr(step)().eqns)


def _is_shared(atom: Atom, count: int) -> bool:
    return count not in shape_of(atom) and _fits(atom, count)


def _fits(atom: Atom, count: int) -> bool:
    short = 0 < Scalars(count).size(atom) <= _MOST_SCALARS
    return short and scalars.plain_dtype(atom) in operations.DTYPES
