"""The compiled half of a draw: from checked arguments to an array, with its derivatives."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Sharding

from jgpu._backends import elements
from jgpu._backends.dispatch import launch
from jgpu._backends.draw import Draw
from jgpu._checks import FLOATS
from jgpu._random import bounds, offsets, sharding
from jgpu.core import _wide, key_words

# Philox key, offset and stream.
_Address = tuple[_wide.Wide, _wide.Wide, _wide.Word]


@dataclass(frozen=True)
class Plan:
    """Everything about a call that is not traced."""

    draw: Draw
    implementation: str | None
    sharding: Sharding | None = None


@functools.lru_cache(maxsize=4096)
def program(plan: Plan) -> Callable[..., jax.Array]:
    """The jitted draw for `plan`. Defaults are passed as None or left out, to save their copies."""

    def jgpu_draw(key: jax.Array, offset: Any, stream: Any, *parameters: Any) -> jax.Array:
        return _draw(plan, key, offset, stream, parameters)

    return jax.jit(jgpu_draw)


def _draw(plan: Plan, key: jax.Array, offset: Any, stream: Any, parameters: Any) -> jax.Array:
    draw = plan.draw
    if not parameters and draw.distribution == "uniform" and draw.dtype.itemsize == 2:
        parameters = jnp.float32(0), jnp.float32(1)  # Rounding could reach 1.
    if any(p.ndim for p in parameters):
        # XLA fuses its draw with the arrays, where the kernel would need a second pass.
        plan = replace(plan, implementation=plan.implementation or "xla")
    stream = jnp.uint32(0) if stream is None else stream.astype(np.uint32)
    address = key_words(key), offsets.offset_words(offset), stream

    def values(address: _Address, parameters: tuple[jax.Array, ...]) -> jax.Array:
        if draw.dtype.kind == "c":
            return _complex(plan, address, *parameters)
        if not parameters:
            return launch(elements.pack(*address, ()), draw, plan.implementation)
        work = elements.working_dtype(draw.dtype)
        own = [draw.distribution == "uniform" and p.dtype in FLOATS for p in parameters]
        dtypes = [p.dtype if keep else work for p, keep in zip(parameters, own, strict=True)]
        return _real(plan, address, *map(_operand, parameters, dtypes, [draw] * 2))

    wanted = plan.sharding or sharding.of_parameters(parameters, draw.shape)
    return sharding.run(values, wanted, address, parameters)


def _operand(parameter: jax.Array, dtype: np.dtype, draw: Draw) -> jax.Array:
    """A parameter in `dtype`, as a scalar or with the draw's rank."""
    missing = len(draw.shape) - parameter.ndim if parameter.ndim else 0
    return lax.expand_dims(parameter.astype(dtype), range(missing))


def _standard(plan: Plan, address: _Address) -> jax.Array:
    """The unit uniform or standard normal behind a draw, in its working dtype."""
    distribution = "uniform" if plan.draw.distribution == "uniform" else "normal"
    dtype = elements.working_dtype(plan.draw.dtype)
    draw = replace(plan.draw, distribution=distribution, dtype=dtype)
    return launch(elements.pack(*address, ()), draw, plan.implementation)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _real(plan: Plan, address: _Address, first: jax.Array, second: jax.Array) -> jax.Array:
    """A real draw with the parameters `(minval, maxval)` or `(mean, std)`."""
    draw = plan.draw
    uniform = draw.distribution == "uniform"
    coefficients = bounds.coefficients(first, second, draw.dtype) if uniform else [first, second]
    if first.ndim or second.ndim:
        value = elements.finish(draw.distribution, _standard(plan, address), coefficients)
        return value.astype(draw.dtype)
    return launch(elements.pack(*address, coefficients), draw, plan.implementation)


@_real.defjvp
def _real_jvp(plan: Plan, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    address, first, second = primals
    standard = _standard(plan, address)
    d_first, d_second = (t.astype(standard.dtype) for t in tangents[1:])
    if plan.draw.distribution == "uniform":
        tangent = d_first * (1 - standard) + d_second * standard
    else:
        tangent = d_first + d_second * standard
    if plan.draw.distribution == "lognormal":
        tangent *= elements.finish("lognormal", standard, [first, second])
    return _real(plan, *primals), tangent.astype(plan.draw.dtype)


def _complex(plan: Plan, address: _Address, *parameters: jax.Array) -> jax.Array:
    """Complex normals, each from the two real ones at twice its position."""
    draw, (key, offset, stream) = plan.draw, address
    pairs = replace(
        draw,
        dtype=np.finfo(draw.dtype).dtype,
        shape=(*draw.shape, 2),
        strides=(*(2 * stride for stride in draw.strides), 1),
        may_carry=True,
    )
    parts = _standard(replace(plan, draw=pairs), (key, _wide.add(offset, offset), stream))
    parts *= math.sqrt(0.5)
    if not parameters:
        return lax.complex(parts[..., 0], parts[..., 1])
    mean = _operand(parameters[0], draw.dtype, draw)
    std = _operand(parameters[1], pairs.dtype, draw)
    return mean + lax.complex(std * parts[..., 0], std * parts[..., 1])
