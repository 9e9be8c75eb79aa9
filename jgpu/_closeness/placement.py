"""Brings the arrays of one computation onto the same devices and the same mesh."""

import contextlib
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import NamedSharding

T = TypeVar("T")


def on_common_devices(tree: T) -> T:
    """`tree`, fit for one computation: arrays pinned apart from the rest pass through the host."""
    places = [devices for x in jax.tree.leaves(tree) if (devices := _pinned(x))]
    if not places:
        return tree
    home = _ambient() or max(places, key=len)
    if all(devices == home for devices in places):
        return tree
    return jax.tree.map(lambda x: x if _pinned(x) in (home, ()) else jax.device_get(x), tree)


def on_common_mesh(tree: T) -> T:
    """`tree`, inside `jit`, on one mesh. JAX itself joins only meshes of Auto axes."""
    leaves = jax.tree.leaves(tree)
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in leaves)]
    explicit = [mesh for mesh in meshes if mesh.explicit_axes]
    if not explicit:
        return tree
    home = explicit[0] if meshes[0].empty else meshes[0]

    def move(x: jax.Array) -> jax.Array:
        mesh = jax.typeof(x).sharding.mesh
        stays = mesh.empty or mesh == home
        return x if stays else jax.sharding.reshard(x, NamedSharding(home, jax.P()))

    return jax.tree.map(move, tree)


def scalars_may_move(*operands: Any) -> contextlib.AbstractContextManager[Any]:
    """Lets host scalars, such as tolerances, past a transfer guard. A host array still trips it."""
    if any(isinstance(x, np.ndarray) and x.ndim and x.nbytes for x in operands):
        return contextlib.nullcontext()
    return jax.transfer_guard_host_to_device("allow")


def _pinned(x: Any) -> tuple[Any, ...]:
    """The devices that `x` is committed to, in order, since `jit` refuses two orders."""
    if not isinstance(x, jax.Array) or isinstance(x, jax.core.Tracer) or not x.committed:
        return ()
    sharding = x.sharding
    return tuple(sharding.mesh.devices.flat if isinstance(sharding, NamedSharding) else x.devices())


def _ambient() -> tuple[Any, ...]:
    """The devices of `jax.set_mesh`, on which every computation then runs."""
    if jax.sharding.get_abstract_mesh().empty:
        return ()
    with jax.core.eval_context():  # `get_mesh` refuses to run inside a trace.
        mesh = jax.sharding.get_mesh()
    return () if mesh.empty else tuple(mesh.devices.flat)
