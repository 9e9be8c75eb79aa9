"""What the layouts of the GPU libraries share."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu._checks import Shape
from jgpu._engine.distribution import Words
from jgpu._engine.job import Job, Target

# Below this, XLA's fused launches win.
_KERNEL_ELEMENTS = 2**22


@dataclasses.dataclass(frozen=True)
class Rows(abc.ABC):
    """A `Layout` of `size` values, of `width` words each. In a row, every subsequence has one turn.

    A kernel fills the whole rows. Mosaic has no masked store, so XLA fills what is left.
    """

    size: int
    width: int

    @property
    @abc.abstractmethod
    def row_length(self) -> int: ...

    @abc.abstractmethod
    def variates(
        self, job: Job[Any], address: jax.Array, first_row: int, target: Target
    ) -> jax.Array:
        """Those at one address from `first_row` on, in plain XLA."""

    @abc.abstractmethod
    def whole_rows(self, job: Job[Any], states: jax.Array) -> jax.Array:
        """The values for a batch of states, with nothing written after the last whole row."""

    @abc.abstractmethod
    def shrunk(self) -> tuple[Self, int]:
        """A small layout of this kind that has whole rows, and the length of its address."""

    @staticmethod
    def join(first: jax.Array, second: jax.Array) -> jax.Array:
        """A value's two words as one uint64. This is cuRAND's way, which keeps 53 bits."""
        return first.astype(np.uint64) ^ (second.astype(np.uint64) << 21)

    @property
    def shape(self) -> Shape:
        return (self.size,)

    @property
    def rows(self) -> int:
        """The number of whole rows."""
        return self.size // self.row_length

    def xla(self, job: Job[Any], state: jax.Array, target: Target, first_row: int = 0) -> jax.Array:
        if state.ndim > 1:
            # XLA would push a broadcast generator through Philox one operation a pass, and log an
            # error when it ran out of passes.
            state = lax.optimization_barrier(state)
            return jax.vmap(lambda one: self.xla(job, one, target, first_row))(state)
        words = job.address_words(state)
        variates = self.variates(job, state[:words], first_row, target)
        return job.finish(variates, job.unpack(state.__getitem__, words, ())).astype(job.dtype)

    def kernel(self, job: Job[Any], state: jax.Array) -> jax.Array:
        states = state.reshape(-1, state.shape[-1])
        values = self.whole_rows(job, states)
        if self.size % self.row_length:
            rest = self.xla(job, states, Target("cuda"), self.rows)
            values = lax.dynamic_update_slice(values, rest, (0, self.rows * self.row_length))
        return values.reshape(*state.shape[:-1], self.size)

    def kernel_pays(self, batch: int) -> bool:
        return self.rows > 0 and batch * self.size >= _KERNEL_ELEMENTS

    def probe(self) -> tuple[Self, np.ndarray]:
        layout, words = self.shrunk()
        addresses = np.random.default_rng(0).integers(2**32, size=(2, words), dtype=np.uint32)
        # One starts on a block and the other inside one, which some kernels treat apart.
        addresses[0] &= np.uint32(2**32 - 4)
        addresses[1] |= 1
        return layout, addresses


def turn(job: Job[Any], words: Sequence[jax.Array], hardware: bool = False) -> list[jax.Array]:
    """The variates that one turn makes of its consecutive uint32 words."""
    if job.layout.width == 2:
        words = [job.layout.join(*pair) for pair in zip(words[::2], words[1::2], strict=True)]
    return [job.variate(Words(words, lane, hardware)) for lane in range(len(words))]


def stack(values: Sequence[jax.Array], axis: int) -> jax.Array:
    """`jnp.stack` as a selection, which XLA's CPU backend vectorises, unlike a concatenation."""
    shape = (*values[0].shape[:axis], len(values), *values[0].shape[axis:])
    cases = (jnp.broadcast_to(jnp.expand_dims(value, axis), shape) for value in values)
    return lax.select_n(lax.broadcasted_iota(np.int32, shape, axis), *cases)
