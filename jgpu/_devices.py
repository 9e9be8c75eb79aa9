"""How a program and its arrays are spread over devices."""

import math
from typing import Any

import jax
from jax.sharding import NamedSharding


def platform(device: jax.Device) -> str:
    """The name that lowering rules know a device's platform by."""
    return "cuda" if "cuda" in device.client.platform_version.lower() else device.platform


def partitions(context: Any) -> int:
    """The number of devices among which the compiler may split the program that it is lowering."""
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        return math.prod(n for axis, n in axes.mesh.shape.items() if axis not in axes.manual_axes)
    return axes.num_devices


def explicit_sharding(*arrays: jax.Array) -> NamedSharding | None:
    """The sharding of the first array that is split along explicit mesh axes, if any is."""
    shardings = (jax.typeof(x).sharding for x in arrays)
    return next((each for each in shardings if any(axes is not None for axes in each.spec)), None)
