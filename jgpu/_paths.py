"""From a leaf's path to the 64 bits that pick its noise. docs/libraries.md defines the rule."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jax import tree_util
from jax.tree_util import KeyPath, keystr

from jgpu._checks import describe


def digests(paths: Iterable[KeyPath], function: str) -> tuple[int, ...]:
    """A different number for each path, the same in every process and release."""
    seen: dict[int, KeyPath] = {}
    for path in paths:
        text = "".join(f"{step}\0" for step in _steps(path, path, function))
        digest = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")
        if digest in seen:
            raise ValueError(
                f"{function}: tree{keystr(seen[digest])} and tree{keystr(path)} would get the "
                "same noise. Rename one of them."
            )
        seen[digest] = path
    return tuple(seen)


def _steps(entry: Any, path: KeyPath, function: str) -> Iterator[str]:
    """The names and numbers in a part of `path`. How JAX prints them varies, and is not used."""
    match entry:
        case str():
            yield str.__str__(entry)  # An enum of strings prints its name, and not its value.
        case int() | np.integer():
            yield str(int(entry))
        case tuple():
            for part in entry:
                yield from _steps(part, path, function)
        case tree_util.DictKey() | tree_util.FlattenedIndexKey():
            yield from _steps(entry.key, path, function)
        case tree_util.GetAttrKey():
            yield entry.name
        case tree_util.SequenceKey():
            yield str(entry.idx)
        case _:
            raise TypeError(
                f"{function}: the path of tree{keystr(path)} holds {describe(entry)}, which cannot "
                "pick its noise. Name the leaves by strings, integers or tuples of them."
            )
