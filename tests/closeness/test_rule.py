"""The rule on single elements: known hard cases, exact arithmetic, and NumPy."""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import jgpu

f16, f32, f64, c64, bf16 = np.float16, np.float32, np.float64, np.complex64, jnp.bfloat16
EXACT = {"rtol": 0, "atol": 0}
TINY = f32(1e-32)


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        (np.int32(25_000_001), np.int32(25_000_000), EXACT, False),
        (np.int32(25_000_001), np.int32(0), {"rtol": 0, "atol": 25_000_000}, False),
        (np.int32(-1), np.uint32(2**32 - 1), EXACT, False),
        (np.int64(-1), np.uint64(2**64 - 1), EXACT, False),
        (np.int64(2**62), np.int64(-1), {"rtol": 0, "atol": 2**62}, False),
        (np.int64(2**62), np.int64(0), {"rtol": 0, "atol": 2**62 - 1}, False),
        (np.int64(2**62), np.int64(0), {"rtol": 0, "atol": 2**62}, True),
        (2**53 + 1, 2.0**53, EXACT, False),
        (2**53 + 1, 2.0**53, {"rtol": 0, "atol": 0.5}, False),
        (f32(1e-40), f32(0), EXACT, False),
        (f32(1e-40), float(f32(1e-40)), EXACT, True),
        (np.array([2.0**-127], jnp.float8_e8m0fnu), f64([2.0**-127]), EXACT, True),
        (TINY, np.nextafter(TINY, f32(1)), EXACT, False),
        (TINY, np.nextafter(TINY, f32(1)), {"rtol": 1e-9, "atol": 0}, False),
        (c64(3e38 + 1e-40j), c64(3e38), EXACT, False),
        (f32(0.0), f32(-0.0), EXACT, True),
        (f32(0.1), 0.1, EXACT, False),
        (np.int64(2**32), np.int64(0), {}, False),
        (f64(1e39), f64(1e300), {}, False),
        (f64(1e-300), 0, EXACT, False),
        (f16(-60000), f16(60000), {"rtol": 1.5}, False),
        (f32(-3e38), f32(3e38), {"rtol": 1.5}, False),
        (f32(-3e38), f32(3e38), {"rtol": 2.5}, True),
        (f32(3e38), f32(2e-38), {"rtol": 1e300}, True),
        (c64(0), c64(3e38 + 3e38j), {}, False),
        (True, 1.0, EXACT, True),
    ],
)
def test_hard_cases(a, b, options, expected):
    assert bool(jgpu.allclose(a, b, **options)) is expected


@pytest.mark.parametrize("options", [{}, EXACT, {"rtol": 1e30, "atol": 1e30}])
@pytest.mark.parametrize("equal_nan", [False, True])
def test_infinities_are_close_only_to_themselves(options, equal_nan):
    a, b = np.meshgrid(*[f32([inf, -inf, 1, nan])] * 2)
    got = jgpu.isclose(a, b, equal_nan=equal_nan, **options)
    assert_array_equal(got, np.diag([True, True, True, equal_nan]))


def test_complex_infinities_and_nans():
    values = c64([complex(inf, 1), complex(inf, 2), complex(1, inf), 1, complex(0, nan)])
    a, b = np.meshgrid(values, values)
    assert_array_equal(jgpu.isclose(a, b, atol=1e30), np.diag([True] * 4 + [False]))
    assert_array_equal(jgpu.isclose(a, b, equal_nan=True), np.eye(5, dtype=bool))


def test_the_compiler_changes_no_verdict_when_operands_are_constants():
    def verdicts(x, y):
        return [
            jgpu.allclose(2**53 + 1, y, rtol=0, atol=0.5),
            jgpu.allclose(x, f32(-3e38), rtol=1.5),
            jgpu.allclose(x, f64(1e300)),
            jgpu.allclose(np.int64(2**32), 0),
        ]

    assert not any(jax.jit(verdicts)(f32(3e38), f32(2**53)))


@pytest.mark.parametrize("dtype", [f16, bf16, jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_a_rounding_in_the_same_program_is_not_optimised_away(dtype):
    assert not jax.jit(lambda x: jgpu.allclose(x.astype(dtype), x, 0, 0))(f32([1.0001, 1]))


def samples(dtype, rng, count):
    """Random bits, so every exponent is as likely, after the dtype's extremes."""
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind == "c":
        return rng.permutation(samples(np.finfo(dtype).dtype, rng, 2 * count)).view(dtype)
    if jnp.issubdtype(dtype, jnp.integer):
        info = jnp.iinfo(dtype)
        values = [int.from_bytes(rng.bytes(8)) % 2**info.bits + info.min for _ in range(count)]
        values = [value >> int(rng.integers(info.bits)) * (value % 2) for value in values]
        return np.array([info.min, info.max, 0, 1, *values[4:]], dtype)
    info = jnp.finfo(dtype)
    x = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).copy()
    x[:5] = info.min, info.max, 0, info.tiny, info.smallest_subnormal
    return np.where(np.isfinite(x), x, x[1])


def near(x, dtype, rng):
    """Values of `dtype` at every relative distance from `x`, including 0."""
    factors = 1 + rng.choice([-1, 0, 1], x.size) * 2.0 ** rng.uniform(-55, 2, x.size)
    if jnp.issubdtype(dtype, jnp.integer):
        info = jnp.iinfo(dtype)
        moved = (
            int(Fraction(v.real) * Fraction(f)) for v, f in zip(x.tolist(), factors, strict=True)
        )
        return np.array([min(max(v, info.min), info.max) for v in moved], dtype)
    moved = x.astype(complex) * factors
    y = (moved if dtype.kind == "c" else moved.real).astype(dtype)
    return np.where(np.isfinite(y), y, np.zeros_like(y))


def modulus(x, y=0):
    """`|x - y|`, exactly for real numbers and to 1200 binary places for complex ones."""
    real, imag = Fraction(x.real) - Fraction(y.real), Fraction(x.imag) - Fraction(y.imag)
    if not imag:
        return abs(real)
    return Fraction(math.isqrt(int((real**2 + imag**2) * 4**1200)), 2**1200)


PAIRS = [
    ("float32", "float32"),
    ("float64", "float64"),
    ("float16", "bfloat16"),
    ("bfloat16", "float64"),
    ("float64", "float32"),
    ("float8_e4m3fn", "float16"),
    ("int32", "uint32"),
    ("int64", "uint64"),
    ("int64", "int64"),
    ("int4", "bool"),
    ("int32", "float32"),
    ("float64", "int64"),
    ("uint64", "float32"),
    ("int16", "float16"),
    ("complex64", "complex64"),
    ("complex128", "complex64"),
    ("int64", "complex128"),
]
TOLERANCES = [(0, 0), (1e-5, 1e-8), (0.2, 3), (1e-9, 0), (1.5, 0), (0, 1e-36), (1e60, 1e300)]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_verdicts_agree_with_exact_arithmetic(first, second):
    first, second, rng = np.dtype(first), np.dtype(second), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        x, y = samples(first, rng, 150), samples(second, rng, 150)
        a = np.concatenate([np.repeat(x[:5], 5), x, x, near(y, first, rng)])
        b = np.concatenate([np.tile(y[:5], 5), y, near(x, second, rng), y])
    exact = [(modulus(u, v), modulus(v)) for u, v in zip(a.tolist(), b.tolist(), strict=True)]
    normal = ~(is_subnormal(a) | is_subnormal(b))

    for rtol, atol in TOLERANCES:
        sides = [(gap, Fraction(atol) + Fraction(rtol) * size) for gap, size in exact]
        expected = np.array([gap <= limit for gap, limit in sides])
        clear = np.array([abs(gap - limit) * 10**6 >= limit for gap, limit in sides])
        if rtol or atol:
            clear &= normal
        assert clear.mean() > 0.5
        wrong = clear & (np.asarray(jgpu.isclose(a, b, rtol, atol)) != expected)
        assert not wrong.any(), (rtol, atol, a[wrong], b[wrong])


def is_subnormal(x):
    """As the rule sees it: float16's subnormals are ordinary numbers in float32."""
    tiny = 2.0 ** (-1022 if x.dtype in (f64, np.complex128) else -126)
    return np.array([0 < abs(v.real) < tiny or 0 < abs(v.imag) < tiny for v in x.tolist()])


@pytest.mark.parametrize("dtype", [f32, f64, c64, np.int32])
def test_verdicts_agree_with_numpy_on_ordinary_values(dtype, x64):
    rng = np.random.default_rng(1)
    b = (1e6 * rng.standard_normal(1000)).astype(dtype)
    a = (b * (1 + rng.choice([0, 3e-6, -3e-6, 3e-5, -1e-2], 1000))).astype(dtype)
    assert_array_equal(jgpu.isclose(a, b), np.isclose(a, b))


def test_tolerances_may_be_traced_and_batched(x64):
    a, b = f32([1e-40, 1.5, 3]), f32([0, 1, 3])
    test = jax.jit(jax.vmap(lambda rtol, atol: jgpu.isclose(a, b, rtol, atol)))
    got = test(jnp.array([0, 0, 0.6, -1, nan, 0]), jnp.array([0, 0.1, 0.1, 9, 9, inf]))
    equal = [False, False, True]
    assert got.tolist() == [equal, [True, False, True], [True] * 3, equal, equal, equal]


@pytest.mark.parametrize("function", [jgpu.isclose, jgpu.allclose, jgpu.compare, jgpu.assert_close])
@pytest.mark.parametrize("name", ["rtol", "atol"])
def test_invalid_tolerances_are_refused(function, name):
    for value in [-1e-9, inf, nan, f32(-1), np.array(nan), 10**400]:
        with pytest.raises(ValueError, match=f"jgpu.{function.__name__}: {name} is "):
            function({}, {}, **{name: value})
    for value in ["1", 1j, True, [1j], [True], [[1], 2], {"w": 1}, jax.random.key(0)]:
        with pytest.raises(TypeError, match=f"{name} is .*real scalar"):
            function(1, 1, **{name: value})
    for value in [-1e-9, inf, nan]:
        with pytest.raises(ValueError, match=rf"{name}\[0, 1\] is {value}"):
            function({}, {}, **{name: [[1, value]]})
    with pytest.raises(TypeError, match="mask"):
        function(1, 1, **{name: np.ma.array([1.0])})
    for shape in [(2,), (2, 3)]:
        with pytest.raises(ValueError, match=rf"{name} has shape .* shape \(3,\) of a.*\['w'\]"):
            function({"w": np.ones(3)}, 1, **{name: np.ones(shape)})


def test_arrays_of_tolerances_agree_with_numpy(maybe_jit):
    rng = np.random.default_rng(2)
    a, b = rng.uniform(1, 2, (2, 8, 5)).astype(f32)
    rtol, atol = rng.uniform(0, 0.2, (8, 1)), rng.uniform(0, 0.3, 5)
    expected = np.isclose(a, b, rtol, atol)
    assert_array_equal(maybe_jit(jgpu.isclose)(a, b, rtol, atol.tolist()), expected)
    assert maybe_jit(jgpu.compare)([a, a], [b, a], rtol, atol).mismatches == (~expected).sum()
    assert maybe_jit(jgpu.allclose)(a, b, 0, abs(a - b))
    assert not maybe_jit(jgpu.allclose)(a, b, 0, abs(a - b) * 0.999)


def test_each_element_of_a_tolerance_keeps_the_promises_of_a_scalar():
    assert jgpu.isclose(f32([1e-40, 1e-40]), 0, 0, [0, 1]).tolist() == [False, True]
    assert jgpu.isclose(f32([3e38, 3e38]), f32(1e-30), [1e60, 1e70]).tolist() == [False, True]
    assert jgpu.isclose([2**62] * 2, 0, 0, [2**62 - 1, 2**62]).tolist() == [False, True]
    unchecked = jnp.array([-1, nan, inf, 1])
    assert jgpu.isclose(np.ones(4), 0, 0, unchecked).tolist() == [False, False, False, True]


def test_a_tolerance_enlarges_the_result_only_on_request():
    assert jgpu.isclose(1, 2, atol=[0.5, 1.5], broadcast=True).tolist() == [False, True]


def test_a_failed_assertion_shows_an_array_of_tolerances():
    with pytest.raises(AssertionError, match=r"(?s)1 of 2 .*rtol=0, atol=.*float32\[2\]"):
        jgpu.assert_close([1, 1], 0, atol=jnp.array([2.0, 0.5]))
