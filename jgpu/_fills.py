"""The public functions that draw a pytree like a given one."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jgpu import _checks, _prefixes
from jgpu._checks import Integer, describe
from jgpu._distributions.normal import LOGNORMAL, NORMAL
from jgpu._distributions.uniform import UNIFORM
from jgpu._engine import sharding
from jgpu._engine.distribution import Distribution
from jgpu._engine.draw import Implementation, Options, draw
from jgpu._engine.offsets import Offset

Tree = TypeVar("Tree")


def fill_uniform(
    key: jax.Array,
    like: Tree,
    *,
    minval: Any = 0.0,
    maxval: Any = 1.0,
    offset: Offset = 0,
    stream: Integer = 0,
    portable: bool = False,
    implementation: Implementation = None,
) -> Tree:
    """`uniform` for every leaf of `like`. See `fill_normal` for the rules.

    Examples:
        >>> jgpu.fill_uniform(jgpu.key(0), jnp.zeros((2, 3), jnp.float16), minval=-1).dtype
        dtype('float16')
    """
    options = Options(None, offset, stream, implementation, portable)
    return _fill(UNIFORM, key, like, (minval, maxval), options)


def fill_normal(
    key: jax.Array,
    like: Tree,
    *,
    mean: Any = 0.0,
    std: Any = 1.0,
    offset: Offset = 0,
    stream: Integer = 0,
    portable: bool = False,
    implementation: Implementation = None,
) -> Tree:
    """`normal` for every leaf of `like`, with its structure, shapes, dtypes and shardings.

    Leaf `n`, in the order of `jax.tree.leaves`, is drawn from `stream + n`, modulo 2**32.

    **So two fills whose `stream`s are closer than their number of leaves share noise:** leaf 1 at
    `stream=0` has the noise of leaf 0 at `stream=1`. Give each member of a population, or each
    step, a key of its own, such as `jax.random.fold_in(key, i)`, and not `stream=i`.
    `random_like` and `perturb` have no such trap, and take any sampler.

    Args:
        key: One JAX key of any kind, typed or raw.
        like: A float array, a `jax.ShapeDtypeStruct`, or a pytree of them. Its values are not read.
        mean: A scalar or an array for all leaves, or a tree of them that is a prefix of `like`.
        std: Likewise.
        offset: Where every leaf starts in its stream.
        stream: The first leaf's stream. See the warning above.
        portable: As in `normal`.
        implementation: As in `bits`.

    Examples:
        >>> weights = {"b": jnp.ones(3), "w": jnp.ones((2, 3))}
        >>> noisy = jgpu.fill_normal(jgpu.key(0), weights, mean=weights, std={"b": 0.0, "w": 0.1})
        >>> noisy["b"]
        Array([1., 1., 1.], dtype=float32)
    """
    options = Options(None, offset, stream, implementation, portable)
    return _fill(NORMAL, key, like, (mean, std), options)


def fill_lognormal(
    key: jax.Array,
    like: Tree,
    *,
    mean: Any = 0.0,
    std: Any = 1.0,
    offset: Offset = 0,
    stream: Integer = 0,
    portable: bool = False,
    implementation: Implementation = None,
) -> Tree:
    """`lognormal` for every leaf of `like`. See `fill_normal` for the rules.

    Examples:
        >>> like = [jax.ShapeDtypeStruct((4,), jnp.float32)] * 2
        >>> [bool((x > 0).all()) for x in jgpu.fill_lognormal(jgpu.key(0), like, std=[0.5, 2.0])]
        [True, True]
    """
    options = Options(None, offset, stream, implementation, portable)
    return _fill(LOGNORMAL, key, like, (mean, std), options)


def _fill(
    distribution: Distribution,
    key: jax.Array,
    like: Tree,
    values: tuple[Any, ...],
    options: Options,
) -> Tree:
    function = f"jgpu.fill_{distribution.name}"
    _checks.key(key, function)
    first = options.check(function)
    names = (parameter.name for parameter in distribution.parameters)
    spread = [
        _prefixes.spread(value, like, function, name, "like")
        for name, value in zip(names, values, strict=True)
    ]
    data = key if key.dtype == np.uint32 else jax.random.key_data(key)

    def fill(n: int, path: Any, leaf: Any) -> jax.Array:
        where = f"like{jax.tree_util.keystr(path)}"
        if getattr(leaf, "dtype", object) not in distribution.dtypes:
            raise TypeError(
                f"{function}: {where} is {describe(leaf)}. Every leaf must be a float array "
                "or a float ShapeDtypeStruct; replace the others by None to skip them."
            )
        key, stream = (
            data,
            (first + n) % 2**32 if isinstance(first, int) else first.astype("u4") + n,
        )
        if isinstance(key, jax.core.Tracer):
            # With inputs of their own, leaves of one shape compile to one shared kernel.
            key, stream = jax.lax.optimization_barrier((key, jnp.uint32(stream)))

        def sharded(out_sharding: sharding.OutSharding) -> jax.Array:
            own = options._replace(out_sharding=out_sharding, stream=stream)
            parameters = tuple(each[n] for each in spread)
            name = f"{function}, at {where}" if path else function
            return draw(distribution, key, leaf.shape, leaf.dtype, parameters, own, name)

        return sharding.draw_like(leaf, sharded)

    leaves, structure = jax.tree.flatten_with_path(like)
    return jax.tree.unflatten(structure, [fill(n, *entry) for n, entry in enumerate(leaves)])
