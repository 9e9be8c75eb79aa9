"""Settings and fixtures that every test shares."""

import os

import jax
import pytest

# Parallel test workers share one GPU, so each must hand back the memory that it frees.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def x64(request):
    """Run the test with 64-bit types off, then on."""
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture
def with_x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["eager", "jit"])
def maybe_jit(request):
    """A wrapper that leaves a function as it is, then `jax.jit`."""
    return jax.jit if request.param == "jit" else lambda function, **_: function


@pytest.fixture(params=["xla", "pallas"])
def implementation(request):
    """Each backend by name. Without a GPU, "pallas" runs the kernel in the interpreter."""
    if request.param == "pallas":
        request.getfixturevalue("kernel")
    return request.param


@pytest.fixture
def kernel(monkeypatch):
    """Let `implementation="pallas"` run on this machine, or skip."""
    from jgpu._engine import support
    from jgpu._engine.stream import StreamLayout
    from jgpu.compat._rows import Rows
    from tests import kernels

    kernels.require_kernel()
    if not kernels.ON_GPU:
        monkeypatch.setattr(support, "_obstacle", lambda *_: None)
        for layout in StreamLayout, Rows:
            monkeypatch.setattr(layout, "kernel", kernels.interpreted(layout.kernel))
