import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgpu
from tests import model

SEED = 4


@pytest.mark.parametrize("distribution", ["uniform", "normal", "lognormal"])
def test_leaf_n_is_drawn_from_stream_plus_n(distribution, maybe_jit):
    like = {"w": [jnp.ones((2, 3), "bfloat16"), None], "b": np.ones((), np.float32)}
    fill = getattr(jgpu, f"fill_{distribution}")

    @maybe_jit
    def draw(like, stream):
        return fill(jgpu.key(SEED), like, offset=7, stream=stream)

    actual = draw(like, np.uint32(2**32 - 1))
    assert jax.tree.structure(actual) == jax.tree.structure(like)
    assert (actual["b"].dtype, actual["w"][0].dtype) == ("float32", "bfloat16")
    model.assert_matches(actual["b"], distribution, SEED, model.positions((), 7), 2**32 - 1)
    model.assert_matches(actual["w"][0], distribution, SEED, model.positions((2, 3), 7), 0)


def test_parameters_may_be_prefix_trees(implementation):
    leaf = jax.ShapeDtypeStruct((3,), np.float32)
    like, mean = {"a": (leaf, leaf), "b": leaf}, {"a": (1.0, np.arange(3)), "b": 2.0}
    options = {"mean": mean, "std": {"a": 0.5, "b": 0}, "implementation": implementation}
    actual = jax.tree.leaves(jgpu.fill_normal(jgpu.key(SEED), like, **options))
    z = [model.normal(SEED, model.positions(3), stream) for stream in range(2)]
    expected = [1 + z[0] / 2, np.arange(3) + z[1] / 2, np.full(3, 2)]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_template_is_not_read_and_has_no_gradient():
    def total(like):
        return jgpu.fill_normal(jgpu.key(SEED), like).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(jnp.full(3, np.nan))
    np.testing.assert_allclose(value, model.normal(SEED, model.positions(3)).sum(), atol=1e-5)
    assert not gradient.any()


X = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("like", "options", "message"),
    [
        ({"a": [X, np.arange(3, dtype="i4")]}, {}, "like['a'][1] is a numpy.ndarray of int32[3]"),
        ({"a": 1.5}, {}, "like['a'] is 1.5"),
        ({"a": X}, {"std": {"b": 1}}, "std is {'b': *}, but like is {'a': *}"),
        ({"a": [X]}, {"std": {"a": [1, 2]}}, "std['a'] is [*, *], but like['a'] is [*]"),
        ({"a": X}, {"mean": {"a": [1, 2, 3]}}, "but like['a'] is a leaf"),
        ({"a": X}, {"mean": None}, "mean is None"),
        ({"a": X}, {"std": {"a": -1}}, "at like['a']: std is -1"),
        ({"a": X}, {"mean": np.ones(4)}, "at like['a']: mean has shape (4,)"),
    ],
)
def test_a_bad_tree_is_named_by_its_path(like, options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        jgpu.fill_normal(jgpu.key(0), like, **options)


def test_members_with_keys_of_their_own_share_no_noise_as_neighbouring_streams_do():
    key, like, members = jgpu.key(SEED), [X, X], jnp.arange(3)
    by_stream = jax.vmap(lambda i: jgpu.fill_normal(key, like, stream=i))(members)
    np.testing.assert_array_equal(by_stream[1][:-1], by_stream[0][1:])
    by_key = jax.vmap(lambda i: jgpu.fill_normal(jax.random.fold_in(key, i), like))(members)
    assert len(np.unique(by_key)) == 18
