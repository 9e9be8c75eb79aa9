"""The choice of backend, on made-up GPUs."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jgpu
from jgpu._distributions.normal import NORMAL
from jgpu._engine import selfcheck, support
from jgpu._engine.job import Job, Target
from jgpu._engine.stream import StreamLayout
from tests import kernels

CUDA = Target("cuda")
LARGE, SMALL = (Job(StreamLayout((n,), (1,), True), NORMAL, np.dtype("f4")) for n in (2**28, 4096))


def pretend(monkeypatch, capability="9.0", version=(0, 11, 2)):
    gpu = SimpleNamespace(compute_capability=capability, device_kind="test GPU")
    monkeypatch.setattr(support, "_gpus", lambda: [gpu])
    monkeypatch.setattr(jax, "__version_info__", version)
    monkeypatch.setattr(selfcheck, "failure", lambda *_: None)


@pytest.mark.parametrize(
    ("machine", "job", "target", "reason"),
    [
        ({}, LARGE, Target("cpu"), "needs an NVIDIA GPU"),
        ({"capability": "8.0"}, LARGE, CUDA, "the test GPU has 8.0"),
        ({"version": (0, 10, 2)}, LARGE, CUDA, "needs JAX 0.11.2"),
        ({}, SMALL, CUDA, "too small"),
        ({}, LARGE, Target("cuda", partitions=2), "cannot split"),
        ({}, LARGE, Target("cuda", exported=True), "exported"),
    ],
)
def test_xla_is_chosen_for_a_stated_reason(machine, job, target, reason, monkeypatch):
    pretend(monkeypatch, **machine)
    assert reason in support.why_xla(job, (), target)


def test_large_scalar_draws_take_the_kernel_and_array_parameters_do_not(monkeypatch):
    kernels.require_mosaic()
    pretend(monkeypatch, capability="10.0")
    key, x = jgpu.key(0), jax.ShapeDtypeStruct((2**26,), np.float32)
    assert support.why_xla(SMALL, (2**16,), CUDA) is None
    assert kernels.launches(lambda key: jgpu.normal(key, x.shape, std=2), key) == 1
    assert kernels.launches(lambda key, x: jgpu.normal(key, mean=x), key, x) == 0
    assert kernels.launches(lambda key: jgpu.normal(key, x.shape, implementation="xla"), key) == 0
    assert kernels.launches(lambda key: jgpu.bernoulli(key, 0.1, x.shape), key) == 0
    assert kernels.launches(lambda key: jgpu.normal(key, x.shape, "float8_e5m2"), key) == 0


def test_the_named_kernel_raises_on_a_cpu():
    key = jax.device_put(jgpu.key(0), jax.devices("cpu")[0])
    with pytest.raises(
        ValueError, match="'pallas' cannot run here: the kernel needs an NVIDIA GPU"
    ):
        jgpu.normal(key, 77, implementation="pallas")
