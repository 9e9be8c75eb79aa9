"""Arrays large enough for the early exit and the search by rows, whole and sharded."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jgpu


def ones_but(shape, place, value=3):
    x = np.ones(shape, np.float32)
    x.flat[place] = value
    return x


@pytest.mark.parametrize("shape", [(2**22,), (2049, 2051)])
def test_one_difference_is_found_wherever_it_is(shape):
    size, ones = math.prod(shape), jnp.ones(shape)
    assert jgpu.allclose(ones, ones)
    assert jgpu.compare(ones, ones).leaves[""].worst_index == (0,) * len(shape)
    for place in [0, size // 256 - 1, size // 256, 2**22 - 1, size - 1]:
        x = ones_but(shape, place)
        assert not jgpu.allclose(x, ones)
        leaf = jgpu.compare(x, ones).leaves[""]
        assert (leaf.mismatches, leaf.max_abs) == (1, 2)
        assert leaf.worst_index == np.unravel_index(place, shape)


def test_figures_agree_with_numpy():
    a, b = np.random.default_rng(0).integers(1, 1000, (2, 2049, 2051)).astype(np.float32)
    report, gaps = jgpu.compare(a, b), abs(a - b)
    assert report.mismatches == (a != b).sum()
    assert report.max_abs == gaps.max()
    assert float(report.max_rel) == pytest.approx((gaps / b).max(), 1e-6)
    assert report.leaves[""].worst_index == np.unravel_index(gaps.argmax(), a.shape)
    a[::2, -1] = np.nan
    assert "1,025 NaN in a" in str(jgpu.compare(a, b))


@pytest.mark.parametrize("function", [jgpu.allclose, jgpu.compare])
@pytest.mark.parametrize("shape", [(2**26,), (8191, 8193)])
def test_no_full_size_temporary_even_for_computed_operands(function, shape):
    x = jax.ShapeDtypeStruct(shape, np.float32)
    compiled = jax.jit(lambda a, b: function(2 * a, b)).lower(x, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 2**20
    # On a GPU, either would make the host wait.
    assert not re.search(r" (conditional|while)\(", compiled.as_text())


def test_vmap_gives_each_member_its_own_answer():
    batch = np.stack([ones_but(2**22, place, value) for place, value in [(0, 3), (0, 1), (-1, 3)]])
    ok, report = jax.jit(jax.vmap(lambda x: (jgpu.allclose(x, 1), jgpu.compare(x, 1))))(batch)
    assert ok.tolist() == report.ok.tolist() == [False, True, False]
    assert report.leaves[""].worst_index[0].tolist() == [0, 0, 2**22 - 1]


def test_allclose_ends_a_while_loop():
    def root(x):
        return lax.while_loop(lambda r: ~jgpu.allclose(r * r, x), lambda r: (r + x / r) / 2, x)

    assert jax.jit(jax.vmap(root))(np.float32([4, 81])).tolist() == pytest.approx([2, 9], 1e-5)


def test_comparisons_may_steer_a_differentiated_function():
    def f(x):
        return jnp.where(jgpu.allclose(x, 1.0) & jgpu.compare(x, 1.0).ok, 2 * x, 3 * x).sum()

    assert jax.jit(jax.grad(f))(np.float32([1, 1])).tolist() == [2, 2]


def test_allclose_sends_nothing_to_the_host():
    x = {"u": jnp.ones(3), "v": jnp.arange(3)}
    with jax.transfer_guard_device_to_host("disallow"):
        result = jgpu.allclose(x, x)
    assert isinstance(result, jax.Array)
    assert (result.shape, result.dtype) == ((), bool)


def test_symbolic_shapes_export():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    both = jax.jit(lambda x: (jgpu.allclose(x, 1), jgpu.compare(x, 1).max_abs))
    assert jax.export.export(both)(x).call(np.float32([1, 4])) == (False, 3)


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def mesh(request):
    return jax.make_mesh((2, 4), ("i", "j"), (request.param,) * 2, devices=jax.devices("cpu"))


@pytest.mark.parametrize("function", [jgpu.allclose, jgpu.compare])
def test_sharded_arrays_are_not_gathered(function, mesh):
    def shard(x):
        return jax.device_put(x, NamedSharding(mesh, P("i", "j")))

    ones = shard(np.ones((2048, 2048), np.float32))
    compiled = jax.jit(function).lower(ones, ones).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**16
    assert not re.search("collective-permute|all-to-all", compiled.as_text())
    assert compiled(ones, ones)
    for place in [0, 3_000_000, 2**22 - 1]:
        result = compiled(shard(ones_but(ones.shape, place, np.nan)), ones)
        assert not result
        if function is jgpu.compare:
            assert result.leaves[""].worst_index == divmod(place, 2048)
            assert np.isnan(result.max_abs)


def test_large_arrays_take_an_array_of_tolerances():
    x, atol = ones_but((2048, 2048), [5, 2**22 - 1]), np.zeros(2048, np.float32)
    atol[5] = 2
    assert not jgpu.allclose(x, 1, 0, atol)
    assert jgpu.compare(x, 1, 0, atol).leaves[""].worst_index == (2047, 2047)
    atol[-1] = 2
    assert jgpu.allclose(x, 1, 0, atol)


def test_sharded_arrays_take_an_array_of_tolerances(mesh):
    x = jax.device_put(ones_but((8, 8), [9, 10]), NamedSharding(mesh, P("i", "j")))
    atol = jax.device_put(ones_but(8, 1), NamedSharding(mesh, P("i")))
    assert jgpu.compare(x, 1, 0, atol).leaves[""].worst_index == (1, 2)


def test_a_sharded_array_compares_with_a_host_array(mesh):
    x = ones_but((8, 8), 9)
    sharded = jax.device_put(x, NamedSharding(mesh, P("i", "j")))
    assert jgpu.isclose(sharded, 1).sharding.is_equivalent_to(sharded.sharding, 2)
    assert jgpu.compare({"x": x, "y": 1}, {"x": sharded, "y": 1})


def test_vmap_over_a_sharded_axis(mesh):
    x = jax.device_put(ones_but((2, 8), 9), NamedSharding(mesh, P("i")))
    assert jax.vmap(lambda x: jgpu.allclose([x, x], 1))(x).tolist() == [True, False]
    assert jax.vmap(lambda x: jgpu.compare([x, x], 1))(x).mismatches.tolist() == [0, 2]


def test_arrays_on_different_devices_are_compared():
    here, there = (jax.device_put(ones_but(4, 1), device) for device in jax.devices("cpu")[:2])
    assert jgpu.allclose([here, there], [there, here])
    assert jgpu.compare([here, there], [there, 2 * here]).mismatches == 4


def test_each_shard_compares_alone_inside_shard_map(mesh):
    def local(x):
        return jgpu.allclose(x, 1)[None], jgpu.compare(x, 1).mismatches[None]

    x = jax.device_put(ones_but(2**23, 2**22), NamedSharding(mesh, P("i")))
    ok, mismatches = jax.jit(jax.shard_map(local, mesh=mesh, in_specs=P("i"), out_specs=P("i")))(x)
    assert (ok.tolist(), mismatches.tolist()) == ([True, False], [0, 1])


def test_counts_are_wide_enough_for_their_size():
    def count_type(*sizes):
        tree = [jax.ShapeDtypeStruct((size,), np.int8) for size in sizes]
        return jax.eval_shape(lambda x: jgpu.compare(x, 0).mismatches, tree).dtype

    assert count_type(2**30) == np.int32
    assert count_type(2**30, 2**30) == np.uint32
    assert count_type(2**32) == np.int64


@pytest.mark.gpu
def test_counts_and_indices_are_right_past_2_to_the_32():
    shape = (5, 2**30)
    x = jax.jit(lambda: jnp.ones(shape, np.int8).at[4, 7].set(9))()
    assert not jgpu.allclose(x, 1)
    report = jgpu.compare(x, 0)
    assert report.mismatches == report.size == 5 * 2**30
    assert report.leaves[""].worst_index == (4, 7)
