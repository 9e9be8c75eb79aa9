"""Joins the figures of a tree's leaves into its report."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu._closeness.floats import bits
from jgpu._closeness.placement import on_common_devices, on_common_mesh
from jgpu._closeness.report import LeafReport, Report
from jgpu._closeness.survey import counter_type


def summarize(leaves: list[tuple[str, LeafReport]]) -> Report:
    """The report of a whole tree."""
    size = sum(leaf.size for _, leaf in leaves)
    figures = [(leaf.mismatches, leaf.max_abs, leaf.max_rel) for _, leaf in leaves]
    with jax.enable_x64(True), jax.transfer_guard("allow"):  # Only scalars can move.
        ok, mismatches, max_abs, max_rel = _totals(on_common_devices(figures), counter_type(size))
    report = Report(ok, size, mismatches, max_abs, max_rel, dict(leaves))
    if jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
        return report
    usable = {path: _usable_without_x64(leaf) for path, leaf in leaves}
    return dataclasses.replace(_usable_without_x64(report), leaves=usable)


def _usable_without_x64(figures: Any) -> Any:
    """With x64 off, JAX refuses arithmetic on 64-bit arrays, so no public figure may be one."""

    def convert(x: jax.Array) -> Any:
        if x.dtype.itemsize < 8:
            return x
        if not isinstance(x, jax.core.Tracer):
            return jax.device_get(x)[()]
        if x.dtype == np.float64:
            return lax.convert_element_type(x, np.float32)
        fits = not jax.export.is_symbolic_dim(figures.size) and figures.size < 2**32
        return lax.convert_element_type(x, np.uint32) if fits else x

    # A set's order changes from one process to the next, and the traced program would with it.
    names = sorted({"mismatches", "max_abs", "max_rel", "worst_index"} & vars(figures).keys())
    changed = {name: jax.tree.map(convert, getattr(figures, name)) for name in names}
    return dataclasses.replace(figures, **changed)


@jax.jit(static_argnums=1)
def _totals(figures: list[tuple[jax.Array, ...]], counter: np.dtype) -> tuple[jax.Array, ...]:
    """`ok`, `mismatches`, `max_abs` and `max_rel`, from the last three of every leaf."""
    figures = on_common_mesh(figures)
    counts, absolutes, relatives = zip((0, np.float32(0), np.float32(0)), *figures, strict=True)
    mismatches = functools.reduce(jnp.add, (jnp.asarray(count, counter) for count in counts))
    dtype = np.result_type(*{each.dtype for each in absolutes})

    def largest(values: Sequence[jax.Array]) -> jax.Array:
        words = (bits(jnp.asarray(value, dtype)) for value in values)
        return lax.bitcast_convert_type(functools.reduce(jnp.maximum, words), dtype)

    return mismatches == 0, mismatches, largest(absolutes), largest(relatives)
