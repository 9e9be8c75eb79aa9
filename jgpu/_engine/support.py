"""Whether a job can take a kernel, and whether it should."""

import math

import jax

from jgpu._checks import Shape
from jgpu._engine import selfcheck
from jgpu._engine.job import Job, Layout, Target

_OLDEST_JAX = (0, 11, 2)
_OLDEST_CAPABILITY = 9.0


def takes_kernel(
    job: Job[Layout], batch: Shape, target: Target, implementation: str | None
) -> bool:
    """Whether to lower `job` to its kernel. A named implementation runs or raises."""
    if implementation is None:
        return why_xla(job, batch, target) is None
    if implementation == "pallas" and (reason := _obstacle(job, batch, target)):
        raise ValueError(
            f"jgpu: implementation='pallas' cannot run here: {reason}. "
            "Pass implementation=None or 'xla'."
        )
    return implementation == "pallas"


def why_xla(job: Job[Layout], batch: Shape, target: Target) -> str | None:
    """Why the automatic choice is XLA, or None where it is the kernel."""
    if target.exported:
        return "an exported program must run on any device"
    if reason := _obstacle(job, batch, target):
        return reason
    if job.dtype == bool:
        return "the kernel stores bytes, and turning those into bools takes another pass"
    if not job.layout.kernel_pays(math.prod(batch)):
        return "the draw is too small to gain from the kernel"
    if not _gpus():
        return "this process has no GPU to check the kernel on"
    return selfcheck.failure(job, _gpus()[0])


def _obstacle(job: Job[Layout], batch: Shape, target: Target) -> str | None:
    if target.platform != "cuda":
        return "the kernel needs an NVIDIA GPU"
    if jax.__version_info__ < _OLDEST_JAX:
        return f"the kernel needs JAX 0.11.2 or newer, and this is {jax.__version__}"
    for gpu in _gpus():
        if float(gpu.compute_capability) < _OLDEST_CAPABILITY:
            return (
                f"the kernel needs compute capability {_OLDEST_CAPABILITY} or newer, "
                f"and the {gpu.device_kind} has {gpu.compute_capability}"
            )
    if target.partitions > 1:
        return "the compiler cannot split a kernel among devices, though jax.shard_map can"
    if any(map(jax.export.is_symbolic_dim, (*batch, *job.layout.shape))):
        return "the kernel needs a shape that is not symbolic"
    return None


def _gpus() -> list[jax.Device]:
    try:
        return jax.local_devices(backend="cuda")
    except RuntimeError:
        return []
