"""Every `Distribution`, beside its documented formula in NumPy. Listing one here tests it."""

import dataclasses
import inspect
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

import jgpu
from jgpu._distributions import bernoulli, bits, exponential, normal, uniform
from jgpu._engine.distribution import Distribution
from tests import model


@dataclasses.dataclass(frozen=True)
class Case:
    distribution: Distribution
    variate: Callable  # From `tests.model`.
    formula: Callable  # Of the variate and the parameters, in NumPy or JAX.
    relative: bool = False  # Whether the documented tolerance is relative.

    @property
    def name(self):
        return self.distribution.name

    @property
    def examples(self):
        return {parameter.name: parameter.example for parameter in self.distribution.parameters}

    def draw(self, key, shape, dtype=None, **options):
        """A call of the public function."""
        function = getattr(jgpu, self.name)
        if "dtype" in inspect.signature(function).parameters:
            options["dtype"] = dtype
        return function(key, shape=shape, **options)

    def check(self, actual, seed, p, stream=0, /, **parameters):
        """Hold a draw at the positions `p` to the formula, and then to one rounding."""
        actual = np.asarray(actual)
        dtype, wide = actual.dtype, actual.dtype.name in ("uint64", "float64", "complex128")
        variate = self.variate(seed, p, stream, wide)
        if dtype.kind == "c":
            real, imaginary = (self.variate(seed, 2 * p + i, stream, wide) for i in (0, 1))
            variate = (real + 1j * imaginary) / 2**0.5
        expected = self.formula(variate, **parameters)
        if not jnp.issubdtype(dtype, jnp.inexact):
            unused = 8 * expected.itemsize - jnp.iinfo(dtype).bits if dtype.kind != "b" else 0
            expected = expected >> unused if unused else expected
            np.testing.assert_array_equal(actual, expected.astype(dtype), strict=True)
            return
        assert actual.shape == expected.shape
        info = jnp.finfo(dtype)
        error = (1e-13 if wide else 1e-5) * (abs(expected) if self.relative else 1)
        # Half a step, or a whole one where the value is then kept inside its range.
        step = np.maximum(float(info.eps) * abs(expected), float(info.smallest_subnormal))
        held = abs(expected) < float(info.max)
        assert held.mean() > 0.9
        np.testing.assert_array_less(
            abs(actual.astype(expected.dtype) - expected)[held], (error + step)[held]
        )


def _exp(x):
    return x.__array_namespace__().exp(x)


CASES = [
    Case(bits.BITS, model.bits, lambda word: word),
    Case(
        uniform.UNIFORM,
        model.uniform,
        lambda unit, minval=0, maxval=1: minval + unit * (maxval - minval),
    ),
    Case(normal.NORMAL, model.normal, lambda z, mean=0, std=1: mean + std * z),
    Case(
        normal.LOGNORMAL, model.normal, lambda z, mean=0, std=1: _exp(mean + std * z), relative=True
    ),
    Case(exponential.EXPONENTIAL, model.exponential, lambda x: x, relative=True),
    Case(bernoulli.BERNOULLI, model.bits, lambda word, p=0.5: word < np.rint(p * 2.0**32)),
]
