"""Chooses how to walk large arrays, by what the program is compiled for.

On one device a reduction may flatten and slice its operands, which makes it faster. On several,
that would move data between them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jgpu import _devices

T = TypeVar("T")

ROW = 2**14
"""The longest row that XLA reduces on a GPU without splitting it."""


def is_large(x: jax.Array, least: int) -> bool:
    return not jax.export.is_symbolic_dim(x.size) and x.size >= least


def split(x: jax.Array, height: int) -> tuple[jax.Array, jax.Array]:
    """The elements of `x` as a matrix of `height` rows, and those left over."""
    flat, end = x.ravel(), height * ROW
    return flat[:end].reshape(height, ROW), flat[end:]


def if_on_one_device(then: Callable[..., T], otherwise: Callable[..., T], *arrays: jax.Array) -> T:
    """`then(*arrays)` on one device or inside a full `shard_map`, else `otherwise(*arrays)`."""
    if any(jax.typeof(x).sharding.mesh.explicit_axes for x in arrays):
        return otherwise(*arrays)  # Here even tracing a slice could raise.
    return lax.cond(_fact_p.bind(fact="one device"), then, otherwise, *arrays)


def if_on_cpu(then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """Like `lax.platform_dependent`, which fails under `shard_map`."""
    return lax.cond(_fact_p.bind(fact="cpu"), then, otherwise)


def _lower(on_cpu: bool, context: mlir.LoweringRuleContext, *, fact: str) -> list[Any]:
    holds = on_cpu if fact == "cpu" else _devices.partitions(context) == 1
    return [mlir.ir_constant(np.bool_(holds))]


# The target is known only when a program is lowered. This primitive lowers to a constant, and the
# compiler drops the branch that it rules out. Either branch gives the same answer.
_fact_p = Primitive("jgpu_target_fact")
_fact_p.def_abstract_eval(lambda fact: jax.core.ShapedArray((), np.bool_))
_fact_p.def_impl(lambda fact: jnp.array(False))
mlir.register_lowering(_fact_p, functools.partial(_lower, False))
mlir.register_lowering(_fact_p, functools.partial(_lower, True), platform="cpu")
