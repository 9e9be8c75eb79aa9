"""Each operation that a kernel may do, against XLA's, at large, tiny, infinite and NaN inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jgpu
from jgpu._fuse import graph, operations
from tests import kernels

FLOATS = ["float32", "bfloat16", "float16", "float64"]
INTEGERS = ["int32", "uint32", "int64", "uint64"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]


def calls(dtype):
    """By name, functions of two arrays."""
    names = "eq ne"
    found = {"select": lambda x, y: jnp.where(x == y, y, x)}
    found |= {f"to {t}": lambda x, _, t=t: lax.convert_element_type(x, t) for t in DTYPES}
    unary = ""
    if dtype != "bool":
        names += " add sub mul max min ge gt le lt"
        unary += " square"
        found["clamp"] = lambda x, y: lax.clamp(y, x, jnp.full_like(x, 9))
        found["add_any"] = jax.interpreters.ad.add_jaxvals
        powers = [0, 1, 3, *[-2] * (dtype in FLOATS)]
        found |= {f"power {n}": lambda x, _, n=n: lax.integer_pow(x, n) for n in powers}
    if dtype in FLOATS:
        names += " div"
        unary += " abs ceil cos erf exp expm1 floor is_finite log log1p logistic neg rsqrt sign"
        unary += " sin sqrt tanh round"
        found["rint"] = lambda x, _: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
        found["div by a constant"] = lambda x, _: x / 0.9
        found["tanh'"] = lambda x, y: jax.jvp(lax.tanh, [x / (4 + 4 * abs(x))], [jnp.ones_like(y)])[
            1
        ]
    else:
        names += " bitwise_and bitwise_or bitwise_xor"
        unary += " bitwise_not" + " abs neg sign" * dtype.startswith("int")
    if dtype in INTEGERS:
        for name in "shift_left", "shift_right_logical", "shift_right_arithmetic":
            found[name] = lambda x, _, name=name: getattr(lax, name)(x, x.dtype.type(5))
        other = dtype.replace("uint", "float") if dtype[0] == "u" else f"u{dtype}"
        found["bitcast"] = lambda x, _: lax.bitcast_convert_type(x & 0x0FFFFFFF | 2**29, other)
    found |= {name: getattr(lax, name) for name in names.split()}
    return found | {name: lambda x, _, name=name: getattr(lax, name)(x) for name in unary.split()}


def operands(dtype):
    """Every pair of 32 hard values, or on a GPU of 512."""
    rng, count = np.random.default_rng(0), 512 if kernels.ON_GPU else 32
    if dtype in FLOATS:
        info = jnp.finfo(dtype)
        hard = [0, 0.5, 1, 2.5, 1e-4, 87, 1e4, 2**31, 2**63, info.tiny, info.max, np.inf]
        spread = rng.normal(size=count) * 2.0 ** rng.integers(-20, 8, count)
        values = np.float64([*hard, *np.negative(np.float64(hard)), np.nan, *spread])
    elif dtype in INTEGERS:
        info = np.iinfo(dtype)
        hard = np.array([0, 1, 2, 256, info.max, info.min, info.max // 2 + 1], dtype)
        values = np.concatenate([hard, ~hard, rng.integers(info.min, info.max, count, dtype)])
    else:
        values = rng.integers(2, size=count)
    with np.errstate(over="ignore"):
        return [x.ravel() for x in np.meshgrid(*[values[:count].astype(dtype)] * 2)]


def program(dtype):
    def function(key, x, y):
        always = jgpu.bernoulli(key, 1.0, x.shape)
        x, y = jnp.where(always, x, y), jnp.where(always, y, x)
        return {name: call(x, y) for name, call in calls(dtype).items()}

    return function


QUICK = ["float32", "bfloat16", "int32", "uint64", "bool"]


@pytest.mark.parametrize(
    "dtype", [t if t in QUICK else pytest.param(t, marks=pytest.mark.gpu) for t in DTYPES]
)
@pytest.mark.every_jax
def test_each_operation_gives_what_xla_s_does(dtype, kernel, always, with_x64):
    function, arguments = program(dtype), (jgpu.key(0), *operands(dtype))
    actual, expected = (
        jax.device_get(jax.jit(f)(*arguments)) for f in (jgpu.fuse(function), function)
    )
    assert "one kernel" in jgpu.explain(function, *arguments)
    wrong = {}
    for name, b in expected.items():
        a = actual[name]
        same = a == b
        if jnp.issubdtype(b.dtype, jnp.floating):
            info, a, b = jnp.finfo(b.dtype), np.float64(a), np.float64(b)
            steps = 8 if info.bits > 16 else 2
            # Either side may flush a subnormal, or round a step short of overflow.
            same = np.isclose(a, b, steps * float(info.eps), 2 * float(info.tiny), equal_nan=True)
            same &= (
                (np.signbit(a) == np.signbit(b)) | (a != 0) | (b != 0) | (name in ("max", "min"))
            )
        if not same.all():
            wrong[name] = [x[~same][:3].tolist() for x in (*arguments[1:], a, b)]
    assert not wrong


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.every_jax
def test_all_of_them_lower_in_one_kernel(dtype, always, with_x64):
    function, specs = program(dtype), [jax.ShapeDtypeStruct((512,), dtype)] * 2
    assert "one kernel" in jgpu.explain(function, jgpu.key(0), *specs)
    traced = jax.jit(jgpu.fuse(function)).trace(jgpu.key(0), *specs)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @mosaic_gpu") == 1
    # All that is left for XLA at full size is to turn bytes into bools, and bools into bytes.
    left = {
        line.split()[2] for line in text.splitlines() if "= stablehlo" in line and "512x" in line
    }
    plumbing = "broadcast_in_dim compare convert custom_call optimization_barrier reshape"
    assert left <= {f"stablehlo.{name}" for name in plumbing.split()}


def test_every_listed_operation_is_among_those_tested(with_x64):
    kernels.require_mosaic()
    tested = set()
    for dtype in DTYPES:
        specs = [jax.ShapeDtypeStruct((4,), dtype)] * 2
        jaxpr = jax.make_jaxpr(program(dtype))(jgpu.key(0), *specs)
        tested |= {eqn.primitive.name for eqn in graph.walk(jaxpr) if operations.is_supported(eqn)}
    assert tested | {"pvary"} == {*operations._FUNCTIONS, *operations._OPERATIONS}
