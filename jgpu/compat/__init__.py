"""The random streams of other libraries: the same seed gives the same numbers, on any device."""

from jgpu.compat import curand, torch
from jgpu.compat._generator import Generator

__all__ = ["Generator", "curand", "torch"]
