"""Walks two pytrees together, and pairs their arrays."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import DictKey, GetAttrKey, SequenceKey

from jgpu._checks import describe
from jgpu._closeness.operands import Operand, as_operand, is_key, is_sequence, nested_shape
from jgpu._closeness.tolerances import Tolerance


class StructureError(ValueError, AssertionError):
    """The arguments differ in keys, length or shape: a bad call, and a failed assertion too."""


class Pair(NamedTuple):
    path: str
    a: Operand
    b: Operand


@dataclass(frozen=True)
class Pairing:
    """The rules of one call. `broadcast` is None for a function that has no such argument."""

    function: str
    broadcast: bool | None
    tolerances: Sequence[Tolerance | None]
    names: tuple[str, str] = ("a", "b")

    def pairs(self, a: Any, b: Any) -> list[Pair]:
        found: list[Pair] = []
        self.map(found.append, a, b, rebuild=False)
        return found

    def map(self, visit: Callable[[Pair], Any], a: Any, b: Any, *, rebuild: bool = True) -> Any:
        """A tree with `a`'s structure, of what `visit` returns for each pair."""
        if a is None or b is None:
            name = self.names[a is not None]
            raise TypeError(f"jgpu.{self.function}: {name} is None. Pass an array or a pytree.")
        scalar = isinstance(b, int | float | complex) or getattr(b, "shape", None) == ()

        def walk(path: str, a: Any, b: Any) -> Any:
            # Inside a tree, an empty sequence is a container with no leaves, as it is to JAX.
            empty = path and is_sequence(a) and not a and (scalar or is_sequence(b))
            if not empty and _are_arrays(a, b, scalar):
                return visit(self._fitting_tolerances(self._pair(path, a, b)))
            keys, children, unflatten = _open(a)
            others = [b] * len(keys) if scalar else self._partners(path, a, b, keys)
            results = [
                walk(f"{path}{key}", x, y) for key, x, y in zip(keys, children, others, strict=True)
            ]
            return unflatten(results) if rebuild else None

        return walk("", a, b)

    def _partners(self, path: str, a: Any, b: Any, keys: list[Any]) -> list[Any]:
        """The children of `b`, in the order of `a`'s keys."""
        first, second = (name + path for name in self.names)
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            alone = [f"{first}[{key!r}]" for key in a if key not in b]
            alone += [f"{second}[{key!r}]" for key in b if key not in a]
            if not alone:
                return [b[key.key] for key in keys]
            more = f" and {len(alone) - 10} more" if len(alone) > 10 else ""
            fault = f"nothing matches {', '.join(alone[:10])}{more}. Give both the same keys."
        elif is_sequence(a) and is_sequence(b):
            if len(a) == len(b):
                alike = type(a) is type(b) or (hasattr(a, "_fields") and hasattr(b, "_fields"))
                return self._by_name(path, keys, b) if alike else list(b)
            fault = f"{first} has {len(a)} items, but {second} has {len(b)}. Give both as many."
        else:
            alike = _top_level(a)[1] == _top_level(b)[1] and not (_is_leaf(a) or _is_leaf(b))
            # JAX finds two dataclasses equal in structure whatever their fields are called.
            static = None if alike and type(a) is type(b) else _static_fault(first, a, second, b)
            if alike and not static:
                return self._by_name(path, keys, b)
            fault = static or (
                f"{first} is {describe(a)}, but {second} is {describe(b)}. "
                "Give both the same structure."
            )
        raise StructureError(f"jgpu.{self.function}: {fault}")

    def _by_name(self, path: str, keys: list[Any], b: Any) -> list[Any]:
        """The children of `b`: by name if it has the same names, else by position."""
        others, children, _ = _open(b)
        if others == keys:
            return children
        if set(others) == set(keys):
            return [children[others.index(key)] for key in keys]
        if all(key == keys[i] for i, key in enumerate(others) if key in keys):
            return children
        first, second = (
            f"{name}{path} has the fields ({', '.join(str(key).lstrip('.') for key in each)})"
            for name, each in zip(self.names, (keys, others), strict=True)
        )
        raise StructureError(
            f"jgpu.{self.function}: {first}, but {second}. "
            "Give both the same fields, or pass plain tuples to match by position."
        )

    def _pair(self, path: str, a: Any, b: Any) -> Pair:
        first, second = (name + path for name in self.names)
        a, b = as_operand(self.function, first, a), as_operand(self.function, second, b)
        if (is_key(a.dtype) or is_key(b.dtype)) and a.dtype != b.dtype:
            raise StructureError(
                f"jgpu.{self.function}: {first} is {describe(a)}, but {second} is {describe(b)}. "
                "Give both keys of one implementation, or compare jax.random.key_data(key)."
            )
        if a.shape == b.shape or b.ndim == 0:
            return Pair(path, a, b)
        try:
            jnp.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            fix = "These do not broadcast. Give both the same shape."
        else:
            if self.broadcast:
                return Pair(path, a, b)
            fix = "Give both the same shape" + (
                "." if self.broadcast is None else ", or pass broadcast=True."
            )
        raise StructureError(
            f"jgpu.{self.function}: {first} has shape {a.shape}, "
            f"but {second} has shape {b.shape}. {fix}"
        )

    def _fitting_tolerances(self, pair: Pair) -> Pair:
        """`pair`, once it is known that any array of tolerances broadcasts to its shape."""
        shapes = [pair.a.shape, pair.b.shape]
        for name, tolerance in zip(("rtol", "atol"), self.tolerances, strict=True):
            if not (own := getattr(tolerance, "shape", ())) or is_key(pair.a.dtype):
                continue
            shape = jnp.broadcast_shapes(*shapes)
            with contextlib.suppress(ValueError):
                if jnp.broadcast_shapes(shape, own) == shape or self.broadcast:
                    shapes.append(own)
                    continue
            raise ValueError(
                f"jgpu.{self.function}: {name} has shape {own}, which does not broadcast to the "
                f"shape {shape} of {self.names[0]}{pair.path}. Pass one that does, or a scalar."
            )
        return pair


def _is_leaf(node: Any) -> bool:
    if isinstance(node, Operand):
        return True
    container = isinstance(node, Mapping) or is_sequence(node)
    return not container and jax.tree_util.all_leaves([node])


def _are_arrays(a: Any, b: Any, scalar: bool) -> bool:
    beside_array = _is_leaf(a) or (_is_leaf(b) and not scalar)
    return all(
        _is_leaf(node) or nested_shape(node, jax_scalars=beside_array) is not None
        for node in (a, b)
    )


def _top_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    return jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)


def _open(node: Any) -> tuple[list[Any], list[Any], Callable[[list[Any]], Any]]:
    """A container's keys and children, and the function that makes its like from new children."""
    if isinstance(node, Mapping):
        names = list(node)
        return (
            [DictKey(name) for name in names],
            [node[name] for name in names],
            lambda children: _like_mapping(node, dict(zip(names, children, strict=True))),
        )
    if not jax.tree_util.all_leaves([node]):
        entries, structure = _top_level(node)
        return [key for (key,), _ in entries], [child for _, child in entries], structure.unflatten
    items = list(node) if is_sequence(node) else []
    return [SequenceKey(i) for i in range(len(items))], items, list


def _like_mapping(node: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """`items` in `node`'s type, if JAX knows how to build that by key."""
    if type(node) is dict or jax.tree_util.all_leaves([node]):
        return items
    entries, structure = _top_level(node)
    if not all(isinstance(key, DictKey) for (key,), _ in entries):
        return items
    return structure.unflatten([items[key.key] for (key,), _ in entries])


def _static_fields(node: Any) -> dict[str, Any]:
    """The fields of a dataclass that are part of its structure, and not among its children."""
    if not is_dataclass(node) or _is_leaf(node):
        return {}
    keys = _open(node)[0]
    if not all(isinstance(key, GetAttrKey) for key in keys):
        return {}
    names = (field.name for field in fields(node) if field.init)
    values = {name: getattr(node, name, None) for name in names if GetAttrKey(name) not in keys}
    return {name: value for name, value in values.items() if not isinstance(value, Operand)}


def _static_fault(first: str, a: Any, second: str, b: Any) -> str | None:
    """What is wrong, if the nodes differ in static data, which their reprs may not show."""
    ours, theirs = _static_fields(a), _static_fields(b)
    differing = [
        (f"{first}.{name} and {second}.{name}", x, theirs[name])
        for name, x in ours.items()
        if name in theirs and x is not theirs[name] and x != theirs[name]
    ]
    if not differing and type(a) is type(b) and not _is_leaf(a):
        x, y = (_top_level(node)[1].node_data()[1] for node in (a, b))
        differing = [(f"{first} and {second}", x, y)] * (x != y)
    if not differing:
        return None
    faults = []
    for names, x, y in differing:
        shown = f" ({describe(x)} and {describe(y)})"
        # A repr that is cut short, or the same on both sides, would only hide the names.
        faults.append(names if "..." in shown or describe(x) == describe(y) else names + shown)
    return (
        f"static data differs between {', and '.join(faults)}. Give both the same "
        "values (for functions, the same objects), or compare jax.tree.leaves of each."
    )
