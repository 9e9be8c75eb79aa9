"""The primitive that carries every job, and that chooses XLA or a kernel when it is lowered.

Only then are the platform and the number of devices known.
"""

import functools
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import AxisType, PartitionSpec

from jgpu import _devices
from jgpu._engine import support
from jgpu._engine.job import Job, Layout, Target

_launch_p = Primitive("jgpu_launch")


def launch(state: jax.Array, job: Job[Layout], implementation: str | None = None) -> jax.Array:
    """Run `job` on `state`, a uint32 vector. `vmap` adds leading axes and keeps one launch.

    All traced inputs are packed into one operand, so the result varies over exactly the
    `shard_map` axes that it does.
    """
    return _launch_p.bind(state, job=job, implementation=implementation)


@_launch_p.def_impl
def _run(state: jax.Array, *, job: Job[Layout], implementation: str | None) -> jax.Array:
    with jax.disable_jit(False):
        return _jitted_launch(state, job, implementation)


_jitted_launch = jax.jit(launch, static_argnums=(1, 2))


@_launch_p.def_abstract_eval
def _result_type(state: Any, *, job: Job[Layout], implementation: str | None) -> Any:
    spec = PartitionSpec(*tuple(state.sharding.spec)[: state.ndim - 1])
    shape = (*state.shape[:-1], *job.layout.shape)
    return state.update(shape=shape, dtype=job.dtype, sharding=state.sharding.update(spec=spec))


def _batch(_: Any, operands: Any, axes: Any, **params: Any) -> tuple[jax.Array, int | None]:
    (state,), (axis,) = operands, axes
    if axis is None:
        return _launch_p.bind(state, **params), None
    return _launch_p.bind(jax.numpy.moveaxis(state, axis, 0), **params), 0


batching.fancy_primitive_batchers[_launch_p] = _batch


def _lower(
    platform: str, ctx: Any, state: Any, *, job: Job[Layout], implementation: str | None
) -> Any:
    (operand,) = ctx.avals_in
    target = Target(
        platform=platform,
        partitions=_devices.partitions(ctx),
        exported=ctx.module_context.lowering_parameters.for_export,
    )
    kernel = support.takes_kernel(job, operand.shape[:-1], target, implementation)

    def function(state: jax.Array) -> jax.Array:
        with jax.enable_x64(True):
            return job.layout.kernel(job, state) if kernel else job.layout.xla(job, state, target)

    # Without explicit axes the program carries no sharding constraints, so the partitioner gives
    # it the sharding of whatever consumes it.
    mesh = jax.sharding.get_abstract_mesh()
    mesh = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    plain = jax.core.ShapedArray(operand.shape, operand.dtype)
    # Mosaic traces again as it lowers. XLA keeps the caller's setting, which sizes symbolic shapes.
    x64 = kernel or jax.enable_x64.value
    with jax.sharding.use_abstract_mesh(mesh), jax.enable_x64(x64):
        rule = mlir.lower_fun(function, multiple_results=False)
        inner = ctx.replace(avals_in=[plain])
        results = rule(inner, state)
    ctx.set_tokens_out(inner.tokens_out)
    return results


mlir.register_lowering(_launch_p, functools.partial(_lower, "other"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_launch_p, functools.partial(_lower, _platform), platform=_platform)
