"""`fuse` and `explain`.

`fuse` only marks a call. JAX transforms that like any other, and the pass runs when it is lowered:
then the derivatives are taken, the batch axes are in place, and the device is known.
"""

import functools
import numbers
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from jgpu import _devices
from jgpu._checks import describe
from jgpu._engine import dispatch, support
from jgpu._engine.job import Target
from jgpu._fuse.rewrite import Rewrite

P = ParamSpec("P")
R = TypeVar("R")

with jax.core.eval_context():
    _NO_TRACE = core.get_opaque_trace_state()


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, with each large draw and the arithmetic around it in one GPU kernel.

    That covers elementwise operations, sums, maxima and their places, and a `scan` or `fori_loop`
    whose body is elementwise. Whatever cannot be fused, or would not gain, is left as it is, and
    `explain` says which. The results differ from `function`'s only by the draws' tolerance, a few
    units in the last place of each operation, and the order of a sum.

    It composes with `jit`, `vmap`, `grad` and `shard_map` in either order. Called on its own, it
    compiles `function` as `jit` does, so Python numbers among the arguments are traced.

    Examples:
        >>> @jgpu.fuse
        ... def price(key):
        ...     return jnp.maximum(jnp.exp(0.2 * jgpu.normal(key, 2**20)) - 1, 0).mean()
        >>> round(float(price(jgpu.key(0))), 2)
        0.09
    """
    _check_callable(function, "jgpu.fuse")

    def marked(rest: _Rest, *arrays: Any) -> Any:
        jaxpr, outputs = jax.make_jaxpr(rest.bind(function), return_shape=True)(*arrays)
        body = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        results = _marked_call().bind(*jaxpr.consts, *arrays, call_jaxpr=body)
        return jax.tree.unflatten(jax.tree.structure(outputs), results)

    if jax.__version_info__ >= support.OLDEST_JAX:
        fused = jax.jit(marked, static_argnums=0, inline=jax.Inline.JAX_EARLY)
    else:  # There is no kernel, and no way to mark a call.
        fused = jax.jit(lambda rest, *arrays: rest.bind(function)(*arrays), static_argnums=0)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        rest, arrays = _split(args, kwargs)
        return fused(rest, *arrays)

    return wrapper


def explain(function: Callable[..., Any], *args: Any) -> str:
    """What becomes of each draw in `fuse(function)(*args)` on the default device, and why.

    Nothing of `function` runs, so an argument may be a `jax.ShapeDtypeStruct`. The wording may
    change in any release.

    Examples:
        >>> jgpu.explain(lambda k: jgpu.normal(k, 8).sum(), jgpu.key(0))  # doctest: +ELLIPSIS
        Under jgpu.fuse, on ...:
        - normal float32[8]: XLA, because ...
    """
    _check_callable(function, "jgpu.explain")
    rest, arrays = _split(args, {})
    jaxpr = jax.make_jaxpr(rest.bind(function))(*arrays)
    device = jax.devices()[0]
    meshes = jax.sharding.get_abstract_mesh(), *(aval.sharding.mesh for aval in jaxpr.in_avals)
    rewrite = Rewrite()
    rewrite.run(jaxpr, Target(_devices.platform(device), max(1, *(mesh.size for mesh in meshes))))
    lines = [f"- {note}" for note in rewrite.notes] or ["It makes no draw of jgpu's."]
    return _Text("\n".join([f"Under jgpu.fuse, on {device.device_kind}:", *lines]))


class _Text(str):
    """A string that a notebook shows as it prints."""

    __repr__ = str.__str__


def _check_callable(value: Any, function: str) -> None:
    if not callable(value):
        raise TypeError(
            f"{function}: function is {describe(value)}, which is not callable. "
            "Pass the function, and not its result."
        )


class _Rest(tuple[Any, ...]):
    """A call's structure and its static leaves, each with its type. None stands for an array."""

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            (structure, *leaves), remaining = self, iter(arrays)
            filled = [next(remaining) if leaf is None else leaf[0] for leaf in leaves]
            args, kwargs = jax.tree.unflatten(structure, filled)
            return function(*args, **kwargs)

        return call


def _split(args: Any, kwargs: Any) -> tuple[_Rest, list[Any]]:
    """What is static in a call, and what is traced. A transform around it has already chosen."""
    traced: tuple[type, ...] = (jax.Array, np.ndarray, jax.ShapeDtypeStruct, jax.Ref)
    if core.get_opaque_trace_state() == _NO_TRACE:
        traced += (numbers.Number, np.generic)
    leaves, structure = jax.tree.flatten((args, kwargs))
    static = [None if isinstance(leaf, traced) else (leaf, type(leaf)) for leaf in leaves]
    for leaf, _ in filter(None, static):
        if not isinstance(leaf, Hashable):
            raise TypeError(
                f"jgpu.fuse: an argument holds {describe(leaf)}, which is neither an array nor "
                "hashable. Convert it with jnp.asarray, or close over it."
            )
    return _Rest((structure, *static)), [leaf for leaf in leaves if isinstance(leaf, traced)]


@functools.cache
def _marked_call() -> core.Primitive:
    primitive = core.Primitive("jgpu_fuse")
    core.register_call_primitive_rules(primitive)
    # The rule reads where its operands come from, so its result holds for one place alone.
    mlir.register_lowering(primitive, _lower, cacheable=False)
    return primitive


def _lower(ctx: Any, *operands: Any, call_jaxpr: Any) -> Any:
    platform, *others = ctx.platforms or ctx.module_context.platforms
    target = dispatch.target_of(ctx, "other" if others else platform)
    in_place = [v for v, x in zip(call_jaxpr.invars, operands, strict=True) if _may_be_reused(x)]
    jaxpr = Rewrite().run(call_jaxpr, target, in_place)
    return mlir.core_call_lowering(ctx, *operands, name="jgpu_fused", call_jaxpr=jaxpr)


def _may_be_reused(operand: Any) -> bool:
    """Whether a result may have to take an operand's memory: it is donated, or a loop's carry."""
    if not isinstance(operand, mlir.ir.BlockArgument):
        return False
    attributes: Any = operand.owner.owner.attributes
    if "sym_name" not in attributes or attributes["sym_name"].value != "main":
        return True
    own = attributes["arg_attrs"][operand.arg_number] if "arg_attrs" in attributes else {}
    return "tf.aliasing_output" in own or "jax.buffer_donor" in own
