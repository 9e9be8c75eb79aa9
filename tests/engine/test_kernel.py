import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from tests import kernels, model

SEED = 3
# Around the least and the greatest span of a program, with and without staging, and twice that.
EDGES = [384, 512, 3968, 4096, 7936, 8192]
COUNTS = [edge + d for edge in EDGES for d in (-4, -1, 0, 1, 4)]
QUICK = [383, 385, 512, 516, 3967, 3969, 4092, 8196]


def slow_here(count):
    return count if count in QUICK else pytest.param(count, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("distribution", "dtype", "options"),
    [
        ("bits", "uint64", {}),
        ("uniform", "float16", {"minval": 1, "maxval": 2}),
        ("normal", "bfloat16", {"portable": True, "offset": 1}),
        ("normal", "float32", {}),
        ("lognormal", "float64", {"std": 2}),
    ],
)
def test_the_kernel_lowers_for_cuda(distribution, dtype, options):
    kernels.require_mosaic()
    function = getattr(jgpu, distribution)
    draw = functools.partial(function, shape=2**33, dtype=dtype, implementation="pallas", **options)
    with jax.enable_x64(dtype.endswith("64")):
        assert kernels.launches(draw, jgpu.key(0)) == 1


@pytest.mark.parametrize("count", [slow_here(count) for count in COUNTS])
def test_counts_around_each_boundary(count, kernel):
    actual = jgpu.normal(jgpu.key(SEED), count, implementation="pallas")
    model.assert_matches(actual, "normal", SEED, model.positions(count))


@pytest.mark.parametrize("offset", [2**34 - 516, 2**34 - 515, 2**34 - 512, 2**34, 2**36 + 1])
def test_constant_offsets_on_each_side_of_a_carry(offset, kernel):
    actual = jgpu.bits(jgpu.key(SEED), 516, offset=offset, implementation="pallas")
    model.assert_matches(actual, "bits", SEED, model.positions(516, offset))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_every_offset_modulo_four_across_several_programs(dtype, kernel, with_x64):
    def draw(offset):
        return jgpu.normal(jgpu.key(SEED), 9001, dtype, offset=offset, implementation="pallas")

    offsets = 2**34 - 5000 + np.arange(4)
    for offset, actual in zip(offsets, jax.vmap(draw)(offsets), strict=True):
        model.assert_matches(actual, "normal", SEED, model.positions(9001, offset))


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 5 * 2**34 - 2**23, 2**34 - 2**22, 2**34 - 2**22 + 1])
def test_a_large_draw_takes_the_kernel_under_fuse_and_is_accurate(offset, kernel):
    key = jgpu.key(SEED)
    compiled = jax.jit(jgpu.fuse(lambda key: jgpu.normal(key, 2**23, offset=offset)))
    compiled = compiled.lower(key).compile()
    assert "mosaic_gpu" in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**16
    model.assert_matches(compiled(key), "normal", SEED, model.positions(2**23, offset))


@pytest.mark.gpu
def test_an_eager_draw_has_the_kernel_s_last_bits_mapped_or_not(kernel):
    key = jgpu.key(SEED)
    named = {i: jgpu.normal(key, 2**23, implementation=i) for i in ("pallas", "xla")}
    assert (named["pallas"] != named["xla"]).any()
    assert (jgpu.normal(key, 2**23) == named["pallas"]).all()
    assert (jax.vmap(lambda key: jgpu.normal(key, 2**23))(key[None])[0] == named["pallas"]).all()


@pytest.mark.gpu
@pytest.mark.parametrize("extra", [4100, 4099])
def test_a_draw_of_more_than_2_to_the_32_elements(extra, implementation):
    size = 2**32 + extra
    x = jgpu.normal(jgpu.key(SEED), size, jnp.bfloat16, implementation=implementation)
    for start in 0, 2**31 - 5000, 2**32 - 5000, size - 9000:
        with jax.enable_x64(True):
            part = x[start : start + 9000]
        model.assert_matches(part, "normal", SEED, model.positions(9000, start))


@pytest.mark.gpu
def test_the_kernel_s_result_can_be_updated_sliced_and_stacked(kernel):
    def draw(stream):
        return jgpu.bits(jgpu.key(SEED), 8192, stream=stream, implementation="pallas")

    @jax.jit
    def program(buffer):
        inserted = jax.lax.dynamic_update_slice(buffer, draw(1), (1,))
        return draw(0).at[1024:2048].set(0), inserted, jax.lax.map(draw, jnp.arange(3))

    expected = np.stack([model.bits(SEED, model.positions(8192), stream) for stream in range(3)])
    updated, inserted, stacked = program(jnp.zeros(8200, np.uint32))
    np.testing.assert_array_equal(stacked, expected)
    np.testing.assert_array_equal(inserted, np.pad(expected[1], (1, 7)))
    expected[0, 1024:2048] = 0
    np.testing.assert_array_equal(updated, expected[0])


RAGGED = """
import jax, jgpu
tile = jgpu.tile((0, 1), (3, 2000))
for shape, offset in (1, 0), (516, 0), (3969, 3), (8188, 0), ((3, 1001), tile):
    x = jgpu.normal(jgpu.key(0), shape, offset=offset, implementation="pallas")
    assert abs(jax.device_get(x)).max() < 7
    x = jgpu.bernoulli(jgpu.key(0), 1.0, shape, offset=offset, implementation="pallas")
    assert jax.device_get(x).all()
"""
WITHOUT_BARRIERS = """
from jax.experimental.pallas import mosaic_gpu as plgpu
params = plgpu.CompilerParams
plgpu.CompilerParams = lambda **given: params(**given | {"unsafe_no_auto_barriers": True})
"""


@pytest.mark.gpu
@pytest.mark.parametrize("tool", kernels.SANITIZER_TOOLS)
def test_compute_sanitizer_finds_nothing_on_ragged_sizes(tool, kernel):
    kernels.sanitized(tool, "-c", RAGGED)


@pytest.mark.gpu
def test_compute_sanitizer_notices_a_missing_barrier(kernel):
    with pytest.raises(AssertionError, match="Race reported"):
        kernels.sanitized("racecheck", "-c", WITHOUT_BARRIERS + RAGGED)
