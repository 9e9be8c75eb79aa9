"""The Mersenne Twister MT19937 (Matsumoto and Nishimura, 1998).

The state is a window: the last 624 words of the untempered sequence, oldest first. Unlike the usual
array and index, a window advances by any static count with static slices.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

WINDOW = 624
# Each word depends on the one so far back, so this many can be computed at once.
_LAG = 227
_MATRIX = 0x9908B0DF


def seeded(seed: jax.Array) -> jax.Array:
    """The window for a uint32 seed."""

    def steps(word: jax.Array, indices: jax.Array) -> tuple[jax.Array, jax.Array]:
        words = [word]
        for index in indices:
            words.append((words[-1] ^ (words[-1] >> 30)) * np.uint32(1812433253) + index)
        return words[-1], jnp.stack(words[:-1])

    # Each pass is a launch on a GPU. `unroll=` fails on explicit meshes in JAX 0.10.
    indices = jnp.arange(1, WINDOW + 1, dtype=np.uint32).reshape(-1, 16)
    return lax.scan(steps, seed, indices)[1].ravel()


def extend(window: jax.Array, count: int) -> jax.Array:
    """The window, then at least `count` more untempered words."""
    blocks = -(-count // WINDOW)
    _, fresh = lax.scan(lambda old, _: (_twist(old),) * 2, window, length=blocks)
    return jnp.concatenate([window, fresh.ravel()])


def outputs(sequence: jax.Array, count: int) -> jax.Array:
    """The first `count` outputs of an extended window."""
    word = sequence[WINDOW : WINDOW + count]
    word ^= word >> 11
    word ^= (word << 7) & np.uint32(0x9D2C5680)
    word ^= (word << 15) & np.uint32(0xEFC60000)
    return word ^ (word >> 18)


def window_after(sequence: jax.Array, count: int | jax.Array) -> jax.Array:
    """The state once `count` outputs of an extended window are used."""
    return lax.dynamic_slice_in_dim(sequence, count, WINDOW)


def window_within(block: np.ndarray, used: int) -> np.ndarray:
    """The state for the usual array, of which so many words are `used`. It runs on the host."""
    words = [0] * WINDOW + block.tolist()

    def joined(index: int) -> int:
        """`_mix` undone: the top bit of the word at `index`, and the other bits of the next."""
        mixed = words[index + WINDOW] ^ words[index + WINDOW - _LAG]
        odd = mixed >> 31
        return (mixed ^ odd * _MATRIX) << 1 | odd

    for index in reversed(range(used, WINDOW)):
        words[index] = joined(index) & 0x80000000 | joined(index - 1) & 0x7FFFFFFF
    return np.array(words[used : used + WINDOW], np.uint32)


def _twist(window: jax.Array) -> jax.Array:
    """The next 624 words."""
    mixed = _mix(window[:-1], window[1:])
    first = window[-_LAG:] ^ mixed[:_LAG]
    second = first ^ mixed[_LAG : 2 * _LAG]
    rest = jnp.concatenate([mixed[2 * _LAG :], _mix(window[-1:], first[:1])])
    return jnp.concatenate([first, second, second[: len(rest)] ^ rest])


def _mix(word: jax.Array, following: jax.Array) -> jax.Array:
    joined = (word & np.uint32(0x80000000)) | (following & np.uint32(0x7FFFFFFF))
    return (joined >> 1) ^ ((joined & 1) * np.uint32(_MATRIX))
