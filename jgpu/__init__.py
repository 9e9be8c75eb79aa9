"""Random numbers for JAX at the speed of GPU memory, addressable by position."""

import sys as _sys

from jgpu import _pickles, compat, core
from jgpu._arrays import (
    broadcast,
    broadcast_scalar,
    broadcast_to,
    min_element,
    minus,
    minus_min,
    repmat,
    transform,
)
from jgpu._closeness import Report, allclose, assert_close, compare, isclose
from jgpu._distributions.bernoulli import bernoulli
from jgpu._distributions.bits import bits
from jgpu._distributions.exponential import exponential
from jgpu._distributions.normal import lognormal, normal
from jgpu._distributions.uniform import uniform
from jgpu._engine.offsets import Position, Tile, position, tile
from jgpu._fills import fill_lognormal, fill_normal, fill_uniform
from jgpu._fuse.api import explain, fuse
from jgpu._keys import fast_key, key, plain_key
from jgpu._trees import perturb, random_like

__all__ = [
    "Position",
    "Report",
    "Tile",
    "allclose",
    "assert_close",
    "bernoulli",
    "bits",
    "broadcast",
    "broadcast_scalar",
    "broadcast_to",
    "compare",
    "compat",
    "core",
    "explain",
    "exponential",
    "fast_key",
    "fill_lognormal",
    "fill_normal",
    "fill_uniform",
    "fuse",
    "isclose",
    "key",
    "lognormal",
    "min_element",
    "minus",
    "minus_min",
    "normal",
    "perturb",
    "plain_key",
    "position",
    "random_like",
    "repmat",
    "tile",
    "transform",
    "uniform",
]

_pickles.register(_sys.modules[__name__])
