"""Floats of 8 and 16 bits are the float32 draw, rounded once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from jgpu._dtypes import FLOAT8S

DTYPES = [np.dtype(np.float16), np.dtype(jnp.bfloat16), *FLOAT8S]


@pytest.mark.parametrize("portable", [False, True])
def test_a_normal_is_rounded_once(portable):
    @jax.jit
    def draws(key):
        return [jgpu.normal(key, 2**14, t, portable=portable) for t in [np.float32, *DTYPES]]

    single, *narrow = jax.device_get(draws(jgpu.key(1)))
    for actual in narrow:
        differ = actual.astype(float) != single.astype(actual.dtype).astype(float)
        # Two float32 programs may differ in a last bit, which now and then decides a rounding.
        assert differ.sum() <= (0 if portable else 8), actual.dtype


def test_a_uniform_takes_every_value_of_its_interval_and_no_other():
    @jax.jit
    def draws(key):
        return [[jgpu.uniform(key, 4096, t, *ends) for ends in ((), (-3, -1))] for t in FLOAT8S]

    for unit, bounded in jax.device_get(draws(jgpu.key(1))):
        every = np.arange(256, dtype=np.uint8).view(unit.dtype).astype(np.float32)
        assert float(unit.max()) == every[every < 1].max()
        assert set(bounded.astype(float)) == set(every[(every >= -3) & (every < -1)])


@pytest.mark.every_jax
def test_a_float8_result_comes_from_the_kernel_s_variates_when_it_is_named(kernel):
    key = jgpu.key(1)
    options = {"std": 2, "portable": True, "implementation": "pallas"}
    actual = jgpu.normal(key, 512, jnp.float8_e4m3fn, **options)
    expected = 2 * np.asarray(jgpu.normal(key, 512, portable=True))
    np.testing.assert_array_equal(actual, expected.astype(jnp.float8_e4m3fn))


def test_a_bound_may_be_the_largest_value_and_one_that_overflows_gives_nan():
    x = np.asarray(jgpu.uniform(jgpu.key(1), 4096, "float8_e3m4", -15.5, 15.5), float)
    assert (x.min(), x.max()) == (-15.5, 15)
    for bounds in (0, 264), (-264, 0), (300, 400):
        x = jgpu.uniform(jgpu.key(1), 4, "float8_e4m3fnuz", *jnp.float32(bounds))
        assert np.isnan(np.asarray(x, float)).all()
