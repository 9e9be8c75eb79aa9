"""A `Layout` for samplers that reject: each position has a block of its own for every round.

An element that is still pending holds `-2 - method`, so the least of a group says whether any is
left, and which method it waits for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu._engine import counter
from jgpu._engine.counter import Address
from jgpu._engine.distribution import Rejection, Words
from jgpu._engine.job import Job, Target
from jgpu._engine.positions import Positions
from jgpu.core import _wide

# The pages below are the stream's own. A round has two pages for each of an element's two outcomes.
FIRST_PAGE = 4
_PAGES_A_ROUND = np.uint32(4)


@dataclass(frozen=True)
class RoundsLayout(Positions):
    """In round `r`, position `p` has the block of the counter `(p, stream, page + 4 * r)`."""

    rejection: Rejection = field(kw_only=True)

    def xla(
        self, job: Job[Any], state: jax.Array, target: Target, *operands: jax.Array
    ) -> jax.Array:
        batch = state.ndim - 1
        shape = (*state.shape[:-1], *self.shape)
        if 0 in shape:
            return jnp.zeros(shape, job.dtype)

        def inputs(page: jax.Array) -> tuple[Words, Sequence[jax.Array]]:
            # Tied to the round, what follows from these is not moved out of the loop and stored.
            page, held, given = lax.optimization_barrier((page, state, operands))
            indices = [lax.broadcasted_iota(np.uint64, shape, i) for i in range(batch, len(shape))]
            address = Address.read(
                lambda i: lax.broadcast_in_dim(held[..., i], shape, range(batch))
            )
            place = _wide.widen(address.start + counter.distance(indices, self.strides))
            return Words(address.encrypt(place, page, job.wide, target.multiply), 0), given

        return self.settle(job, inputs, operands, lambda x: jnp.broadcast_to(x, shape))

    def kernel(self, job: Job[Any], state: jax.Array, *operands: jax.Array) -> jax.Array:
        from jgpu._engine import rounds_kernel

        return rounds_kernel.run(job, state, operands)

    def kernel_pays(self, batch: int) -> bool:
        # Until this kernel has been run and timed on a GPU, it runs only where it is named.
        return False

    def settle(
        self,
        job: Job[Any],
        inputs: Callable[[jax.Array], tuple[Words, Sequence[jax.Array]]],
        operands: Sequence[jax.Array],
        spread: Callable[[jax.Array], jax.Array],
    ) -> jax.Array:
        """A group's outcomes, from each page's `inputs`. `spread` gives an array its form."""
        outcomes = spread((-2 - self.rejection.choose(job.dtype, *operands)).astype(job.dtype))
        for number, method in reversed(list(enumerate(self.rejection.methods))):

            def waits(carry: Any, pending: int = -2 - number) -> jax.Array:
                return carry[1].min() == pending

            def attempt(carry: Any, pending: int = -2 - number, method: Any = method) -> Any:
                page, outcomes = carry
                words, given = inputs(page)
                for outcome, accepted in method(words, *given):
                    taken = accepted & (outcomes == pending)
                    outcomes = jnp.where(taken, outcome.astype(job.dtype), outcomes)
                return page + _PAGES_A_ROUND, spread(outcomes)

            _, outcomes = lax.while_loop(waits, attempt, (jnp.uint32(job.page), outcomes))
        return outcomes
