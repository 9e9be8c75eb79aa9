"""XORWOW (Marsaglia, 2003) as cuRAND seeds it, and its skip-ahead.

A state is six words: five of a xorshift, which is linear over GF(2), and a Weyl counter. Skipping
`k` steps multiplies the five by the `k`-th power of the 160 x 160 matrix of one step.
"""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu.core._wide import Word

State: TypeAlias = tuple[Word, ...]

WEYL = np.uint32(362437)
_BITS = 160


def seeded(low: jax.Array, high: jax.Array) -> State:
    u = np.uint32
    a, b = (low ^ u(0xAAD26B49)) * u(1099087573), (high ^ u(0xF7DCEFDD)) * u(2591861531)
    return (
        *(a + u(123456789), a ^ u(362436069), b + u(521288629), b ^ u(88675123), a + u(5783321)),
        a + b + u(6615241),
    )


def step(state: Sequence[Word], count: int = 1) -> tuple[list[Word], State]:
    """The next `count` outputs and the state after them, elementwise."""
    v0, v1, v2, v3, v4, weyl = state
    outputs = []
    for _ in range(count):
        t = v0 ^ (v0 >> 2)
        v0, v1, v2, v3, v4 = v1, v2, v3, v4, v4 ^ (v4 << 4) ^ t ^ (t << 1)
        weyl = weyl + WEYL
        outputs.append(v4 + weyl)
    return outputs, (v0, v1, v2, v3, v4, weyl)


def skip(state: jax.Array, first: int, stride: int = 0, count: int = 1) -> jax.Array:
    """From states `[6, lanes]`, those `first + i * stride` steps on, as `[6, count, lanes]`."""
    steps = np.array([(first + i * stride) % 2**32 for i in range(count)], np.uint32)
    shifted = multiply(state[:5, None], progression(first, stride, count)[..., None])
    return jnp.concatenate([shifted, (state[5:] + (steps * WEYL)[:, None])[None]])


def multiply(words: jax.Array, matrix: jax.Array | np.ndarray) -> jax.Array:
    """Five words `[5, ...]` times a packed matrix `[160, 5, ...]`; the last axes broadcast."""
    places = lax.expand_dims(jnp.arange(32, dtype=np.uint32), range(1, words.ndim + 1))
    # XLA's CPU backend would write out the terms of a reduction longer than 32.
    terms = (
        -((words[None, i : i + 1] >> places) & 1) & matrix[32 * i : 32 * (i + 1)] for i in range(5)
    )
    return jnp.bitwise_xor.reduce(functools.reduce(jnp.bitwise_xor, terms), axis=0)


@functools.cache
def doublings(count: int) -> np.ndarray:
    """The packed matrices of `2**k` steps for `k < count`, as `[count, 160, 5]`."""
    return np.stack([_pack(_doubling(k)) for k in range(count)])


@functools.lru_cache(maxsize=64)
def progression(first: int, stride: int, count: int) -> np.ndarray:
    """The packed matrices of `first + i * stride` steps, as `[160, 5, count]`."""
    matrices, ratio = [_power(first)], _power(stride)
    while len(matrices) < count:
        matrices.append(_product(matrices[-1], ratio))
    return np.stack([_pack(matrix) for matrix in matrices], axis=-1)


def _power(steps: int) -> np.ndarray:
    factors = (_doubling(k) for k in range(steps.bit_length()) if steps >> k & 1)
    return functools.reduce(_product, factors, np.eye(_BITS, dtype=np.uint8))


@functools.cache
def _doubling(k: int) -> np.ndarray:
    """The bits of the matrix of `2**k` steps. Row `i` is what becomes of the state's bit `i`."""
    if k:
        return _product(_doubling(k - 1), _doubling(k - 1))
    basis = _pack(np.eye(_BITS, dtype=np.uint8))
    _, state = step((*basis.T, np.zeros(_BITS, np.uint32)))
    images = np.stack(state[:5], axis=1).astype("<u4")
    return np.unpackbits(images.view(np.uint8), axis=1, bitorder="little")


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Sums of at most 160 ones are exact in float32, where the product is fast.
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(np.uint8) & 1


def _pack(matrix: np.ndarray) -> np.ndarray:
    return np.packbits(matrix, axis=1, bitorder="little").view("<u4")
