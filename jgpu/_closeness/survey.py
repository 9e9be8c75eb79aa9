"""Gathers the figures of one pair of arrays, in one pass over them."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu._closeness.floats import bits
from jgpu._closeness.layout import ROW, if_on_one_device, is_large, split
from jgpu._closeness.operands import is_key
from jgpu._closeness.report import LeafReport
from jgpu._closeness.rule import Rule


class _Tally(NamedTuple):
    """The figures of single elements, or of groups of them.

    Errors are kept as their bits. As unsigned integers they keep their order, with NaN last, and
    the sign bit is free for `rank` to put every mismatch above every match.
    """

    rank: jax.Array
    worst: tuple[jax.Array, ...]  # The flat index of the first highest rank, then its values.
    maxima: tuple[jax.Array, ...]  # Absolute and relative errors.
    counts: tuple[jax.Array, ...]  # Mismatches, NaNs in a and b, infinities in a and b.


def counter_type(size: int) -> np.dtype:
    """An integer type that can count and index `size` elements."""
    return np.dtype(np.int64 if jax.export.is_symbolic_dim(size) or size >= 2**31 else np.int32)


def survey(rule: Rule, a: jax.Array, b: jax.Array) -> LeafReport:
    """The figures of two arrays of one shape."""
    in_place = partial(_in_place, rule, counter_type(a.size), 0)
    large = is_large(a, 16 * ROW) and not rule.arrays
    tally = if_on_one_device(partial(_by_rows, rule), in_place, a, b) if large else in_place(a, b)

    index, words = tally.worst[0], iter(tally.worst[1:])
    max_abs, max_rel = (lax.bitcast_convert_type(x, f"float{8 * x.itemsize}") for x in tally.maxima)
    mismatches, *nonfinite = tally.counts
    return LeafReport(
        ok=mismatches == 0,
        size=a.size,
        mismatches=mismatches,
        max_abs=max_abs,
        max_rel=max_rel,
        worst_index=None if a.size == 0 else _unravel(index, a.shape),
        _worst=_worst_values(words, a.dtype, b.dtype),
        _nonfinite=tuple(nonfinite),
    )


def _in_place(
    rule: Rule, counter: np.dtype, start: jax.Array | int, a: jax.Array, b: jax.Array
) -> _Tally:
    """A reduction over the arrays' own axes, which each device can do on its shard."""
    indices = jnp.zeros_like(a, counter) + start
    for axis in range(a.ndim):
        stride = jnp.asarray(math.prod(a.shape[axis + 1 :]), counter)
        indices += stride * lax.broadcasted_iota(counter, a.shape, axis)
    # The values ride along with their rank, since indexing would gather a sharded array.
    worst = (indices, *_to_words(a), *_to_words(b))
    return _reduce(_elements(rule, counter, a, b)._replace(worst=worst), tuple(range(a.ndim)))


def _by_rows(rule: Rule, a: jax.Array, b: jax.Array) -> _Tally:
    """Finds the worst row, then the place in it. Tracking places throughout is much slower."""
    counter = counter_type(a.size)
    # On a GPU, XLA fuses all of this only if it is the figures that are split, not the operands,
    # and if the split is a true slice. So the tail is never empty.
    height = (a.size - 1) // ROW
    elements = _elements(rule, np.dtype(np.int32), a, b)
    rows = _reduce(jax.tree.map(lambda x: split(x, height)[0], elements), (1,))
    starts = lax.iota(counter, height) * ROW
    counts = tuple(count.astype(counter) for count in rows.counts)
    body = _reduce(rows._replace(worst=(starts,), counts=counts), (0,))

    (start,) = body.worst
    row = (lax.dynamic_slice_in_dim(x.ravel(), start, ROW) for x in (a, b))
    body = body._replace(worst=_in_place(rule, counter, start, *row).worst)
    tails = (split(x, height)[1] for x in (a, b))
    return _merge(body, _in_place(rule, counter, height * ROW, *tails))


def _elements(rule: Rule, counter: np.dtype, a: jax.Array, b: jax.Array) -> _Tally:
    errors = rule(a, b)
    absolute, relative = bits(jnp.abs(errors.absolute)), bits(jnp.abs(errors.relative))
    sign = bits(jnp.array(-0.0, errors.absolute.dtype))
    if is_key(a.dtype):
        a = b = absolute  # Like these integers, keys are never NaN or infinite.
    flags = (~errors.close, jnp.isnan(a), jnp.isnan(b), jnp.isinf(a), jnp.isinf(b))
    return _Tally(
        rank=jnp.where(errors.close, absolute, absolute | sign),
        worst=(),
        maxima=(absolute, relative),
        counts=tuple(flag.astype(counter) for flag in flags),
    )


def _reduce(tally: _Tally, axes: tuple[int, ...]) -> _Tally:
    nothing = jax.tree.map(lambda x: np.zeros((), x.dtype), tally)
    if tally.worst:
        index, *values = nothing.worst
        nothing = nothing._replace(worst=(index + np.iinfo(index.dtype).max, *values))
    return lax.reduce(tally, nothing, _merge, axes)


def _merge(p: _Tally, q: _Tally) -> _Tally:
    first = p.rank > q.rank
    if p.worst:
        first |= (p.rank == q.rank) & (p.worst[0] < q.worst[0])
    return _Tally(
        rank=lax.max(p.rank, q.rank),
        worst=tuple(map(partial(lax.select, first), p.worst, q.worst)),
        maxima=tuple(map(lax.max, p.maxima, q.maxima)),
        counts=tuple(map(lax.add, p.counts, q.counts)),
    )


def _to_words(x: jax.Array) -> tuple[jax.Array, ...]:
    """`x` as integers: XLA refuses a reduction of mixed floats, and a CPU may flush subnormals."""
    if is_key(x.dtype):
        data = jax.random.key_data(x)
        return tuple(data[..., *place] for place in np.ndindex(data.shape[x.ndim :]))
    if x.dtype.kind == "c":
        return bits(x.real), bits(x.imag)
    if jnp.issubdtype(x.dtype, jnp.floating):
        return (bits(x if x.dtype.itemsize > 1 else x.astype(np.float32)),)
    return (x if x.dtype.itemsize > 1 else x.astype(np.int32),)


def _worst_values(
    words: Iterator[jax.Array], a: np.dtype, b: np.dtype
) -> tuple[jax.Array, jax.Array]:
    """One value of each dtype. A key stays a vector of words, which NumPy can hold and print."""
    if is_key(a):
        first, second = jnp.stack(list(words)).reshape(2, -1)
        return first, second
    return _from_words(words, a), _from_words(words, b)


def _from_words(words: Iterator[jax.Array], dtype: np.dtype) -> jax.Array:
    """Takes one value off `words`."""
    if dtype.kind == "c":
        return lax.complex(*(_from_words(words, np.finfo(dtype).dtype) for _ in range(2)))
    word = next(words)
    if jnp.issubdtype(dtype, jnp.floating):
        word = lax.bitcast_convert_type(word, dtype if dtype.itemsize > 1 else np.float32)
    return word.astype(dtype)


def _unravel(index: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, ...]:
    places = []
    for length in reversed(shape):
        divisor = jnp.asarray(length, index.dtype)
        places.append(lax.rem(index, divisor))
        index = lax.div(index, divisor)
    return tuple(reversed(places))
