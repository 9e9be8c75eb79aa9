"""`fuse(f)` against `f`. On a GPU, set JGPU_PROGRAMS to the number of random programs to run."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from jax import lax

import jgpu
from tests import kernels, model
from tests.fuse import programs, swarms

SHARDS = 16 if kernels.ON_GPU else 2
PROGRAMS = int(os.environ.get("JGPU_PROGRAMS", 2 * SHARDS))
KEY = jgpu.key(5)


def for_each_program(shard, check):
    @seed(shard)
    @settings(
        max_examples=PROGRAMS // SHARDS,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=HealthCheck,
    )
    @given(st.randoms(use_true_random=True))
    def run(rng):
        with jax.numpy_dtype_promotion("standard"):
            check(rng)

    run()


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.every_jax
def test_a_random_program_gives_the_same_results(shard, kernel, always, with_x64):
    def check(rng):
        program = programs.Program(rng, scale=40 if kernels.ON_GPU else 1)
        plain, fused, arguments, kind = programs.transformed(program)
        expected = plain(*arguments)
        dtype = program.dtype if program.floating else np.float32
        programs.assert_same(fused(*arguments), expected, dtype, loose=kind == "grad")

    for_each_program(shard, check)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.every_jax
def test_a_random_loop_over_particles_gives_the_same_results(shard, kernel, always):
    def check(rng):
        function, arguments = swarms.loop(rng)
        assert "a thread for each" in jgpu.explain(function, *arguments)
        programs.assert_same(jgpu.fuse(function)(*arguments), jax.jit(function)(*arguments))

    for_each_program(shard, check)


def words(key, shape, **options):
    return jgpu.bits(key, shape, **options).astype(np.int32)


def ints(*shape):
    return np.random.default_rng(0).integers(-(2**31), 2**31, shape, np.int32)


def split_in_a_loop(key, x):
    def step(carry, rate):
        key, x, n = carry
        key, own = jax.random.split(key)
        x = x * rate + words(jax.random.fold_in(own, n), x.shape)
        return (key, x, n + 3), (x, n)

    return lax.scan(step, (key, x, 1), ints(3), reverse=True)


def position_in_a_loop(key, x):
    def step(_, carry):
        return carry[0] + x.size, carry[1] ^ words(key, x.shape, offset=carry[0]) + x

    return lax.fori_loop(0, 3, step, (jgpu.position(2**32 - 700, 2**40), jnp.zeros_like(x)))


def rate_from_the_inputs(key, x):
    def step(carry, xs):
        return (carry[0] + xs[1], carry[1] * carry[0] + words(xs[0], x.shape) - xs[2]), None

    return lax.scan(step, (2, x), (jax.random.split(key, 2), ints(2), ints(2, *x.shape)))[0]


def odd_small_carries(key, x):
    def step(carry, _):
        key, x, a = carry
        with jax.threefry_partitionable(False):
            key, own = jax.random.split(key)
        a = lax.broadcast_in_dim(a, (1, 2, 2), (2, 1))[0] + 1
        return (key, x + words(own, x.shape), a), None

    return lax.scan(step, (key, x, ints(2, 2)), length=3)[0]


# Each is one kernel, beside any that runs a loop's small carries.
CASES = {
    "operands": (
        lambda k, a, b, c: (
            x := words(k, (2, 3, 516)) * a + b,
            words(k, (2, 3, 516), stream=1) ^ c + x,
        ),
        [ints(2, 1, 1), ints(1, 3, 516), ints(2, 3, 516)],
    ),
    "a short period": (lambda k, a: words(k, (401, 3)) + a, [ints(1, 3)]),
    "a tile and keys": (
        lambda k: jax.vmap(lambda k: words(k, (2, 600), offset=jgpu.tile((1, 3), (4, 701))) + 1)(
            jax.random.split(k)
        ),
        [],
    ),
    "a ragged sum in chunks": (lambda k: words(k, 17 * 1024 + 4).sum(), []),
    "an odd sum that is also stored": (lambda k: (x := words(k, (2, 1025)) + 1, x.sum(1)), []),
    "a middle axis": (lambda k: (x := words(k, (2, 17, 516))).sum(1) + x.argmax(1), []),
    "short odd rows": (
        lambda k, a: (
            (x := words(k, (515, 33)) + a).sum(1)
            ^ x.argmin(1)
            ^ (x > 2**31 - 2**26).any(1).astype("i4")
        ),
        [ints(515, 1)],
    ),
    "keys split in a loop": (split_in_a_loop, [ints(600)]),
    "a position in a loop": (position_in_a_loop, [ints(513)]),
    "odd small carries": (odd_small_carries, [ints(512)]),
    "a rate from the inputs": (rate_from_the_inputs, [ints(2, 256)]),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.every_jax
def test_each_kind_of_region_gives_the_same_results(name, kernel, always):
    function, arrays = CASES[name]
    notes = jgpu.explain(function, KEY, *arrays).splitlines()[1:]
    assert ["one kernel" in note for note in notes] == [True]
    programs.assert_same(jgpu.fuse(function)(KEY, *arrays), jax.jit(function)(KEY, *arrays))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.every_jax
def test_each_kind_of_region_lowers_for_cuda(name, always):
    function, arrays = CASES[name]
    assert kernels.launches(jgpu.fuse(function), KEY, *arrays) == 1 + ("in a loop" in name)


def test_the_first_of_equals_wins_and_the_first_nan(kernel, always):
    @jgpu.fuse
    def places(x):
        coarse = jnp.floor(3 * jgpu.uniform(KEY, x.shape)) + x
        return coarse.argmax(1), coarse.argmin(1), coarse.max(1)

    # XLA is no reference here: on a GPU, which of several NaNs it finds depends on its order.
    x = np.float32([[0] * 1100, [0] * 700 + [np.nan] * 400, [-np.inf] * 1100])
    coarse = np.floor(3 * model.uniform(5, model.positions(x.shape))) + x
    assert "one kernel" in jgpu.explain(places, x)
    np.testing.assert_array_equal(places(x), [coarse.argmax(1), coarse.argmin(1), coarse.max(1)])


def test_a_fused_mean_is_that_of_the_documented_values(kernel, always):
    @jgpu.fuse
    def payoff(key):
        return jnp.maximum(jnp.exp(0.2 * jgpu.normal(key, 3001)) - 1, 0).mean()

    expected = np.maximum(np.exp(0.2 * model.normal(5, model.positions(3001))) - 1, 0).mean()
    np.testing.assert_allclose(payoff(KEY), expected, rtol=1e-5)


@pytest.mark.gpu
def test_a_region_of_more_than_2_to_the_32_elements(kernel):
    size = 2**32 + 4100

    def total(key):
        return (x := words(key, size)).sum(), x.max()

    def stored(key):
        return jgpu.uniform(key, size).astype("bfloat16") * 2

    assert "one kernel" in jgpu.explain(total, KEY)
    assert jgpu.fuse(total)(KEY) == jax.jit(total)(KEY)
    with jax.enable_x64(False):
        x = jgpu.fuse(stored)(KEY)
    for start in 2**31 - 5000, 2**32 - 5000:
        with jax.enable_x64(True):
            part = np.asarray(x[start : start + 9000])
        expected = model.uniform(5, model.positions(9000, start)).astype("f4").astype(part.dtype)
        np.testing.assert_array_equal(part, expected + expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("tool", kernels.SANITIZER_TOOLS)
def test_compute_sanitizer_finds_nothing_in_each_kind_of_region(name, tool, kernel):
    test = f"{__file__}::test_each_kind_of_region_gives_the_same_results[{name}]"
    assert "1 passed" in kernels.sanitized(tool, "-m", "pytest", "-q", test)
