"""Walks two pytrees together, and pairs their arrays."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import DictKey, SequenceKey

from jgpu._closeness.operands import Operand, as_operand, is_sequence, nested_shape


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
                return visit(self._pair(path, a, b))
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
        elif _top_level(a)[1] == _top_level(b)[1] and not (_is_leaf(a) or _is_leaf(b)):
            # JAX finds two dataclasses equal in structure whatever their fields are called.
            return self._by_name(path, keys, b)
        else:
            fault = (
                f"{first} is {_describe(a)}, but {second} is {_describe(b)}. "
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


def _describe(node: Any) -> str:
    if _is_leaf(node) and hasattr(node, "shape"):
        return f"an array of shape {tuple(node.shape)}"
    return reprlib.repr(node)
