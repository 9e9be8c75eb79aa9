"""The values of draws, against the NumPy model and cuRAND, on both backends."""

import hashlib
import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from tests import model

SEED = 0x0123456789ABCDEF
RECORDED = json.loads(
    (pathlib.Path(__file__).parents[1] / "recordings/curand_device.json").read_text()
)
PORTABLE_SHA256 = "6505a7c97f7c940815e7bc73114e9a37c2a724c0644236fda942010ac9710cae"


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: f"offset={case['offset']}")
def test_a_cuda_kernel_can_continue_the_stream(case, implementation):
    key = jgpu.key(case["seed"])
    place = {"offset": case["offset"], "stream": case["stream"], "implementation": implementation}
    assert jgpu.bits(key, 16, **place).tolist() == case["words"]
    if case["offset"] % 2 == 0:
        np.testing.assert_allclose(jgpu.normal(key, 16, **place), case["normals"], atol=1e-5)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (3,)])
def test_tiny_shapes_work(shape, implementation):
    actual = jgpu.normal(jgpu.key(SEED), shape, implementation=implementation)
    model.assert_matches(actual, "normal", SEED, model.positions(shape))


def test_traced_offsets_of_every_phase_carry_into_the_counter(implementation, x64):
    @jax.jit
    def draw(start, step, stream):
        place = {"offset": start + step, "stream": stream, "implementation": implementation}
        return jgpu.normal(jgpu.key(SEED), 8, **place)

    for start in 2**30, 2**32 - 6, 2**34 - 6:
        for step in range(4):
            actual = draw(jgpu.position(start, 2**63), step, -1)
            model.assert_matches(
                actual, "normal", SEED, model.positions(8, start + step), 2**32 - 1
            )


@pytest.mark.parametrize("offset", [np.int32(-3), np.uint32(2**32 - 3), np.int64(2**40 + 1)])
def test_traced_integers_wrap_modulo_2_to_the_64(offset, implementation, with_x64):
    actual = jgpu.normal(
        jgpu.key(SEED), 8, offset=jnp.asarray(offset), implementation=implementation
    )
    model.assert_matches(actual, "normal", SEED, model.positions(8, int(offset) % 2**64))


def test_one_key_gives_the_same_noise_in_every_dtype(with_x64):
    draw = {t: np.asarray(jgpu.normal(jgpu.key(1), 2**22, t)) for t in ("f4", "f8", "bfloat16")}
    np.testing.assert_array_equal(draw["bfloat16"], draw["f4"].astype(jnp.bfloat16))
    assert np.abs(draw["f8"] - draw["f4"]).max() < 1e-3
    half = draw["bfloat16"].astype(np.float64)
    assert min(half.max(), -half.min()) > 4.7
    assert abs(half.mean()) < 3 * 2**-11


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-5), ("complex128", 1e-13)])
def test_a_complex_normal_is_the_pair_at_twice_its_position(
    dtype, tolerance, implementation, with_x64
):
    offset = 2**63 - 15
    options = {"offset": offset, "implementation": implementation}
    actual = jgpu.normal(jgpu.key(SEED), (3, 5), dtype, mean=1 - 2j, std=0.5, **options)
    p = 2 * model.positions((3, 5), offset)
    real, imaginary = (model.normal(SEED, q, wide=dtype == "complex128") for q in (p, p + 1))
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, 1 - 2j + (real + 1j * imaginary) / 8**0.5, 0, tolerance)


def test_portable_normals_have_the_pinned_digest(maybe_jit):
    actual = maybe_jit(lambda: jgpu.normal(jgpu.key(2026), 2**22, portable=True))()
    assert hashlib.sha256(np.asarray(actual).tobytes()).hexdigest() == PORTABLE_SHA256


def test_the_pinned_digest_is_that_of_the_documented_arithmetic():
    expected = model.portable_normal(2026, model.positions(2**22))
    assert hashlib.sha256(expected.tobytes()).hexdigest() == PORTABLE_SHA256


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_portable_bits_survive_constant_folding_and_widening(dtype, implementation):
    options = {"offset": 5, "portable": True, "implementation": implementation}
    actual = jax.jit(lambda: jgpu.normal(jgpu.key(SEED), 999, dtype, **options).astype("f4"))()
    expected = model.portable_normal(SEED, model.positions(999, 5)).astype(dtype).astype("f4")
    assert np.asarray(actual).tobytes() == expected.tobytes()
