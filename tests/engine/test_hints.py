"""What is known of an offset before the program runs selects a faster form, never other values."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from jgpu._engine import offsets
from tests import model

# Positions at which a word of the position, or of the counter, carries. The second is where that
# of a complex draw's counter does.
CARRIES = [2**32, 2**33, 2**34, 5 * 2**34]


def placed_draw(rng):
    """An offset as a caller would make it, a shape, and the true position of every element."""
    shape = tuple(rng.choices([1, 2, 3, 4, 8], k=rng.randint(1, 3)))
    margins = rng.choices([0, 1, 2, 4, 6, 1016], k=len(shape) - 1)
    whole = (2**40, *(size + margin for size, margin in zip(shape[1:], margins, strict=True)))
    row = rng.choice(CARRIES) // math.prod(whole[1:]) + rng.randint(-9, 1)
    index = [row, *(rng.randint(0, margin) for margin in margins)]
    strides = [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
    first = sum(i * stride for i, stride in zip(index, strides, strict=True))
    # Of a JAX integer, jgpu may assume as little as of a traced one.
    mixed = [jnp.uint32(i) if i < 2**32 and rng.random() < 0.3 else i for i in index]
    kind = rng.choice(["tile", "position", "integer"])
    if kind == "tile":
        steps = zip(np.indices(shape), strides, strict=True)
        return jgpu.tile(mixed, whole), shape, first + sum(i * stride for i, stride in steps)
    offset = first if kind == "integer" else jgpu.position(mixed, whole)
    for addend in rng.choices(range(-5, 6), k=rng.randint(0, 2)):
        first += addend
        offset += jnp.int32(addend) if kind == "position" and rng.random() < 0.3 else addend
    return offset, shape, model.positions(shape, first).astype(np.int64)


def test_whatever_a_layout_claims_of_its_positions_is_true():
    for seed in range(2000):
        check_claims(*placed_draw(random.Random(seed)))


def check_claims(offset, shape, positions):
    _, layout = offsets.place(offset, shape, "test")
    pairs = np.stack([2 * positions, 2 * positions + 1], axis=-1)
    for claims, p in (layout, positions), (layout.doubled(), pairs):
        steps = zip(np.indices(claims.shape), claims.strides, strict=True)
        np.testing.assert_array_equal(p.flat[0] + sum(i * stride for i, stride in steps), p)
        rows = p.reshape(-1, claims.row_length)
        assert (np.diff(rows) == 1).all()
        assert not claims.aligned or p.flat[0] % 4 == 0
        assert not claims.whole_blocks or (rows[:, [0, -1]] % 4 == [0, 3]).all()
        assert claims.may_carry or len(np.unique(p >> 34)) == 1
        for axes in range(len(claims.shape)):
            starts = p.reshape(*p.shape[:axes], -1)[..., 0]
            assert not claims.starts_on_blocks(axes) or not (starts % 4).any()


def test_what_can_be_known_is_claimed():
    def hints(offset, shape=(2, 8)):
        _, layout = offsets.place(offset, shape, "test")
        return layout.whole_blocks, layout.may_carry

    assert hints(2**34 - 16) == hints(jgpu.tile((1, 4), (9, 12))) == (True, False)
    assert hints(2**34 - 12) == hints(jgpu.position((jnp.int32(1), 3), (9, 12)) + 1) == (True, True)


@pytest.mark.parametrize("trial", range(10))
@pytest.mark.every_jax
def test_a_draw_with_hints_equals_the_same_draw_with_none(trial, implementation):
    rng = np.random.default_rng(trial)
    dtype = "complex64" if trial % 5 == 0 else "float32"
    carry = 2**33 if dtype == "complex64" else (2**34, 2**32, 2**34, 2**34)[trial % 4]
    shape, whole = (3, 512 + 2 * int(rng.integers(3))), (2**40, 1024 + 2 * int(rng.integers(3)))
    # The carry falls within a tile's last row, or within a flat draw.
    row, column = divmod(carry - 4 * int(rng.integers(1, 64)) - trial // 8, whole[1])
    column = min(column, whole[1] - shape[1])
    offset = (
        jgpu.tile((row - 2, column), whole) if trial % 2 else jgpu.position((row, column), whole)
    )
    key = jgpu.key(trial)
    hinted = jgpu.normal(key, shape, dtype, offset=offset, implementation=implementation)
    # Passing through `jit` leaves an offset nothing but its words.
    plain = jax.jit(lambda offset: jgpu.normal(key, shape, dtype, offset=offset))(offset)
    np.testing.assert_allclose(hinted, plain, rtol=0, atol=2e-5)
