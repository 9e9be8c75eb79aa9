"""Each distribution, in each dtype, against SciPy's."""

import functools
import itertools
import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jgpu
from tests import kernels
from tests.statistics import checks

SIZE = 2**20
FLOATS = ["float16", "bfloat16", "float32", "float64"]
# The lognormal is narrow, since a wide one's sample moments are far from normal.
LAWS = {
    "uniform": (jgpu.uniform, stats.uniform()),
    "bounded": (functools.partial(jgpu.uniform, minval=-3, maxval=5), stats.uniform(-3, 8)),
    "normal": (jgpu.normal, stats.norm()),
    "scaled": (functools.partial(jgpu.normal, mean=2, std=0.5), stats.norm(2, 0.5)),
    "exponential": (jgpu.exponential, stats.expon()),
    "lognormal": (
        functools.partial(jgpu.lognormal, mean=0.5, std=0.25),
        stats.lognorm(0.25, scale=math.exp(0.5)),
    ),
}


@pytest.fixture(params=["xla", pytest.param("pallas", marks=pytest.mark.gpu)])
def draw(request):
    """Draw with a seed of the test's own. The kernel's interpreter is too slow for these sizes."""
    if request.param == "pallas":
        kernels.require_kernel()
    key = jgpu.key(zlib.crc32(request.node.name.encode()))

    def run(function, dtype, size=SIZE, **options):
        with jax.enable_x64(dtype in ("uint64", "float64", "complex128")):
            result = function(key, size, dtype, implementation=request.param, **options)
        assert result.dtype == jnp.dtype(dtype)
        return np.asarray(result)

    return run


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *itertools.product(["uniform", "normal", "lognormal", "exponential"], FLOATS),
        *itertools.product(["bounded", "scaled"], ["bfloat16", "float32"]),
    ],
)
@pytest.mark.every_jax
def test_draws_have_the_shape_moments_and_tails_of_their_law(draw, name, dtype):
    function, law = LAWS[name]
    checks.assert_passes(checks.FIT, checks.Sample(draw(function, dtype), law))


def test_portable_normals_are_normal(draw):
    z = draw(jgpu.normal, "float32", portable=True)
    checks.assert_passes(checks.FIT, checks.Sample(z, stats.norm()))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_normals_have_independent_parts_of_variance_one_half(draw, dtype):
    z = draw(jgpu.normal, dtype, SIZE // 2).astype(np.complex128) * math.sqrt(2)
    checks.assert_passes(checks.FIT, checks.Sample([z.real, z.imag], stats.norm()))
    checks.assert_passes(checks.INDEPENDENCE, z.real, z.imag)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_words_are_uniform_and_every_bit_is_fair(draw, dtype):
    words = draw(jgpu.bits, dtype)
    checks.assert_passes([checks.bit_balance], words)
    fractions = words / 2.0 ** (8 * words.itemsize)
    checks.assert_passes(checks.FIT, checks.Sample(fractions, stats.uniform()))


@pytest.mark.parametrize("p", [1e-4, 0.3, 0.999])
def test_bernoullis_have_their_rate_and_neighbours_are_independent(draw, p):
    x = draw(lambda key, size, _, **options: jgpu.bernoulli(key, p, size, **options), "bool")
    for trials, rate in (x, p), (x[::2] & x[1::2], p * p):
        assert stats.binomtest(int(trials.sum()), trials.size, rate).pvalue > 1e-5
