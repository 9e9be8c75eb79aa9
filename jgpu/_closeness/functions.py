"""The public comparisons."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jgpu._checks import describe
from jgpu._closeness.operands import Operand, computable, is_key
from jgpu._closeness.pairing import Pair, Pairing
from jgpu._closeness.placement import on_common_devices, on_common_mesh, scalars_may_move
from jgpu._closeness.report import LeafReport, Report, as_text
from jgpu._closeness.rule import Rule, as_stored
from jgpu._closeness.survey import survey
from jgpu._closeness.tolerances import Tolerance, as_tolerance, default_tolerances
from jgpu._closeness.totals import summarize
from jgpu._closeness.verdict import verdict
from jgpu._devices import explicit_sharding


def isclose(
    a: Any,
    b: Any,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
    *,
    broadcast: bool = False,
) -> Any:
    """Tests `|a - b| <= atol + rtol * |b|` for each element, as if nothing could overflow.

    Neither side is rounded to the other's dtype, and integer differences are exact. An infinity is
    close only to itself. With both tolerances 0 the test is exact equality; otherwise subnormals
    may count as 0. PRNG keys are compared exactly, and float0 gradients count as zeros.

    Args:
        a: An array or a pytree of arrays, of numbers, bools or PRNG keys: JAX, NumPy, torch or
            Python lists.
        b: The reference, of the same structure and shapes. Mappings match by key, fields by
            name, and other containers by position. A scalar stands for any shape, or for the whole
            of a pytree.
        rtol: The tolerance relative to `|b|`: finite, and 0 or more. It is a scalar, or an array
            that broadcasts to the shape of each pair of arrays.
        atol: The absolute tolerance, likewise.
        equal_nan: Whether NaN is close to NaN.
        broadcast: Whether different shapes broadcast by NumPy's rule, rather than raise.

    Returns:
        `a`'s structure, with an array of bools for each array.

    Raises:
        ValueError: If keys, fields, lengths or shapes differ, or a tolerance is invalid.

    Example:
        >>> jgpu.isclose([1.0, 2.0, np.inf], [1.000001, 2.1, np.inf]).tolist()
        [True, False, True]
    """
    limits = _tolerances("isclose", rtol, atol)
    return Pairing("isclose", bool(broadcast), limits).map(
        lambda pair: _run(_isclose, pair, *limits, equal_nan), a, b
    )


def allclose(
    a: Any,
    b: Any,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
    *,
    broadcast: bool = False,
) -> jax.Array:
    """Tests whether `|a - b| <= atol + rtol * |b|` holds for every element.

    The arguments and the rule are those of `isclose`. Sharded arrays are not gathered, and a large
    array on one device is not read to its end if it differs near its start.

    Returns:
        A 0-d bool on the device. Nothing waits for it, so it can end a `lax.while_loop`.

    Example:
        >>> jgpu.allclose({"w": jnp.ones(2)}, {"w": [1.0, 1.000001]})
        Array(True, dtype=bool)
        >>> jgpu.allclose(jnp.int32(25_000_001), jnp.int32(25_000_000), rtol=0, atol=0)
        Array(False, dtype=bool)
    """
    limits = _tolerances("allclose", rtol, atol)
    pairs = Pairing("allclose", bool(broadcast), limits).pairs(a, b)
    verdicts = [_run(_allclose, pair, *limits, equal_nan) for pair in pairs]
    if len(verdicts) == 1:
        return verdicts[0]
    with jax.transfer_guard("allow"):  # Only one bool for each leaf can move.
        return _every(on_common_devices(verdicts))


def compare(
    a: Any,
    b: Any,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
    *,
    broadcast: bool = False,
) -> Report:
    """Reports where, and by how much, `|a - b| <= atol + rtol * |b|` fails.

    The arguments and the rule are those of `isclose`. Each array is read once.

    Returns:
        A report with `ok`, `size`, `mismatches`, `max_abs` and `max_rel`, and `leaves`, which maps
        each path to the same figures and `worst_index`. It is a pytree, so it can leave `jit` and
        `vmap`. Its truth value is `ok`, and it prints as a table.

    Example:
        >>> report = jgpu.compare({"w": [1.0, 2.5, 3.0]}, {"w": [1.0, 2.0, 3.0]})
        >>> bool(report), int(report.mismatches), float(report.leaves["['w']"].max_abs)
        (False, 1, 0.5)
        >>> report
        1 of 3 elements differ.
        leaf   mismatches  max abs  max rel  worst at  a    b
        ['w']  1 of 3      0.5      0.25     [1]       2.5  2.0
    """
    limits = _tolerances("compare", rtol, atol)
    pairs = Pairing("compare", bool(broadcast), limits).pairs(a, b)
    return summarize([(pair.path, _run(_survey, pair, *limits, equal_nan)) for pair in pairs])


def assert_close(
    actual: Any,
    expected: Any,
    rtol: ArrayLike | None = None,
    atol: ArrayLike | None = None,
    equal_nan: bool = False,
) -> None:
    """Raises unless `|actual - expected| <= atol + rtol * |expected|` holds for every element.

    The arguments and the rule are those of `isclose`. A tolerance left as None comes from the
    coarser dtype of each pair of arrays:

    | dtype               | rtol    | atol               |
    |---------------------|---------|--------------------|
    | float64, complex128 | 1e-7    | 1e-7               |
    | float32, complex64  | 1.3e-6  | 1e-5               |
    | float16             | 1e-3    | 1e-5               |
    | bfloat16            | 1.6e-2  | 1e-5               |
    | narrower floats     | epsilon | smallest subnormal |
    | integers, bool, key | 0       | 0                  |

    Raises:
        AssertionError: With the table of `compare`. Where keys, lengths or shapes differ, the
            error is also a ValueError.

    Example:
        >>> jgpu.assert_close(jnp.array([0.1, 0.2], jnp.bfloat16), [0.1, 0.2])
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    given = [
        None if value is None else as_tolerance("assert_close", name, value)
        for name, value in (("rtol", rtol), ("atol", atol))
    ]
    names = ("actual", "expected")
    leaves, failed = [], set()
    for pair in Pairing("assert_close", None, given, names).pairs(actual, expected):
        defaults = default_tolerances(pair.a.dtype, pair.b.dtype)
        r, a = (own if each is None else each for each, own in zip(given, defaults, strict=True))
        if is_key(pair.a.dtype):
            r = a = 0.0
        leaf = _run(_survey, pair, r, a, equal_nan)
        if isinstance(leaf.ok, jax.core.Tracer):
            raise TypeError(
                "jgpu.assert_close: its arguments are traced, so it cannot raise. "
                "Under jit or vmap, return jgpu.compare(actual, expected) and assert that outside."
            )
        leaves.append((pair.path, leaf))
        if not jax.device_get(leaf.ok):
            failed.add(f"rtol={_shown(r)}, atol={_shown(a)}")
    if failed:
        table = as_text(jax.device_get(summarize(leaves)), names)
        raise AssertionError(
            f"jgpu.assert_close: {table}\nTolerances: {'; '.join(sorted(failed))}."
        )


def _tolerances(function: str, rtol: ArrayLike, atol: ArrayLike) -> tuple[Tolerance, Tolerance]:
    return as_tolerance(function, "rtol", rtol), as_tolerance(function, "atol", atol)


def _shown(tolerance: Tolerance) -> str:
    return describe(tolerance) if np.ndim(tolerance) else f"{float(jax.device_get(tolerance)):g}"


def _run(
    core: Callable[..., Any], pair: Pair, rtol: Tolerance, atol: Tolerance, equal_nan: bool
) -> Any:
    """Calls a jitted core on one pair, with 64-bit types on, so that nothing is narrowed."""
    a, b, rtol, atol = on_common_devices((pair.a, pair.b, rtol, atol))
    a, b = _compact(a), _compact(b)
    # Run step by step, the NaNs that never reach the result would trip `jax_debug_nans`.
    with jax.enable_x64(True), jax.disable_jit(False), scalars_may_move(a, b, rtol, atol):
        return core(Rule.choose(a.dtype, b.dtype, rtol, atol, equal_nan), a, b)


def _compact(x: Operand) -> Operand:
    """A host value in a dtype that holds it and suits XLA: `allclose(x, 0)` needs no float64."""
    if not isinstance(x, np.ndarray):
        return x
    if x.ndim == 0:
        if x.dtype == np.int64 and abs(int(x)) < 2**15:
            return x.astype(np.int16)
        if x.dtype == np.float64 and abs(x) < 2**127 and float(x) == float(np.float32(x)):
            return x.astype(np.float32)
    return x.astype(computable(x.dtype), copy=False)


def _aligned(rule: Rule, a: jax.Array, b: jax.Array) -> tuple[Rule, jax.Array, jax.Array]:
    """Both arrays, and any of tolerances, in one shape and one sharding on explicit mesh axes."""
    given: list[Any] = [a, b, *rule.arrays]
    shape = jnp.broadcast_shapes(*(x.shape for x in given))
    arrays = [jnp.broadcast_to(as_stored(on_common_mesh(x)), shape) for x in given]
    if sharding := explicit_sharding(*arrays):
        arrays = [jax.sharding.reshard(x, sharding) for x in arrays]
    if rule.arrays:
        rule = dataclasses.replace(rule, tolerances=(arrays[2], arrays[3]))
    return on_common_mesh((rule, arrays[0], arrays[1]))


@jax.jit
def _isclose(rule: Rule, a: jax.Array, b: jax.Array) -> jax.Array:
    rule, a, b = _aligned(rule, a, b)
    return rule(a, b).close


@jax.jit
def _allclose(rule: Rule, a: jax.Array, b: jax.Array) -> jax.Array:
    return verdict(*_aligned(rule, a, b))


@jax.jit
def _survey(rule: Rule, a: jax.Array, b: jax.Array) -> LeafReport:
    return survey(*_aligned(rule, a, b))


@jax.jit
def _every(verdicts: list[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.logical_and, on_common_mesh(verdicts), jnp.array(True))
