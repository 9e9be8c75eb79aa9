import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jgpu


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_the_vector_lies_along_the_axis(axis, maybe_jit):
    vector = np.array([5, 6, 7], np.int8)
    got = maybe_jit(lambda v: jgpu.broadcast(v, (3, 3, 3), axis))(vector)
    assert_array_equal(got, vector[np.indices((3, 3, 3))[axis]], strict=True)


@pytest.mark.parametrize("value", [np.float16(2), np.full((1, 1, 1), 2, np.float16)])
def test_one_element_fills_the_shape(value, maybe_jit):
    got = maybe_jit(lambda v: jgpu.broadcast_scalar(v, (2, 3)))(value)
    assert_array_equal(got, np.full((2, 3), 2, np.float16), strict=True)


def test_a_python_scalar_adopts_the_dtype_it_meets():
    assert (jgpu.broadcast_scalar(2.0, 3) * jnp.ones(3, jnp.bfloat16)).dtype == jnp.bfloat16


@pytest.mark.parametrize(("have", "want"), [((), (2,)), ((3, 1), (2, 3, 4)), ((1,), (2, 0))])
def test_broadcast_to_follows_numpy(have, want):
    x = np.random.default_rng(0).random(have, np.float32)
    assert_array_equal(jgpu.broadcast_to(x, want), np.broadcast_to(x, want), strict=True)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (0, 2)])
@pytest.mark.parametrize("counts", [(4, 1), (2, 3), (0, 2)])
def test_repmat_is_numpys_tile(shape, counts):
    x = np.random.default_rng(0).random(shape, np.float32)
    assert_array_equal(jgpu.repmat(x, *counts), np.tile(x, counts), strict=True)


@pytest.mark.parametrize("shape", [2, [2], (np.int64(2),), np.array([2]), np.uint8(2)])
def test_every_spelling_of_a_shape_works(shape):
    assert jgpu.broadcast([1, 2], shape, 0).tolist() == [1, 2]


REPEATS = {
    "broadcast": lambda v, n: jgpu.broadcast(v, (n, v.size), 1),
    "broadcast_scalar": lambda v, n: jgpu.broadcast_scalar(v[:1], (n, v.size)),
    "broadcast_to": lambda v, n: jgpu.broadcast_to(v, (n, v.size)),
    "repmat": lambda v, n: jgpu.repmat(v, n),
    "repmat of a matrix": lambda v, n: jgpu.repmat(v.reshape(2, -1), n // 2, 2),
}


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_repeats_fuse_into_their_consumer(repeat):
    v, x = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(1024,), (1024, 1024)])
    compiled = jax.jit(lambda v, x: x * repeat(v, 1024)).lower(v, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 4096


@pytest.mark.parametrize("name", REPEATS)
def test_the_gradient_counts_the_copies_under_vmap(name):
    got = jax.jit(jax.vmap(jax.grad(lambda v: REPEATS[name](v, 6).sum())))(np.ones((3, 2), "f4"))
    assert got.tolist() == [[12, 0] if name == "broadcast_scalar" else [6, 6]] * 3


def test_symbolic_shapes_export():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int32)
    square = jax.jit(lambda v: jgpu.repmat(v, v.size) - jgpu.broadcast(v, v.shape * 2, 0))
    assert jax.export.export(square)(spec).call(np.int32([1, 3])).tolist() == [[0, 2], [-2, 0]]


@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        ("broadcast", ([1, 2, 3], (3, 4), 1), ValueError, r"shape\[1\] is 4. Did you mean axis=0"),
        ("broadcast", ([1], (3, 4), 1), ValueError, "has 1 elements"),
        ("broadcast", ([[1]], (1, 1), 0), ValueError, "must be 1-D"),
        ("broadcast", ([1], (1, 1), 2), ValueError, "axis is 2.*from -2 to 1"),
        ("broadcast", ([1], (1, -2), 0), ValueError, r"shape\[1\] is -2"),
        ("broadcast", ([1], (1, 2.0), 0), TypeError, r"shape\[1\] is 2.0"),
        ("broadcast", ([1], (1,), None), TypeError, "axis is None"),
        ("broadcast_scalar", ([1, 2], 2), ValueError, "one element"),
        ("broadcast_scalar", ([], 2), ValueError, "one element"),
        ("broadcast_scalar", ("1", 2), TypeError, "value is '1'"),
        ("broadcast_scalar", (None, 2), TypeError, "value is None"),
        ("broadcast_to", ([1, 2], (2, 3)), ValueError, "axis=0"),
        ("broadcast_to", ([[1]], 1), ValueError, "does not broadcast"),
        ("broadcast_to", ([[1], [2, 3]], 2), TypeError, "rectangular"),
        ("repmat", ([1], -1), ValueError, "rows is -1"),
        ("repmat", ([1], 1, -1), ValueError, "cols is -1"),
        ("repmat", ([1], True), TypeError, "rows is True"),
        ("repmat", ([[[1]]], 1), ValueError, "jnp.tile"),
        ("repmat", (np.array([2**32]), 1), ValueError, "4294967296.*int32.*jax_enable_x64"),
        ("repmat", ([1e39], 1), ValueError, "1e.39.*float32"),
    ],
)
def test_bad_arguments_are_explained(function, args, error, message):
    with pytest.raises(error, match=f"jgpu.{function}: .*{message}"):
        getattr(jgpu, function)(*args)


def test_a_traced_count_is_explained():
    with pytest.raises(TypeError, match=r"jgpu\.repmat: rows is a traced.*static_argnums"):
        jax.jit(jgpu.repmat)(np.ones(2), 3)
