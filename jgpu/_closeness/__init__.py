"""Comparisons of arrays and pytrees."""

from jgpu._closeness.functions import allclose, assert_close, compare, isclose
from jgpu._closeness.report import Report

__all__ = ["Report", "allclose", "assert_close", "compare", "isclose"]
