"""Operands on different devices and meshes, and under a transfer guard."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding

import jgpu

X = np.float32([1, 2, 3, 4])
Y = np.float32([1, 2, 3, 9])


def mesh(name):
    devices = jax.devices("cpu")[:2]
    kind = AxisType.Explicit if "explicit" in name else AxisType.Auto
    return Mesh(devices[::-1] if "reversed" in name else devices, ("i",), axis_types=(kind,))


def put(x, name):
    if name == "pinned":
        return jax.device_put(x, jax.devices("cpu")[1])
    spec = jax.P() if "replicated" in name else jax.P("i")
    return jax.device_put(x, NamedSharding(mesh(name), spec))


def check(a, b, wrap=lambda function: function):
    assert wrap(jgpu.isclose)(a, b).tolist() == [True, True, True, False]
    assert wrap(jgpu.allclose)([a, b], [a, b])
    assert not wrap(jgpu.allclose)([a, b], [a, a])
    assert wrap(jgpu.compare)([a, b], [b, b]).max_abs == 5


def test_meshes_in_opposite_device_order():
    check(put(X, "auto"), put(Y, "reversed auto"))


def test_auto_and_explicit_leaves_in_one_tree(maybe_jit):
    check(put(X, "auto"), put(Y, "replicated explicit"), maybe_jit)


@pytest.mark.parametrize(
    ("ambient", "other"), [("explicit", "pinned"), ("explicit", "auto"), ("auto", "explicit")]
)
def test_an_operand_that_is_not_on_the_mesh_that_is_set(ambient, other):
    a, b = put(X, ambient), put(Y, other)
    with jax.set_mesh(mesh(ambient)):
        check(a, b)
        assert jax.jit(lambda: jgpu.allclose(b, b))()


def test_arrays_on_the_device_pass_a_transfer_guard():
    x, count = put(X, "auto"), jax.device_put(np.int32(3))
    with jax.transfer_guard("disallow"):
        results = [jgpu.isclose(x, x), jgpu.allclose(x, x), jgpu.allclose(x, 2, atol=2)]
        results += [jgpu.allclose([x, count], [x, count]), jgpu.compare([x, count], [x, count]).ok]
        jgpu.assert_close([x, count], [x, count])
        with pytest.raises(AssertionError, match="3 of 4 elements differ"):
            jgpu.assert_close(x, 1)
    assert all(result.all() for result in results)


def test_a_host_array_still_trips_a_transfer_guard():
    x = jax.device_put(X)
    with jax.transfer_guard("disallow"), pytest.raises(RuntimeError, match="host-to-device"):
        jgpu.allclose(x, X)
