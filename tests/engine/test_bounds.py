"""Mosaic lets a kernel pass the end of an array. The two checks for that must each notice."""

import jax
import numpy as np
import pytest

from tests import kernels

SIZE, COUNT = 300, 128
LAST = SIZE - COUNT
OVERRUNS = {"read": (LAST + 1, 0), "write": (0, LAST + 1)}


def copy(source, target):
    """A kernel that moves `COUNT` elements between two arrays of `SIZE`, and what it moved."""
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    from jgpu._engine import mosaic

    threads = mosaic.in_turns((COUNT,), 1)

    def body(_, starts, x, out):
        values = plgpu.load(x.at[pl.ds(starts[0], COUNT)], layout=threads, optimized=False)
        mosaic.store(out, starts[1], values, threads)

    @jax.jit
    def run(*operands):
        with jax.enable_x64(True):
            return mosaic.launch(body, operands, [1], [(SIZE, np.dtype("f4"))], hardware=False)[0]

    return np.asarray(run(np.int32([source, target]), np.arange(SIZE, dtype="f4")))[target:]


def copy_under_sanitizer(source, target):
    script = f"from tests.engine.test_bounds import copy; copy({source}, {target})"
    kernels.sanitized("memcheck", "-c", script)


def test_a_copy_may_reach_the_last_element(kernel):
    np.testing.assert_array_equal(copy(LAST, LAST), np.arange(LAST, SIZE))


@pytest.mark.skipif(kernels.ON_GPU, reason="the interpreter runs only without a GPU")
@pytest.mark.parametrize("access", OVERRUNS)
def test_the_interpreter_notices_one_element_too_far(access, kernel):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"Out-of-bounds"):
        copy(*OVERRUNS[access])


@pytest.mark.gpu
@pytest.mark.parametrize("access", OVERRUNS)
def test_compute_sanitizer_notices_one_element_too_far(access, kernel):
    copy_under_sanitizer(LAST, LAST)
    with pytest.raises(AssertionError, match=f"Invalid __global__ {access}"):
        copy_under_sanitizer(*OVERRUNS[access])
