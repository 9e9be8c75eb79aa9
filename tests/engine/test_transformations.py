import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from jgpu._engine.dispatch import launch
from tests import kernels, model

SEED = 9


@pytest.mark.parametrize("size", [5, 513])
def test_nested_vmap_over_every_argument_equals_the_loop(size, implementation):
    rng = np.random.default_rng(size)
    seeds, streams = rng.integers(0, 2**31, (2, 3), np.int32)
    offsets, means = np.uint32([2**32 - 3, 6]), rng.normal(size=(3, 2)).astype(np.float32)

    def draw(seed, stream, offset, mean):
        options = {"offset": offset, "stream": stream, "implementation": implementation}
        return jgpu.normal(jgpu.key(seed), size, mean=mean, std=0.5, **options)

    inner = jax.vmap(draw, (0, 0, None, 0))
    actual = jax.vmap(inner, (None, None, 0, 1), out_axes=1)(seeds, streams, offsets, means)
    for i, j in np.ndindex(3, 2):
        z = model.normal(int(seeds[i]), model.positions(size, offsets[j]), int(streams[i]))
        np.testing.assert_allclose(actual[i, j], means[i, j] + 0.5 * z, atol=1e-5)


def test_vmap_over_tiles_equals_the_whole(implementation):
    def draw(i):
        offset = jgpu.tile((0, 3 * i), (2, 12))
        return jgpu.bits(jgpu.key(SEED), (2, 3), offset=offset, implementation=implementation)

    actual = jax.vmap(draw, out_axes=1)(jnp.arange(4)).reshape(2, 12)
    model.assert_matches(actual, "bits", SEED, model.positions((2, 12)))


def test_a_launch_can_be_mapped_over_any_axis_of_its_states():
    (job,) = kernels.jobs(lambda key: jgpu.bits(key, 3), jgpu.key(0))
    states = np.uint32([[seed, 0, 0, 0, 0] for seed in range(5)])
    actual = jax.vmap(lambda state: launch(state, job), in_axes=1)(states.T)
    np.testing.assert_array_equal(actual, [model.bits(s, model.positions(3)) for s in range(5)])


def test_vmap_over_rbg_keys_equals_the_loop():
    keys = jax.random.split(jax.random.key(0, impl="rbg"), 3)
    actual = jax.vmap(lambda key: jgpu.bits(key, 5))(keys)
    np.testing.assert_array_equal(actual, [jgpu.bits(key, 5) for key in keys])
    assert len(np.unique(actual)) == 15


def test_nested_vmap_is_one_kernel_launch():
    kernels.require_mosaic()

    def draw(key, std):
        return jgpu.normal(key, 1001, std=std, implementation="pallas")

    nested = jax.vmap(jax.vmap(draw, (0, None)), (None, 0))
    assert kernels.launches(nested, jax.random.split(jgpu.key(0), 3), jnp.ones(2)) == 1


def test_loops_remat_and_disable_jit_give_the_same_values(implementation):
    def row(i):
        return jgpu.normal(jgpu.key(SEED), 5, offset=5 * i, implementation=implementation)

    def body(carry):
        return carry[0] + 1, carry[1].at[carry[0]].set(row(carry[0]))

    results = [
        jax.lax.map(jax.checkpoint(row), jnp.arange(3)),
        jax.lax.while_loop(lambda carry: carry[0] < 3, body, (0, jnp.zeros((3, 5))))[1],
    ]
    with jax.disable_jit():
        results.append(jax.vmap(row)(jnp.arange(3)))
    for actual in results:
        model.assert_matches(actual, "normal", SEED, model.positions((3, 5)))


def test_a_derivative_draws_its_variates_again_on_the_same_backend(implementation):
    def total(std):
        return jgpu.normal(jgpu.key(SEED), 6, std=std, implementation=implementation).sum()

    expected = model.normal(SEED, model.positions(6)).sum()
    np.testing.assert_allclose(jax.jit(jax.grad(total))(2.0), expected, atol=1e-4)


def test_a_complex_normal_is_differentiable_in_real_parameters():
    def draw(mean, std):
        return jgpu.normal(jgpu.key(SEED), 3, "complex64", mean=mean, std=std)

    z = model.normal(SEED, model.positions((3, 2))) @ [1, 1j] / 2**0.5
    np.testing.assert_allclose(jax.jacfwd(draw, (0, 1))(1.0, 2.0), [np.ones(3), z], atol=1e-5)


def test_clamped_half_precision_uniforms_keep_their_gradient():
    def total(high):
        return jgpu.uniform(jgpu.key(SEED), 500, "bfloat16", 10, high).astype("f4").sum()

    expected = model.uniform(SEED, model.positions(500)).sum()
    np.testing.assert_allclose(jax.grad(total)(11.0), expected, rtol=1e-5)


@pytest.mark.parametrize("dimensions", ["3, 5", "a, b", "a, 4 * b"])
def test_an_exported_draw_runs_at_any_shape(dimensions, x64):
    def draw(key, x):
        return jgpu.normal(key, mean=x, offset=2**32 - 4), jgpu.bits(key, x.shape, offset=x.size)

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(dimensions), np.float32)
    key = jax.random.key_data(jgpu.key(SEED))
    exported = jax.export.export(jax.jit(draw), platforms=("cpu", "cuda"))(key, spec)
    x = np.zeros((3, 8 if "4" in dimensions else 5), np.float32)
    normals, words = exported.call(key, x)
    model.assert_matches(normals, "normal", SEED, model.positions(x.shape, 2**32 - 4))
    model.assert_matches(words, "bits", SEED, model.positions(x.shape, x.size))


def test_new_values_do_not_recompile(caplog):
    counts = []
    with jax.log_compiles():
        for n in 1, 2, 3:
            jgpu.normal(jgpu.key(n), (3, 1, 11), mean=n, std=n / 2, offset=4 * n, stream=n)
            counts.append(caplog.text.count("Compiling jit(jgpu_draw)"))
    assert counts == [1, 1, 1]


@pytest.mark.every_jax
def test_a_second_process_finds_the_draw_in_the_persistent_cache(tmp_path):
    program = f"""
import jax, jgpu
key = jgpu.key(0)
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jgpu.normal(key, 2**23)
"""
    command = [sys.executable, "-c", program]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    assert "cache_misses" in first
    assert "cache_hits" in second
    assert "cache_misses" not in second
