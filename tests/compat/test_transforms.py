"""Generators under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from jgpu.compat import curand, torch
from tests.compat.streams import STREAMS, assert_same_state, every_stream


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6)


def loop(module, generator, steps):
    """Draws of an odd size, so that each starts in a different place."""
    draws = []
    for _ in range(steps):
        values, generator = module.normal(generator, 3)
        draws.append(values)
    return np.stack(draws), generator


@every_stream
@pytest.mark.every_jax
def test_scan_over_sharded_batches_of_traced_seeds_equals_a_loop(module, make):
    def sample(seed):
        last, values = jax.lax.scan(lambda g, _: module.normal(g, 3)[::-1], make(seed), length=5)
        return values, last

    devices = jax.devices()[:2]
    mesh = jax.sharding.Mesh(devices, "samples")
    spec = P("samples")
    seeds = np.array([3, -1, 0, 2**31 - 1], np.int32)
    batched = jax.shard_map(jax.vmap(sample), mesh=mesh, in_specs=spec, out_specs=spec)
    values, generators = jax.device_get(jax.jit(batched)(seeds))
    for i, seed in enumerate(seeds):
        expected, generator = loop(module, make(int(seed)), 5)
        assert_close(values[i], expected)
        assert_same_state(jax.tree.map(lambda leaf, i=i: leaf[i], generators), generator)


@every_stream
def test_vmap_over_generators_in_different_places_equals_a_loop(module, make):
    generators = [loop(module, make(steps), steps)[1] for steps in (1, 2, 3)]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *generators)
    values, _ = jax.vmap(lambda g: module.normal(g, 3))(batch)
    assert_close(values, np.concatenate([loop(module, g, 1)[0] for g in generators]))


@every_stream
def test_x64_changes_nothing(module, make):
    expected, following = module.normal(make(2**63 + 5), 3)
    with jax.enable_x64(True):
        values, generator = module.normal(make(jnp.uint64(2**63 + 5)), 3)
    assert values.dtype == np.float32
    assert_close(values, expected)
    assert_same_state(generator, following)


@every_stream
def test_an_empty_draw_leaves_the_generator_alone(module, make):
    generator = make(1)
    values, following = module.normal(generator, (4, 0))
    assert (values.shape, values.dtype) == ((4, 0), np.float32)
    assert_same_state(following, generator)


@pytest.mark.parametrize("stream", ["torch-cpu", "philox"])
def test_array_parameters_scale_the_flat_draw_in_row_major_order(stream):
    module, make = STREAMS[stream]
    standard, expected = module.normal(make(1), 1001)
    mean, std = np.linspace(-1, 1, 13), np.linspace(0, 1, 77).reshape(77, 1)
    values, generator = module.normal(make(1), [77, 13], mean=mean, std=jnp.float32(std))
    assert_close(values, mean + std * np.asarray(standard).reshape(77, 13))
    assert_same_state(generator, expected)


@pytest.mark.parametrize("stream", ["torch-cpu", "xorwow"])
def test_mean_and_std_have_gradients(stream):
    module, make = STREAMS[stream]
    generator = make(1)
    standard, _ = module.normal(generator, 3)

    def total(mean, std):
        return module.normal(generator, 3, mean=mean, std=std)[0].sum()

    assert_close(jax.jit(jax.grad(total, (0, 1)))(0.5, 2.0), (3, np.sum(standard)))


def test_half_precision_bounds_have_gradients():
    generator = torch.generator(0, device="cuda")

    def first(low, high):
        return torch.uniform(generator, (), "float16", minval=low, maxval=high)[0]

    # torch.rand gives 0.3990 first.
    np.testing.assert_allclose(jax.jit(jax.grad(first, (0, 1)))(0.0, 2.0), (0.601, 0.399), 1e-3)


@pytest.mark.parametrize("algorithm", ["xorwow", "philox"])
def test_a_traced_offset_equals_a_python_one(algorithm, with_x64):
    generator, offset = curand.generator(9, algorithm=algorithm), 2**63 + 2**33 + 5
    moved = jax.jit(curand.set_offset)(generator, np.uint64(offset))
    assert_same_state(moved, curand.generator(9, algorithm=algorithm, offset=offset))


@every_stream
def test_the_program_does_not_grow_with_the_size(module, make):
    def lines(size):
        lowered = jax.jit(lambda g: module.normal(g, size)).trace(make(0))
        return lowered.lower(lowering_platforms=("cpu",)).as_text().count("\n")

    assert lines(2**28 + 1) <= lines(2**21 + 1) + 10
