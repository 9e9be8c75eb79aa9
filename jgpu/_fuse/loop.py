"""A `scan` as one region, whose carry stays in registers.

The body has two parts. What has the draws' shape, or the axis of its particles, is the region. The
*side* is the rest, such as shared keys, counters and rates: it is worked out for all steps at once,
before the kernel starts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax.extend import core
from jax.extend.core import JaxprEqn, Var

from jgpu._checks import Shape
from jgpu._fuse import graph as graphs
from jgpu._fuse import particles
from jgpu._fuse.graph import Atom, Graph, variables
from jgpu._fuse.operations import DTYPES
from jgpu._fuse.region import (
    Carry,
    Input,
    Region,
    Unfusable,
    dtype_of,
    inputs_of,
    is_draw,
    is_elementwise,
    is_key,
    shape_of,
)

# A side value may have so many elements in all steps together, or as many as the carry.
_MOST_SIDE = 2**23


@dataclass(frozen=True)
class Loop:
    """A scan's body, inlined, and its division. `kept` says which carries the region holds."""

    body: Any
    side: Sequence[JaxprEqn]
    region: Region
    constants: int
    kept: Sequence[bool]

    @classmethod
    def of(cls, scan: JaxprEqn, *, of_particles: bool) -> "Loop | None":
        """The loop as elementwise work, or as particles' if its draws' shape has any."""
        body, steps = graphs.inline(scan.params["jaxpr"], one_device=True), scan.params["length"]
        constants, count, _ = (len(group) for group in scan.params["ft_in"].unpack())
        carries = list(map(Carry, body.invars[constants:], body.outvars[:count]))
        shapes = [shape_of(eqn.outvars[0]) for eqn in body.eqns if is_draw(eqn)]
        for fault, reason in (
            (scan.effects, "its body has effects, or uses a named axis"),
            (steps < 2, "it has nothing to repeat"),
            (not shapes, "no draw that can fuse lies directly in its body"),
        ):
            if fault:
                raise Unfusable(reason)
        shape = max(shapes, key=math.prod)
        if not of_particles:
            members = [eqn for eqn in body.eqns if is_elementwise(eqn, shape)]
            kept = [shape_of(c.var) == shape and dtype_of(c.var) in DTYPES for c in carries]
        elif size := particles.count(shape):
            members = [eqn for eqn in body.eqns if particles.is_own_work(eqn, size)]
            shape, kept = (size,), [particles.holds(carry.var, size) for carry in carries]
        else:
            return None
        held = [carry for carry, keep in zip(carries, kept, strict=True) if keep]
        inside = {var for eqn in members for var in eqn.outvars} | {carry.var for carry in held}
        others = [eqn for eqn in body.eqns if eqn not in members]
        for eqn in others:
            if not inside.isdisjoint(variables(eqn.invars)):
                raise Unfusable(f"its body has `{eqn.primitive.name}`, which a kernel cannot do")

        outputs = body.outvars[count:]
        stored = [y for y in variables(outputs) if y in inside]
        read = [atom for carry in held for atom in (carry.var, carry.following)]
        if of_particles:
            members = particles.with_packing(body.eqns, members, *shape)
            inputs = _as_they_are(members, read)
        else:
            inputs = inputs_of(Graph(body.eqns, body.outvars), members, shape, read)
        wanted = [x.source for x in inputs] + [y for y in variables(outputs) if y not in inside]
        wanted += [c.following for c, keep in zip(carries, kept, strict=True) if not keep]
        side = graphs.needed(others, wanted)

        changing = {*body.invars[constants:]} - inside
        for eqn in side:
            if not changing.isdisjoint(variables(eqn.invars)):
                changing.update(eqn.outvars)
            _check_mappable(eqn)
        _check_small(changing - set(body.invars[constants + count :]), shape, steps)
        inputs = [
            replace(x, spread=(steps if changing & {*variables([x.source])} else 1, *x.spread))
            for x in inputs
        ]
        direction = -1 if scan.params["reverse"] else 1
        region = Region((steps, *shape), inputs, members, stored, (), held, direction, of_particles)
        return cls(body, side, region, constants, kept)

    def run(self, kernel: Any, *operands: jax.Array) -> list[jax.Array]:
        """The scan's results, where `kernel(*inputs)` gives the region's."""
        from jgpu._fuse import chain

        body, region, count = self.body, self.region, len(self.kept)
        given = dict(zip([*body.constvars, *body.invars], [*body.consts, *operands], strict=True))
        carries = body.invars[self.constants : self.constants + count]
        small = [
            Carry(var, following)
            for var, following, keep in zip(carries, body.outvars, self.kept, strict=False)
            if not keep
        ]
        stacked = {var: given[var] for var in body.invars[self.constants + count :]}
        fixed = {var: x for var, x in given.items() if var not in stacked}
        history, last = chain.run(
            self.side, small, fixed, stacked, region.shape[0], region.direction
        )

        outputs = body.outvars[count:]
        in_region = [y in set(region.stored) if isinstance(y, Var) else False for y in outputs]
        plain = [y for y, inside in zip(outputs, in_region, strict=True) if not inside]

        def step(own: dict[Var, jax.Array]) -> tuple[list[jax.Array], list[jax.Array]]:
            read = graphs.evaluate(self.side, fixed | own)
            return [read(x.source) for x in region.inputs], [read(y) for y in plain]

        stacked |= history
        axes = [0 if x.moves else None for x in region.inputs]
        inputs, side_outputs = jax.vmap(
            lambda *each: step(dict(zip(stacked, each, strict=True))),
            out_axes=(axes, 0),
            axis_size=region.shape[0],
        )(*stacked.values())
        results, small_last, sides = iter(kernel(*inputs)), iter(last), iter(side_outputs)
        finals = [next(results if keep else small_last) for keep in self.kept]
        return finals + [next(results if inside else sides) for inside in in_region]


def _as_they_are(eqns: Sequence[JaxprEqn], more: Sequence[Atom]) -> list[Input]:
    """What `eqns` read from outside, and `more`."""
    made = {var for eqn in eqns for var in eqn.outvars}
    read = dict.fromkeys(variables([*(atom for eqn in eqns for atom in eqn.invars), *more]))
    return [Input(var, var, ()) for var in read if var not in made]


def _check_mappable(eqn: JaxprEqn) -> None:
    """Raise unless `vmap` over the steps gives what the loop would."""
    atoms = *eqn.invars, *eqn.outvars
    other_keys = any(str(dtype_of(x)).startswith("key<") and not is_key(x) for x in atoms)
    nested = any(True for _ in core.jaxprs_in_params(eqn.params))
    if other_keys or nested or eqn.primitive.name == "rng_bit_generator":
        raise Unfusable(f"its body has a `{eqn.primitive.name}` that must go step by step")


def _check_small(values: set[Var], shape: Shape, steps: int) -> None:
    """Raise unless the side's `values` are small, and can be kept for all steps."""
    sizes, size = [math.prod(shape_of(var)) for var in values], math.prod(shape)
    if any(8 * each > size or steps * each > max(size, _MOST_SIDE) for each in sizes):
        raise Unfusable("its body has large values that a kernel cannot compute")
