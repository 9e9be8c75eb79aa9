"""Counting more normals than any memory holds, one chunk of the stream at a time."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

import jgpu

# Bin `i` is [EDGES[i], EDGES[i + 1]). With a power of two, float32 finds the bin without rounding.
BINS_PER_SIGMA = 1024
REACH = 8
BINS = 2 * REACH * BINS_PER_SIGMA
EDGES = np.arange(BINS + 1) / BINS_PER_SIGMA - REACH

# Neighbouring values go to different copies of a bin, so that their atomic adds rarely collide.
_COPIES = 32


@dataclass(frozen=True)
class Census:
    """What was counted, and facts about the compiled program that counted it."""

    counts: np.ndarray
    zero_pairs: int
    largest: float
    kernel_launches: int
    temporary_bytes: int


def take(
    key: jax.Array, chunks: int, chunk_size: int, implementation: Literal["pallas", "xla"]
) -> Census:
    """Count the first `chunks * chunk_size` float32 normals of the key's stream."""

    def step(key: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        offset = jgpu.position((index, 0), (chunks, chunk_size))
        z = jgpu.normal(key, chunk_size, np.float32, offset=offset, implementation=implementation)
        zero_pairs = jnp.count_nonzero((z[0::2] == 0) & (z[1::2] == 0))
        return bin_counts(z), zero_pairs, jnp.abs(z).max()

    program = jax.jit(step).lower(key, np.int32(0)).compile()
    # A chunk's counts fit in int32. The totals do not, so the host keeps them.
    counts, zero_pairs, largest = np.zeros(BINS, np.int64), 0, 0.0
    for index in range(chunks):
        chunk_counts, chunk_zero_pairs, chunk_largest = jax.device_get(
            program(key, np.int32(index))
        )
        counts += chunk_counts
        zero_pairs += int(chunk_zero_pairs)
        largest = float(np.maximum(largest, chunk_largest))  # Unlike `max`, this keeps a NaN.

    text, memory = program.as_text(), program.memory_analysis()
    assert text is not None
    assert memory is not None
    launches = text.count('custom_call_target="mosaic_gpu')
    return Census(counts, zero_pairs, largest, launches, memory.temp_size_in_bytes)


def bin_counts(z: jax.Array) -> jax.Array:
    """How many of the vector's values lie in each bin. The end bins take whatever lies beyond."""
    bins = jnp.clip(jnp.floor(z * BINS_PER_SIGMA) + BINS // 2, 0, BINS - 1).astype(np.int32)
    return tally(bins, BINS)


def tally(bins: jax.Array, count: int) -> jax.Array:
    """How often each number below `count` occurs in an int32 vector."""
    copy = jnp.arange(bins.size, dtype=np.int32) & (_COPIES - 1)
    copies = jnp.zeros(count * _COPIES, np.int32).at[bins * _COPIES + copy].add(1)
    return copies.reshape(count, _COPIES).sum(1, dtype=np.int32)
