"""What no recording shows: other GPUs, older releases, and every value of a split tensor."""

import jax
import numpy as np
import pytest

from jgpu.compat import torch
from jgpu.compat.torch import _cuda
from tests.compat import record
from tests.compat.test_recordings import RECORDINGS

# 512 threads, so that small draws take several rows.
TINY_GPU = (1, 512)


def philox(counter, seed):
    c0, c1, c2, c3 = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    k0, k1 = seed % 2**32, seed >> 32
    for _ in range(10):
        p, q = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (q >> 32) ^ c1 ^ k0, q % 2**32, (p >> 32) ^ c3 ^ k1, p % 2**32
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def model_rand(seed, positions, parts, most_threads):
    """A fresh generator's float32 `torch.rand` at some positions, and the offset after it."""

    def threads(size):
        return min(most_threads, 256 * -(-size // 256))

    def blocks(size):
        return -(-size // (4 * threads(size)))

    first = blocks(sum(parts)) if len(parts) > 1 else 0
    words = []
    for start, size in zip(np.cumsum([0, *parts]), parts, strict=False):
        inside = positions[(start <= positions) & (positions < start + size)] - start
        row, thread = np.divmod(inside, threads(size))
        words.append(np.choose(row % 4, philox((first + row // 4, 0, thread, 0), seed)))
        first += blocks(size)
    return (np.concatenate(words).astype(np.float32) * 2**-32 + 2**-33) % 1, 4 * first


def offset_of(generator):
    low, high = map(int, jax.tree.leaves(generator)[1])
    return low + (high << 32)


def test_the_model_gives_the_recorded_split_tensor():
    script, samples = RECORDINGS["torch-cuda-2.11-huge-halves"]
    positions = record.sample_positions(2**29 + 3)
    values, _ = model_rand(script["generator"]["seed"], positions, [2**28 + 1, 2**28 + 2], 270336)
    np.testing.assert_array_equal(values, samples[: len(positions)])


@pytest.mark.parametrize("parts", [[4096], [3000] * 4, [4096, 2048, 2049]], ids=str)
def test_a_split_tensor_is_its_parts(parts, monkeypatch):
    # At this scale, 4096 float32 values are the most that torch fills in one part.
    monkeypatch.setattr(_cuda, "_BYTE_LIMIT", 2**14 - 1)
    size = sum(parts)
    values, generator = torch.uniform(torch.generator(7, device="cuda", gpu=TINY_GPU), size)
    expected, offset = model_rand(7, np.arange(size), parts, 512)
    np.testing.assert_array_equal(values, expected)
    assert offset_of(generator) == offset


def test_a_split_tensor_takes_array_bounds(monkeypatch):
    monkeypatch.setattr(_cuda, "_BYTE_LIMIT", 2**14 - 1)
    generator = torch.generator(7, device="cuda", gpu=TINY_GPU)
    values, _ = torch.uniform(generator, (3000, 2), maxval=np.array([1, 4]))
    expected, _ = model_rand(7, np.arange(6000), [3000, 3000], 512)
    np.testing.assert_array_equal(values, expected.reshape(3000, 2) * [1, 4])


@pytest.mark.parametrize(("gpu", "size"), [(None, 40960), ("T4", 40961), ("RTX 4090", 196609)])
def test_the_gpu_sets_the_thread_count(gpu, size):
    values, _ = torch.uniform(torch.generator(7, device="cuda:1", gpu=gpu), size)
    expected, _ = model_rand(7, np.arange(size), [size], size - size % 256)
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(("version", "offset"), [("2.4.1+cu121", 4), ("2.5.0a0", 8), (None, 8)])
def test_float64_moved_the_offset_half_as_far_before_2_5(version, offset, with_x64):
    generator = torch.generator(7, device="cuda", gpu=TINY_GPU, version=version)
    assert offset_of(jax.jit(lambda g: torch.uniform(g, 2048, "float64")[1])(generator)) == offset


def test_a_cuda_uniform_could_round_to_maxval_before_2_1():
    generator = torch.generator(7, device="cuda", version="2.0.1")
    values, _ = torch.uniform(generator, 4000, "bfloat16")
    expected = model_rand(7, np.arange(4000), [4000], 4096)[0].astype(values.dtype)
    assert expected.max() == 1
    np.testing.assert_array_equal(values, expected)


def test_a_value_that_rounds_to_a_maxval_of_zero_becomes_minval():
    generator = torch.generator(7, device="cuda")
    values = np.asarray(torch.uniform(generator, 1001, "float16", minval=-(2**-22), maxval=0)[0])
    assert set(values * np.float32(2**24)) == {-4, -3, -2, -1}


def test_serial_half_precision_needs_no_version():
    values, _ = torch.normal(torch.generator(0), 3, "float16")
    np.testing.assert_array_equal(values, np.float16([1.5409961, -0.2934289, -2.1787894]))


def test_the_twister_gives_its_standard_ten_thousandth_word():
    # The C++ standard fixes this output of std::mt19937.
    values, _ = torch.uniform(torch.generator(5489), 10000)
    assert float(np.asarray(values)[-1]) * 2**24 == 4123659995 % 2**24
