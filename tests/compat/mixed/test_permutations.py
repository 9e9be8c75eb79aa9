"""The permutations that no recording is long enough, or unlucky enough, to show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgpu.compat import torch
from jgpu.compat.torch import _permutations
from tests.compat.test_torch import philox

pytestmark = pytest.mark.slow


def test_a_long_cpu_permutation_swaps_with_earlier_places(monkeypatch):
    monkeypatch.setattr(_permutations, "_LONG", 777)
    twister, expected = np.random.RandomState(9), []
    for i, (high, low) in enumerate(np.frombuffer(twister.bytes(8 * 777), "<u4").reshape(-1, 2)):
        other = (int(high) << 32 | int(low)) % (i + 1)
        expected.append(i)
        expected[i], expected[other] = expected[other], i
    order, g = torch.randperm(torch.generator(9), 777)
    assert order.tolist() == expected
    assert torch.randint(g, (), 0, 2**16)[0] == int.from_bytes(twister.bytes(2), "little")


def test_cuda_shuffles_each_run_of_equal_keys_from_its_own_subsequence():
    runs, expected = [(0, 3), (3, 2), (6, 1), (8, 7)], list(range(15))
    tied = np.zeros(15, bool)
    for first, length in runs:
        tied[first + 1 : first + length] = True
        words = np.stack(philox(([3, 4], 0, first, 0), 9), 1).ravel()
        for i, word in zip(range(length - 1, 0, -1), words, strict=False):
            a, b = first + i, first + int(word) % (i + 1)
            expected[a], expected[b] = expected[b], expected[a]
    g = torch.generator(9, device="cuda", offset=12)
    order = jax.jit(_permutations._shuffle_ties)(g, jnp.arange(15), tied)
    assert order.tolist() == expected != sorted(expected)
