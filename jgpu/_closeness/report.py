"""What `compare` returns, and how it reads as text and in a notebook."""

import dataclasses
import html
from typing import Any

import jax
import numpy as np

_MAX_ROWS = 30
_HEADINGS = ("leaf", "mismatches", "max abs", "max rel", "worst at")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Figures:
    ok: jax.Array
    size: int = dataclasses.field(metadata={"static": True})
    mismatches: jax.Array
    max_abs: jax.Array
    max_rel: jax.Array

    def __bool__(self) -> bool:
        return bool(self.ok)

    def _summary(self) -> str:
        names = ("ok", "size", "mismatches", "max_abs", "max_rel")
        return ", ".join(f"{name}={getattr(self, name)!s}" for name in names)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LeafReport(_Figures):
    """The figures of a `Report`, for one pair of arrays.

    Attributes:
        worst_index: The place of the largest `|a - b|` among the mismatches, or among all elements
            if there is none. It has one integer for each axis, and is None for an empty array.
    """

    worst_index: tuple[jax.Array, ...] | None
    _worst: tuple[jax.Array, jax.Array]  # The two values there; of PRNG keys, their words.
    _nonfinite: tuple[jax.Array, ...]  # How many NaNs in a and in b, then how many infinities.

    def __repr__(self) -> str:
        index = self.worst_index and f"({', '.join(map(str, self.worst_index))})"
        return f"LeafReport({self._summary()}, worst_index={index})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report(_Figures):
    """How two arrays or pytrees differ. It is a pytree, and its truth value is `ok`.

    Attributes:
        ok: Whether every element is close.
        size: The number of elements compared, as a Python integer.
        mismatches: How many are not close.
        max_abs: The largest `|a - b|`. Equal elements count as 0, and an unmatched NaN gives NaN.
            Different PRNG keys give inf.
        max_rel: The largest `|a - b| / |b|`, likewise.
        leaves: A `LeafReport` for each path, spelt as by `jax.tree_util.keystr`.

    Example:
        >>> report = jgpu.compare({"w": [1.0, 2.5]}, {"w": [1.0, 2.0]})
        >>> isinstance(report, jgpu.Report), bool(report), int(report.mismatches)
        (True, False, 1)
        >>> tuple(int(i) for i in report.leaves["['w']"].worst_index)
        (1,)
    """

    leaves: dict[str, LeafReport]

    def __repr__(self) -> str:
        if not self._is_concrete():
            return f"Report({self._summary()})"
        return "\n".join(
            f"{label}{as_text(report, ('a', 'b'))}" for label, report in _unbatched(self)
        )

    def _repr_html_(self) -> str | None:
        if not self._is_concrete():
            return None
        return "".join(_as_html(report, label) for label, report in _unbatched(self))

    def _is_concrete(self) -> bool:
        arrays = isinstance(self.ok, jax.Array | np.ndarray | np.generic)
        return arrays and not isinstance(self.ok, jax.core.Tracer) and self.ok.dtype == bool


def as_text(report: Report, names: tuple[str, str]) -> str:
    """The headline and table of a report on the host, with the operands called `names`."""
    headline, rows, footer = _contents(report, names)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([headline, *table, *footer])


def _as_html(report: Report, label: str) -> str:
    headline, rows, footer = _contents(report, ("a", "b"))
    cells = [
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    ]
    table = f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>" if rows else ""
    return f"<p>{label}{headline}</p>{table}" + "".join(f"<p>{line}</p>" for line in footer)


def _unbatched(report: Report) -> list[tuple[str, Report]]:
    """The report on the host; after `vmap`, its members, each with a label, failures first."""
    host = jax.device_get(report)
    if host.ok.ndim == 0:
        return [("", host)]
    members = sorted(np.ndindex(host.ok.shape), key=lambda index: bool(host.ok[index]))
    return [
        (f"{list(index)} of {host.ok.shape}: ", jax.tree.map(lambda x, i=index: x[i], host))
        for index in members[:_MAX_ROWS]
    ]


def _contents(
    report: Report, names: tuple[str, str]
) -> tuple[str, list[tuple[str, ...]], list[str]]:
    """A headline, the rows of a table, and any closing line."""
    if report.ok:
        shown = report.leaves
        headline = f"All {report.size:,} elements are close."
    else:
        shown = {path: leaf for path, leaf in report.leaves.items() if not leaf.ok}
        where = f", in {len(shown)} of {len(report.leaves)} leaves" * (len(report.leaves) > 1)
        headline = f"{int(report.mismatches):,} of {report.size:,} elements differ{where}."
    paths = list(shown)
    if len(paths) > _MAX_ROWS:
        paths.sort(key=lambda path: -np.nan_to_num(shown[path].max_abs, nan=np.inf, posinf=np.inf))
    rows: list[tuple[str, ...]] = [(*_HEADINGS, *names, "not finite")]
    rows += [_row(path, shown[path], names) for path in paths[:_MAX_ROWS]]
    used = [column for column in zip(*rows, strict=True) if any(column[1:])]
    hidden = len(paths) - _MAX_ROWS
    footer = [f"... and {hidden} more leaves, with no larger errors."] * (hidden > 0)
    return headline, list(zip(*used, strict=True)), footer


def _row(path: str, leaf: LeafReport, names: tuple[str, str]) -> tuple[str, ...]:
    kinds = [f"{kind} in {name}" for kind in ("NaN", "inf") for name in names]
    nonfinite = [f"{n:,} {kind}" for n, kind in zip(leaf._nonfinite, kinds, strict=True) if n]
    worst = ["", "", ""]
    if leaf.worst_index is not None:
        worst = [str([int(i) for i in leaf.worst_index] or ""), *_distinct(*leaf._worst)]
    return (
        path,
        f"{int(leaf.mismatches):,} of {leaf.size:,}",
        f"{float(leaf.max_abs):.3g}",
        f"{float(leaf.max_rel):.3g}",
        *worst,
        ", ".join(nonfinite),
    )


def _distinct(a: Any, b: Any) -> tuple[str, str]:
    """Both values in short form, unless that would hide their difference."""
    if a.ndim:
        return f"key{a.tolist()}", f"key{b.tolist()}"
    if a.dtype != b.dtype:
        # A narrow float's short form can lie nearer to the other value than it does.
        a, b = (x if x.dtype.itemsize > 2 else np.asarray(x.item()) for x in (a, b))
    if str(a) == str(b) and a.item() != b.item():
        return str(a.item()), str(b.item())
    return str(a), str(b)
