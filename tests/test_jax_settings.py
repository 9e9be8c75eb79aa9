"""Every part of the library under JAX's debugging switches, and mapped over an explicit mesh."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from jgpu.compat import curand, torch

# Each is a function of one small integer, which is its only mapped input.
CALLS = {
    "stream": lambda i: jgpu.bits(jgpu.key(0), 3, stream=i),
    "position": lambda i: jgpu.bits(jgpu.key(0), 3, offset=jgpu.position((i, 1), (8, 8))),
    "bound": lambda i: jgpu.uniform(jgpu.key(0), 3, maxval=i + 1),
    "torch": lambda i: torch.normal(torch.generator(0, device="cuda"), 3, std=i)[0],
    "offset": lambda i: torch.uniform(torch.generator(0, device="cuda", offset=4 * i), 3)[0],
    "curand": lambda i: curand.normal(curand.generator(0, algorithm="philox"), 3, std=i)[0],
    "compare": lambda i: jgpu.compare(jnp.full(3, i), jnp.arange(3)).mismatches,
    "tolerance": lambda i: jgpu.allclose(jnp.arange(3.0), 0, atol=i.astype(float)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.every_jax
def test_vmap_over_an_explicitly_sharded_argument_equals_the_loop(name):
    expected = [CALLS[name](i) for i in jnp.arange(4)]
    mesh = jax.make_mesh((4,), ("x",), devices=jax.devices("cpu")[:4])
    with jax.set_mesh(mesh):
        actual = jax.jit(jax.vmap(CALLS[name]))(jax.device_put(np.arange(4), jax.P("x")))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-5)


@pytest.mark.parametrize("name", ["bound", "torch", "tolerance"])
def test_hunting_for_nans_finds_none_in_jgpu(name):
    expected = CALLS[name](jnp.int32(2))
    with jax.debug_nans(True), jax.disable_jit():
        np.testing.assert_array_equal(CALLS[name](jnp.int32(2)), expected)


def test_a_fill_uses_its_key_once():
    with jax.debug_key_reuse(True):
        first, second = jax.jit(jgpu.fill_normal)(jgpu.key(0), [jnp.zeros(3)] * 2)
    assert (first != second).all()
