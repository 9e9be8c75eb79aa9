"""`fuse` is safe to add to any function, on any device."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from tests import model

KEY = jgpu.key(2)
Z = model.normal(2, model.positions(5))


def test_arguments_and_results_may_be_trees_keywords_and_static_values(maybe_jit):
    @jgpu.fuse
    def noisy(key, tree, *, how, scale=1.0):
        z = scale * jgpu.normal(key, 5)
        return {"x": tree["x"] + z if how == "add" else tree["x"] * z, "none": None}

    call = maybe_jit(noisy, static_argnames="how")
    tree = {"x": np.full(5, 3, np.float32)}
    np.testing.assert_allclose(call(KEY, tree, how="add", scale=2)["x"], 3 + 2 * Z, atol=1e-4)
    np.testing.assert_allclose(call(KEY, tree, how="mul")["x"], 3 * Z, atol=1e-4)
    assert noisy.__name__ == "noisy"


def test_a_number_is_traced_as_by_jit_unless_a_jit_outside_holds_it_static():
    traces = []

    @jgpu.fuse
    def scaled(key, scale):
        traces.append(scale)
        return scale * jgpu.normal(key, 5)

    for scale in 1.0, 2.0:
        np.testing.assert_allclose(scaled(KEY, scale), scale * Z, atol=1e-4)
    assert len(traces) == 1
    sized = jax.jit(jgpu.fuse(lambda n: jgpu.normal(KEY, n)), static_argnums=0)
    np.testing.assert_allclose(sized(5), Z, atol=1e-5)


def test_an_object_is_read_afresh_in_each_call(maybe_jit):
    scaled = jgpu.fuse(lambda key, settings: settings.scale * jgpu.normal(key, 5))
    settings = types.SimpleNamespace()
    for settings.scale in 1.0, 2.0:
        actual = maybe_jit(lambda key: scaled(key, settings))(KEY)
        np.testing.assert_allclose(actual, settings.scale * Z, atol=1e-4)


def test_a_closure_and_a_custom_derivative_are_kept():
    @jax.custom_vjp
    def reversed_gradient(x):
        return x

    reversed_gradient.defvjp(lambda x: (x, None), lambda _, g: (-g,))

    def loss(scale):
        return jgpu.fuse(lambda key: (reversed_gradient(scale) * jgpu.normal(key, 5)).sum())(KEY)

    for function in jax.grad(loss), jax.jit(jax.grad(jax.checkpoint(loss))):
        np.testing.assert_allclose(function(1.0), -Z.sum(), atol=1e-4)


@pytest.mark.parametrize("device", ["as it is", "with kernels"])
def test_effects_keep_their_order_and_references_work(device, request):
    if device == "with kernels":
        request.getfixturevalue("kernel"), request.getfixturevalue("always")
    seen = []

    @jgpu.fuse
    def report(key):
        z = 2 * jgpu.normal(key, 512)
        jax.debug.callback(lambda x: seen.append(float(x)), z[0], ordered=True)
        jax.debug.callback(lambda: seen.append(9), ordered=True)
        return z.max()

    @jgpu.fuse
    def update(key, ref):
        ref[...] += jgpu.normal(key, 5)

    report(KEY), jax.effects_barrier()
    np.testing.assert_allclose(seen, [2 * Z[0], 9], atol=1e-4)
    update(KEY, ref := jax.new_ref(jnp.ones(5)))
    np.testing.assert_allclose(ref[...], 1 + Z, atol=1e-5)


def test_a_fused_function_exports_with_a_symbolic_shape():
    function = jax.jit(jgpu.fuse(lambda key, x: x + jgpu.normal(key, x.shape)))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = jax.export.export(function, platforms=("cpu", "cuda"))(KEY, spec)
    np.testing.assert_allclose(exported.call(KEY, jnp.ones(5)), 1 + Z, atol=1e-5)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match=r"jgpu.fuse: function is an array of float32\[5\]"):
        jgpu.fuse(jgpu.normal(KEY, 5))
    with pytest.raises(TypeError, match=r"jgpu.explain: function is 3, which is not callable"):
        jgpu.explain(3)
