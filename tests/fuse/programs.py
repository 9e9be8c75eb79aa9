"""Random programs, and the check that `fuse` leaves their results alone.

Their arithmetic is exact up to a last, well-conditioned step, so one misplaced element shows.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jgpu

EXTREMES = [0.0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-30, 1, -1]
INTEGER_STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b - 7,
    lambda a, b: a ^ (b >> 3),
    lambda a, b: jnp.where(a < b, a, ~b),
    lambda a, b: jnp.maximum(a, b) | 1,
]
FLOAT_STEPS = [
    lambda a, b: jnp.maximum(a, -b),
    lambda a, b: jnp.where(a > 0.5, b, 2 * a),
    lambda a, b: jnp.minimum(abs(a), b),
    lambda a, b: jnp.where((a < b) | jnp.isnan(b), jnp.floor(4 * a), b),
    lambda a, b: jax.nn.relu(a) * jnp.sign(b),
]
LAST_STEPS = [jnp.tanh, jax.nn.sigmoid, lambda x: 1 + x * x / 3, lambda x: jnp.exp(-abs(x))]
WRAPPERS = [lambda f: f, lambda f: f, jax.jit, jax.checkpoint]


class Program:
    """`function(*arguments)`, from the choices of `rng`. Some are `scale` times as large."""

    def __init__(self, rng, scale):
        self.rng = rng
        self.dtype = jnp.dtype(rng.choice(["f4", "i4", "u4", "bfloat16", "f4", "f2", "f8", "i8"]))
        self.floating = jnp.issubdtype(self.dtype, jnp.floating)
        long = rng.choice([512, 1024, 1536, 2048]) * rng.choice([1, 1, scale])
        long += rng.choice([0, 0, 4, 1, 130, 511])
        short = rng.choice([2, 3, 4, 5])
        self.shape = rng.choice(
            [(long,), (short, long), (long, short), (2, short, long), (long // 4 + 384, 32 + short)]
        )
        self.data = np.random.default_rng(rng.randrange(2**16))
        self.operands = [self._operand() for _ in range(rng.randrange(3))]
        self.draws = [self._draw() for _ in range(rng.randint(1, 2))]
        steps = FLOAT_STEPS if self.floating else INTEGER_STEPS
        self.steps = [rng.choice(WRAPPERS)(rng.choice(steps)) for _ in range(5)]
        self.last = rng.choice([None, *LAST_STEPS]) if self.floating else None
        self.function = rng.choice([self._stored, self._reduced, self._reduced, self._looped])()
        self.arguments = jgpu.key(rng.randrange(2**16)), np.int32(rng.randrange(8)), self.operands

    def _values(self, shape, extreme=False):
        if not self.floating:
            return self.data.integers(-(2**31), 2**31, shape).astype(self.dtype)
        values = self.data.integers(-64, 64, shape) / 16
        if extreme:
            values = np.where(
                self.data.random(shape) < 0.1, self.data.choice(EXTREMES, shape), values
            )
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(values).astype(self.dtype)

    def _operand(self):
        shape = tuple(self.rng.choice([size, size, size, 1]) for size in self.shape)
        return self._values(self.rng.choice([shape, shape, ()]), self.rng.randrange(3) == 0)

    def _draw(self):
        rng, shape, dtype = self.rng, self.shape, self.dtype
        words = "u8" if dtype.itemsize == 8 else "u4"
        samplers = [
            lambda *a, **o: jgpu.bits(*a, words, **o),
            lambda key, shape, **o: jgpu.bernoulli(key, 0.3, shape, **o),
        ]
        if self.floating:
            samplers[0] = lambda *a, **o: jgpu.uniform(*a, "f8" if words == "u8" else "f4", **o)
            samplers += [samplers[0], lambda *a, **o: jgpu.normal(*a, "f4", portable=True, **o)]
        sampler = rng.choice(samplers)
        place = rng.choice(["start", "start", "static", "traced", "tile", "keys"])
        static = rng.choice([4, 3, 2**34 - 600, 2**34 - 601])
        whole = tuple(size + rng.choice([0, 4, 9]) for size in shape)

        def draw(key, i, stream):
            if place == "keys" and len(shape) > 1:
                return jax.vmap(lambda k: sampler(k, shape[1:]))(jax.random.split(key, shape[0]))
            offsets = {"static": static, "traced": i, "tile": jgpu.tile([0] * len(shape), whole)}
            return sampler(key, shape, offset=offsets.get(place, 0), stream=stream)

        def rounded(*arguments):
            x = draw(*arguments)
            # On a grid that every dtype holds, no compiler can keep extra digits.
            return (jnp.round(x * 16) / 16 if x.dtype.kind == "f" else x).astype(dtype)

        return rounded

    def _combine(self, key, i, arrays, stream=0):
        draws = [draw(key, i, stream + n) for n, draw in enumerate(self.draws)]
        value, *others = draws + [jnp.broadcast_to(x, self.shape) for x in arrays]
        for step, other in zip(self.steps, others or [value], strict=False):
            value = step(value, other)
        return value, draws[0]

    def _finish(self, value):
        return self.last(value) if self.last else value

    def _stored(self):
        both = self.rng.randrange(2)

        def function(key, i, operands):
            value, noise = self._combine(key, i, operands)
            return (self._finish(value), noise) if both else self._finish(value)

        return function

    def _reduced(self):
        rng, rank = self.rng, len(self.shape)
        names = rng.sample(
            ["sum", "max", "argmax", "argmin", "min", "any", "mean"], rng.randint(1, 2)
        )
        axis = rng.choice([rank - 1, None, 0, rank // 2])
        also = rng.randrange(4) == 0

        def function(key, i, operands):
            value, _ = self._combine(key, i, operands)
            results = [value] * also
            for name in names:
                x = value > 0 if name == "any" else value
                if name.startswith("arg"):
                    x = jnp.where(x != x, 3, x)  # XLA's choice among several NaNs is not fixed.
                if name == "mean" or (name == "sum" and self.floating):
                    # With terms of one sign, the order of a sum cannot matter much.
                    x = jnp.minimum(abs(self._finish(x).astype("f4")), 100)
                results.append(getattr(jnp, name)(x, axis))
            return results

        return function

    def _looped(self):
        rng, count = self.rng, self.rng.randint(2, 4)
        keys = rng.choice(["given", "split", "fold", "stream", "chain"])
        reverse, stacks, fori = (rng.randrange(3) == 0 for _ in range(3))
        rates = self._values(rng.choice([(count,), (count, *self.shape)]))
        start = self._values(rng.choice([(), self.shape]))
        # Values that move along a short axis make particles of the long one.
        short, turn = self.shape.index(min(self.shape)), rng.randrange(2) * (min(self.shape) < 6)

        def function(key, i, operands):
            def step(carry, xs):
                (x, chained, n), (given, rate) = carry, xs
                if keys == "split":
                    chained, own = jax.random.split(chained)
                elif keys == "chain":
                    chained = own = jax.random.fold_in(chained, n)
                else:
                    own = {"given": given, "fold": jax.random.fold_in(key, n), "stream": key}[keys]
                value, noise = self._combine(own, i, [x, rate, *operands], 2 * n)
                value = jnp.roll(value, 1, short) if turn else value
                return (value, chained, n + 1), (x, noise, n) if stacks else None

            first = jnp.broadcast_to(start, self.shape), key, jnp.int32(0)
            xs = jax.random.split(key, count), jnp.asarray(rates)
            if fori:
                return lax.fori_loop(0, count, lambda n, c: step(c, [x[n] for x in xs])[0], first)
            return lax.scan(step, first, xs, reverse=reverse)

        return function


def transformed(program):
    """The plain function and the fused one, each under the same transform, and their arguments."""
    rng, function, (key, i, operands) = program.rng, program.function, program.arguments
    kind = rng.choice(["plain", "plain", "donate", "vmap", "grad"])
    transform, options = lambda f: f, {"donate_argnums": 2} if kind == "donate" else {}
    if kind == "vmap":
        key, transform = jax.random.split(key, 2), lambda f: jax.vmap(f, (0, None, None))
    elif kind == "grad" and program.floating and all(map(_is_tame, operands)):

        def transform(f):
            def total(key, i, operands):
                floats = [x for x in jax.tree.leaves(f(key, i, operands)) if _is_float(x)]
                return sum((x.astype("f4").sum() for x in floats), jnp.float32(0))

            return jax.value_and_grad(total, 2)

    fused = transform(jgpu.fuse(function)) if rng.randrange(2) else jgpu.fuse(transform(function))
    # Up to JAX 0.11.2, a minimum or maximum that XLA hands to YNNPACK loses its NaNs.
    jit = functools.partial(jax.jit, compiler_options={"xla_cpu_experimental_ynn_fusion_type": ""})
    return jit(transform(function)), jit(fused, **options), (key, i, operands), kind


def _is_tame(x):
    return (abs(np.float64(x)) < 100).all()


def _is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


def assert_same(actual, expected, dtype=np.float32, loose=False):
    """Equal, but for a few roundings to `dtype`. `loose` allows for sums that cancel."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if jnp.issubdtype(a.dtype, jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        if not _is_float(a):
            np.testing.assert_array_equal(a, b)
            continue
        rounding = max(2e-5, *(4 * float(jnp.finfo(t).eps) for t in (a.dtype, dtype)))
        a, b = np.float64(a), np.float64(b)
        scale = max(abs(b[np.isfinite(b)]).max(initial=0), math.sqrt(2**11)) if loose else 1e-2
        np.testing.assert_allclose(a, b, rtol=rounding, atol=rounding * scale)
