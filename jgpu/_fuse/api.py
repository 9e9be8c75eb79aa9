"""`fuse` and `explain`.

`fuse` only marks a call. JAX transforms that like any other, and the pass runs when it is lowered:
then the derivatives are taken, the batch axes are in place, and the device is known.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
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

    It composes with `jit`, `vmap`, `grad` and `shard_map` in either order, and takes effect when
    the program is compiled. Called on its own with arrays and numbers, it is its own `jit`.

    Examples:
        >>> @jgpu.fuse
        ... def price(key):
        ...     return jnp.maximum(jnp.exp(0.2 * jgpu.normal(key, 2**20)) - 1, 0).mean()
        >>> round(float(price(jgpu.key(0))), 2)
        0.09
    """
    _check_callable(function, "jgpu.fuse")

    def marked(*args: Any, **kwargs: Any) -> Any:
        if jax.__version_info__ < support.OLDEST_JAX:  # It has no kernel, and cannot mark a call.
            return function(*args, **kwargs)
        # The arguments are closed over, so each stays as static or as traced as it came.
        jaxpr, outputs = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        body = jaxpr.replace(constvars=[], invars=jaxpr.constvars)
        results = _marked_call().bind(*jaxpr.consts, call_jaxpr=body)
        return jax.tree.unflatten(jax.tree.structure(outputs), results)

    compiled = jax.jit(marked)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        alone = core.get_opaque_trace_state() == _NO_TRACE
        if alone and all(map(core.valid_jaxtype, jax.tree.leaves((args, kwargs)))):
            return compiled(*args, **kwargs)
        return marked(*args, **kwargs)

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
    leaves, structure = jax.tree.flatten(args)
    traced = {
        i: x
        for i, x in enumerate(leaves)
        if core.valid_jaxtype(x) or isinstance(x, jax.ShapeDtypeStruct)
    }

    def call(traced: dict[int, Any]) -> Any:
        filled = [traced.get(i, x) for i, x in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, filled))

    jaxpr = jax.make_jaxpr(call)(traced)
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
