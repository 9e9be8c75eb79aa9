"""Reduces the rule to one bool: early if it fails early, and in little memory."""

from functools import partial

import jax
import numpy as np
from jax import lax

from jgpu._closeness.layout import ROW, if_on_cpu, if_on_one_device, is_large, split
from jgpu._closeness.rule import Rule


def verdict(rule: Rule, a: jax.Array, b: jax.Array) -> jax.Array:
    """`rule(a, b).close.all()`, for two arrays of one shape."""
    if not is_large(a, 2**22):
        return rule(a, b).close.all()
    if rule.arrays:
        return _in_place(rule, a, b)
    return if_on_one_device(partial(_head_first, rule), partial(_in_place, rule), a, b)


def _head_first(rule: Rule, a: jax.Array, b: jax.Array) -> jax.Array:
    head = rule(*(x.ravel()[: x.size // 256] for x in (a, b))).close.all()
    (a_rows, a_tail), (b_rows, b_tail) = (split(x, x.size // ROW) for x in (a, b))
    rows = _all(_only_if(head, rule(a_rows, b_rows).close), (1,))
    # The barrier keeps XLA from merging the two reductions.
    return lax.optimization_barrier(rows).all() & rule(a_tail, b_tail).close.all()


def _only_if(condition: jax.Array, close: jax.Array) -> jax.Array:
    """`condition & close`, in a form that does not compute `close` if `condition` is false.

    XLA compiles padding to a branch inside the fused kernel, so an index into it skips the loads.
    `lax.cond` would make the host wait for the condition, and store operands that could have fused.
    """
    padded = lax.pad(close[None], False, [(1, 0, 0)] + [(0, 0, 0)] * close.ndim)
    return lax.dynamic_index_in_dim(padded, condition.astype(np.uint32), keepdims=False)


def _in_place(rule: Rule, a: jax.Array, b: jax.Array) -> jax.Array:
    """A reduction over the arrays' own axes, which each device can do on its shard."""
    return _all(rule(a, b).close, tuple(range(a.ndim)))


def _all(close: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """`close.all(axes)`. On a CPU, XLA stores all of `close` unless there are several results."""

    def twice() -> jax.Array:
        flags, one = close.astype(np.int32), np.int32(1)
        once, again = lax.reduce(
            (flags, flags), (one, one), lambda p, q: (p[0] & q[0], lax.min(p[1], q[1])), axes
        )
        return once & again == 1

    return if_on_cpu(twice, lambda: close.all(axes))
