"""The GPU's forms of each stream against the CPU's form, which the recordings check."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from jgpu._engine import selfcheck
from jgpu._engine.job import Target
from jgpu.compat import torch
from tests import kernels
from tests.compat.mixed import replay, scripts
from tests.compat.streams import STREAMS

# Odd, and past a row or several, so that XLA fills a tail after the kernel. For torch that is on a
# GPU of 2048 threads, which make two tiles.
SIZES = {"torch-cuda": 2**14 + 1001, "xorwow": 37 * 2**13 + 1001, "philox": 2**19 + 1001}
FLOATS = ["float32", "float64"]
VARIANTS = [
    *((s, "bits", "uint32") for s in ("xorwow", "philox")),
    *(
        (stream, name, dtype)
        for stream in SIZES
        for name in ("uniform", "normal", "lognormal")
        for dtype in FLOATS + ["float16", "bfloat16"] * (stream == "torch-cuda")
    ),
]
# Each layout at each width of a turn and of a value. The rest differ only in their arithmetic.
INTERPRETED = [
    *((stream, "normal", "float32") for stream in SIZES),
    *((stream, "uniform", "float64") for stream in SIZES),
    ("xorwow", "lognormal", "float64"),
    ("xorwow", "bits", "uint32"),
    ("torch-cuda", "uniform", "bfloat16"),
]
MIXED = [
    scripts.randint(SIZES["torch-cuda"], 0, 2**30, "int32"),
    scripts.call("bernoulli", SIZES["torch-cuda"], p=0.3),
    *(
        pytest.param(call, marks=pytest.mark.slow)
        for call in (
            scripts.randint(SIZES["torch-cuda"], 0, 1000),
            scripts.call("exponential", SIZES["torch-cuda"]),
            scripts.randint(SIZES["torch-cuda"], 0, 2**40),
            scripts.call("exponential", SIZES["torch-cuda"], "float16"),
            scripts.call("exponential", SIZES["torch-cuda"], "float64"),
        )
    ),
]
pytestmark = pytest.mark.usefixtures("with_x64")


def job_and_states(stream, name, dtype, size=None, **settings):
    """The job of a public call, and random states at each place within a block."""
    module, make = STREAMS[stream]
    settings |= {"gpu": (1, 2048)} if module is torch else {}
    options = {} if name == "bits" else {"dtype": dtype}
    options |= {"mean": 0, "std": 1} if name == "lognormal" else {}
    draw = functools.partial(getattr(module, name), shape=size or SIZES[stream], **options)
    (job,) = kernels.jobs(draw, jax.eval_shape(lambda: make(0, **settings)))
    count = 4 if stream == "philox" else 2
    shape = count, job.layout.probe()[1].shape[1]
    addresses = np.random.default_rng(0).integers(2**32, size=shape, dtype=np.uint32)
    addresses[:, 2] = addresses[:, 2] // 4 * 4 + np.arange(count)
    return job, jax.jit(selfcheck.example_states, static_argnums=0)(job, addresses)


def mixed_job_and_states(call):
    # float16 stands for the exponentials of the later release.
    version = "2.16.0" if call[2] == "float16" else "2.13.0"
    generator = torch.generator(0, device="cuda", gpu=(1, 2048), version=version)
    (job,) = kernels.jobs(lambda g: replay.step(g, call), generator)
    return job, jax.jit(selfcheck.example_states, static_argnums=0)(job, job.layout.probe()[1])


def assert_equals_the_cpu_form(form, job, states):
    expected = jax.jit(functools.partial(job.layout.xla, job, target=Target("cpu")))(states)
    actual = jax.jit(functools.partial(form, job))(states)
    assert actual.dtype == expected.dtype == job.dtype
    if job.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    tolerance = {"float32": 1e-5, "float64": 1e-13, "float16": 1e-3, "bfloat16": 8e-3}
    bound = tolerance[job.dtype.name] * bool(job.distribution.paired or job.packed)
    np.testing.assert_allclose(np.float64(actual), np.float64(expected), bound, bound, strict=True)


def test_xorwow_in_parallel_runs_equals_one_run():
    job, states = job_and_states("xorwow", "normal", "float32")
    assert_equals_the_cpu_form(
        functools.partial(job.layout.xla, target=Target("cuda")), job, states
    )


@pytest.mark.parametrize(
    "variant",
    [v if v in INTERPRETED else pytest.param(v, marks=pytest.mark.gpu) for v in VARIANTS],
    ids="-".join,
)
@pytest.mark.every_jax
def test_the_kernel_and_its_tail_equal_xla(variant, kernel, monkeypatch):
    if not kernels.ON_GPU:
        # The interpreter's time goes by the number of programs.
        monkeypatch.setattr("jgpu.compat.curand._philox._TILE", 2**15)
        monkeypatch.setattr("jgpu.compat.curand._xorwow._TILE", 2**11)
    job, states = job_and_states(*variant)
    assert_equals_the_cpu_form(job.layout.kernel, job, states)


@pytest.mark.gpu
@pytest.mark.parametrize("stream", SIZES)
@pytest.mark.parametrize("tool", kernels.SANITIZER_TOOLS)
def test_compute_sanitizer_finds_nothing_in_each_layout(stream, tool, kernel):
    test = f"{__file__}::test_the_kernel_and_its_tail_equal_xla[{stream}-normal-float32]"
    assert "1 passed" in kernels.sanitized(tool, "-m", "pytest", "-q", test)


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
@pytest.mark.every_jax
def test_every_kernel_lowers_for_cuda(variant):
    kernels.require_mosaic()
    job, states = job_and_states(*variant)
    jobs = [job]
    if variant[1:] in [("normal", dtype) for dtype in FLOATS]:
        jobs.append(job.unfinished())  # For array parameters and derivatives.
    if variant == ("torch-cuda", "uniform", "float32"):
        jobs += [job.unfinished(), job_and_states(*variant, version="2.0")[0]]
        jobs.append(dataclasses.replace(job, layout=dataclasses.replace(job.layout, threads=768)))
    for each in jobs:
        own = states if each.finished else states[:, : job.address_words(states)]
        assert kernels.launches(functools.partial(each.layout.whole_rows, each), own) == 1


@pytest.mark.parametrize("call", MIXED, ids=str)
def test_the_kernels_of_torchs_other_calls_lower_for_cuda(call):
    kernels.require_mosaic()
    job, states = mixed_job_and_states(call)
    assert kernels.launches(functools.partial(job.layout.whole_rows, job), states) == 1


@pytest.mark.slow
@pytest.mark.parametrize("call", MIXED, ids=str)
def test_the_kernels_of_torchs_other_calls_equal_xla(call, kernel):
    job, states = mixed_job_and_states(call)
    assert_equals_the_cpu_form(job.layout.kernel, job, states)


def test_each_member_of_a_batch_starts_where_a_vector_can_be_stored():
    kernels.require_mosaic()
    job, states = job_and_states("torch-cuda", "normal", "float32", size=2**13 + 1)
    jaxpr = jax.make_jaxpr(functools.partial(job.layout.whole_rows, job))(states)
    assert f"f32[{2 * (2**13 + 4)}]" in str(jaxpr)


@pytest.mark.gpu
@pytest.mark.parametrize("stream", SIZES)
def test_large_draws_take_the_kernel_and_small_ones_do_not(stream, kernel):
    module, make = STREAMS[stream]
    for size, expected in ((2**24, True), (2**10, False)):
        lowered = jax.jit(module.normal, static_argnums=1).lower(make(0), size)
        assert ("mosaic_gpu" in lowered.as_text()) == expected


@pytest.mark.gpu
def test_bounded_uniforms_round_once_in_the_kernel_and_in_its_tail():
    generator, size = torch.generator(1, device="cuda", gpu="H100"), 2**22 + 28
    # With these bounds the product and the sum are exact in float64.
    values, _ = torch.uniform(generator, size, minval=-1.25, maxval=0.375)
    unit = np.asarray(torch.uniform(generator, size)[0], np.float64)
    expected = (unit * 1.625 - 1.25).astype(np.float32)
    np.testing.assert_array_equal(values, np.where(expected == 0.375, -1.25, expected))
