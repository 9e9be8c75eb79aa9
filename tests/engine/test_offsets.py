import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from tests import model

SEED = 5


def block_positions(start, block, whole):
    index = np.indices(block, np.uint64)
    strides = [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
    return sum((i + s) * stride for i, s, stride in zip(index, start, strides, strict=True))


@pytest.mark.parametrize("trial", range(8))
@pytest.mark.every_jax
def test_a_tile_equals_the_slice(trial, implementation):
    rng = np.random.default_rng(trial)
    rank = 1 + trial % 3
    block = [int(n) for n in rng.integers(1, 6, rank)]
    whole = [2**40, *(n + int(rng.choice([0, 1, 4, 2**10 + 1])) for n in block[1:])]
    # The block straddles a carry of the position or of the counter.
    start = [2 ** (32 + 2 * (trial % 2)) // math.prod(whole[1:]) - block[0] // 2]
    start += [int(rng.integers(w - b + 1)) for w, b in zip(whole[1:], block[1:], strict=True)]

    def draw(offset):
        return jgpu.normal(jgpu.key(SEED), block, offset=offset, implementation=implementation)

    actual = (jax.jit(draw) if trial < 4 else draw)(jgpu.tile(start, whole))
    model.assert_matches(actual, "normal", SEED, block_positions(start, block, whole))


@pytest.mark.parametrize("columns", [1024, 1023])
def test_a_tile_with_long_rows_and_a_traced_row_index(columns, implementation):
    whole = (2**24, 2**24)

    @jax.jit
    def draw(row):
        offset = jgpu.tile((row, 2**24 - 1024), whole)
        return jgpu.bits(jgpu.key(SEED), (4, columns), offset=offset, implementation=implementation)

    expected = block_positions((1022, 2**24 - 1024), (4, columns), whole)
    model.assert_matches(draw(1022), "bits", SEED, expected)


def test_a_complex_tile_equals_the_slice():
    key = jgpu.key(SEED)
    actual = jgpu.normal(key, (2, 3), "complex64", offset=jgpu.tile((1, 2), (4, 7)))
    np.testing.assert_allclose(actual, jgpu.normal(key, (4, 7), "complex64")[1:3, 2:5], atol=1e-5)


def test_traced_rows_of_a_huge_array_are_exact(x64):
    def head(row):
        return jgpu.bits(jgpu.key(SEED), 3, offset=jgpu.position((row, 1), (1024, 2**24)))

    expected = block_positions((0, 1), (1024, 3), (1024, 2**24))
    model.assert_matches(jax.jit(jax.vmap(head))(jnp.arange(1024)), "bits", SEED, expected)


def test_a_position_is_a_loop_carry_and_adds_from_either_side():
    def step(place, size):
        return size + place + np.int64(1), jgpu.bits(jgpu.key(SEED), 3, offset=place)

    start = jgpu.position(2**32 - 8, 2**40) + jgpu.position((1, 0), (2, 4))
    _, actual = jax.lax.scan(step, start, jnp.full(4, 2))
    model.assert_matches(actual, "bits", SEED, model.positions((4, 3), 2**32 - 4))


def test_a_stored_position_is_two_words_low_then_high():
    (leaf,) = jax.tree.leaves(jgpu.position((3, 7), (4, 2**32)))
    assert (leaf.dtype, leaf.tolist()) == (np.uint32, [7, 3])


def test_memory_follows_the_tile_and_not_the_array():
    def draw(key, i):
        return jgpu.normal(key, (2, 4), offset=jgpu.tile((i, i), (2**31, 2**31)))

    assert jax.jit(draw).lower(jgpu.key(0), 5).compile().memory_analysis().temp_size_in_bytes < 4096
