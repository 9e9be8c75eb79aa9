"""What the engine knows of a sampler that rejects.

An element that is still pending holds `-2 - method`, so the least of a group says whether any is
left, and which method it waits for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# The pages below are the stream's own. A round has two pages for each of an element's two outcomes.
FIRST_PAGE = 4
PAGES_A_ROUND = np.uint32(4)


class Method(NamedTuple):
    """One way to sample, which a `Rejection` repeats."""

    # `(words, *operands)` to a list of `(outcome, accepted)`, for the tries that one block gives.
    tries: Callable[..., Sequence[tuple[jax.Array, jax.Array]]]
    # About what share of them it rejects. That shapes the kernel, and 0 must be exact.
    misses: float


@dataclass(frozen=True, eq=False)
class Rejection:
    """A sampler that tries again, with a new block, until it accepts an *outcome* of 0 or more.

    Its functions are elementwise, run in XLA and in a kernel, and are traced with x64 on.

    Attributes:
        choose: `(dtype, *operands)` to the number of an element's method, or to -1 if the operands
            are bad. The outcome is then -1. A method must soon accept wherever it is chosen.
        examples: Operands at which the kernel is checked, such that every method has some.
        unfinished: From the operands to whether `finish` would change the outcome.
        finish: `(outcome, words, *operands)` to the value. The words are those of the element's
            place in the stream.
    """

    methods: tuple[Method, ...]
    choose: Callable[..., jax.Array]
    examples: tuple[tuple[float, ...], ...]
    unfinished: Callable[..., jax.Array] | None = None
    finish: Callable[..., jax.Array] | None = None

    def start(self, dtype: np.dtype, operands: Sequence[jax.Array]) -> jax.Array:
        """Each element as pending for its method, or -1."""
        return (-2 - self.choose(dtype, *operands)).astype(dtype)

    def in_order(self) -> list[tuple[int, Method]]:
        """What an element holds that waits for each method, from the least, and that method."""
        return [(-2 - number, method) for number, method in enumerate(self.methods)][::-1]


def accept(outcomes: jax.Array, pending: int, tries: Sequence[tuple[Any, Any]]) -> jax.Array:
    """Each `pending` outcome replaced by its first try that is accepted."""
    for outcome, accepted in tries:
        taken = accepted & (outcomes == pending)
        outcomes = jnp.where(taken, outcome.astype(outcomes.dtype), outcomes)
    return outcomes
