"""On eight CPU devices, whatever the default backend is."""

import contextlib
import functools
import math
import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import jgpu
from tests import kernels, model

SEED = 6
COLLECTIVES = re.compile("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")
TYPES = {
    "auto": (AxisType.Auto, AxisType.Auto),
    "explicit": (AxisType.Explicit, AxisType.Explicit),
    "mixed": (AxisType.Explicit, AxisType.Auto),
}


@pytest.fixture(autouse=True)
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(params=TYPES)
def mesh(request):
    return jax.make_mesh((4, 2), ("x", "y"), TYPES[request.param], devices=jax.devices("cpu"))


def run_locally(function, sharding, *args, loops=False):
    """The result, once the program is shown to hold no collective and no array beyond a shard.

    Devices that run `loops` agree on one scalar, which says whether to go on.
    """
    compiled = jax.jit(function).lower(*args).compile()
    result, text = compiled(*args), compiled.as_text()
    assert result.sharding.is_equivalent_to(sharding, result.ndim)
    assert not COLLECTIVES.search(
        re.sub(r"all-reduce(?!\()|\[\] all-reduce", "", text) if loops else text
    )
    shapes = re.findall(r"= \w+\[([\d,]+)\]", text)
    largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
    assert largest == math.prod(sharding.shard_shape(result.shape))
    return result


@pytest.mark.parametrize(
    ("trial", "spec"),
    list(
        enumerate([P(("x", "y")), P(None, "x", "y"), P("y", None, "x"), P(None, None, ("x", "y"))])
    ),
)
def test_sharded_equals_unsharded_with_no_collective(mesh, trial, spec):
    rng = np.random.default_rng(trial)
    sharding = NamedSharding(mesh, spec)
    parts = [8 // n for n in sharding.shard_shape((8, 8, 8))]
    shape = tuple(int(n) * k for n, k in zip(rng.choice([3, 5, 7], 3), parts, strict=True))
    offset = 2 ** (32 + 2 * (trial % 2)) - int(rng.integers(25)) * (4 if trial < 2 else 1)

    def draw(key):
        return jgpu.normal(key, shape, offset=offset, out_sharding=sharding)

    actual = run_locally(draw, sharding, jgpu.key(SEED))
    model.assert_matches(actual, "normal", SEED, model.positions(shape, offset))


def test_a_large_draw_of_whole_blocks_stays_local(mesh):
    sharding = NamedSharding(mesh, P("y", "x"))
    draw = functools.partial(jgpu.normal, shape=(6, 96), out_sharding=sharding)
    actual = run_locally(draw, sharding, jgpu.key(SEED))
    model.assert_matches(actual, "normal", SEED, model.positions((6, 96)))


def test_a_partition_spec_uses_the_mesh_that_is_set(mesh):
    with jax.set_mesh(mesh):
        actual = jgpu.uniform(jgpu.key(SEED), (8, 6), out_sharding=P("x", "y"))
    assert actual.sharding.is_equivalent_to(NamedSharding(mesh, P("x", "y")), 2)
    model.assert_matches(actual, "uniform", SEED, model.positions((8, 6)))


def test_noise_and_its_gradient_follow_a_sharded_mean(mesh):
    sharding = NamedSharding(mesh, P("y", "x"))
    x = jax.device_put(np.ones((10, 28), np.float32), sharding)
    z = model.normal(SEED, model.positions(x.shape))
    actual = run_locally(lambda x: jgpu.normal(jgpu.key(SEED), mean=x, std=0.5), sharding, x)
    np.testing.assert_allclose(actual, 1 + z / 2, atol=1e-5)
    with jax.set_mesh(mesh):
        gradient = jax.grad(lambda x: (x * jgpu.normal(jgpu.key(SEED), std=x)).sum())
        np.testing.assert_allclose(run_locally(gradient, sharding, x), 2 * z, atol=2e-5)


def test_a_fill_keeps_its_template_s_sharding(mesh):
    sharding = NamedSharding(mesh, P("y", "x"))
    like = jax.device_put(np.ones((10, 28), np.float32), sharding)
    key = jgpu.key(SEED)
    for actual in (
        jgpu.fill_normal(key, like),
        jgpu.fill_normal(key, jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=sharding)),
        run_locally(jgpu.fill_normal, sharding, key, like),
    ):
        assert actual.sharding.is_equivalent_to(sharding, 2)
        model.assert_matches(actual, "normal", SEED, model.positions(like.shape))


def test_a_fill_stays_on_its_template_s_device_without_pinning_a_jit(mesh):
    first, *_, last = jax.devices("cpu")
    like = jax.device_put(np.ones(8, np.float32), last)
    for key in jgpu.key(SEED), jax.device_put(jgpu.key(SEED), first):
        assert jgpu.fill_normal(key, like).devices() == {last}
    zeros = jax.device_put(np.zeros(8, np.float32), NamedSharding(mesh, P("x")))
    actual = jax.jit(lambda y: y + jgpu.fill_normal(jgpu.key(SEED), like))(zeros)
    model.assert_matches(actual, "normal", SEED, model.positions(8))


@pytest.mark.parametrize("mesh_is_set", [False, True])
def test_vmap_over_sharded_keys_stays_local(mesh, mesh_is_set):
    sharding = NamedSharding(mesh, P(("x", "y")))
    keys = jax.device_put(jax.vmap(jgpu.key)(jnp.arange(8)), sharding)
    with jax.set_mesh(mesh) if mesh_is_set else contextlib.nullcontext():
        actual = run_locally(jax.vmap(lambda key: jgpu.normal(key, (3, 32))), sharding, keys)
    for seed, row in enumerate(np.asarray(actual)):
        model.assert_matches(row, "normal", seed, model.positions((3, 32)))


def shard_by_shard(mesh, implementation=None):
    @jax.shard_map(mesh=mesh, in_specs=P(), out_specs=P("x", "y"))
    def draw(key):
        start = 3 * jax.lax.axis_index("x"), 7 * jax.lax.axis_index("y")
        offset = jgpu.tile(start, (12, 14))
        return jgpu.normal(key, (3, 7), std=1.0, offset=offset, implementation=implementation)

    return draw


def test_tiles_inside_shard_map_equal_the_whole(mesh):
    actual = run_locally(shard_by_shard(mesh), NamedSharding(mesh, P("x", "y")), jgpu.key(SEED))
    model.assert_matches(actual, "normal", SEED, model.positions((12, 14)))


def test_the_kernel_lowers_inside_shard_map_and_refuses_the_partitioner(mesh):
    kernels.require_mosaic()
    assert kernels.launches(shard_by_shard(mesh, "pallas"), jgpu.key(SEED)) == 1
    options = {"implementation": "pallas", "out_sharding": NamedSharding(mesh, P("x"))}
    with pytest.raises(ValueError, match="cannot split a kernel among devices"):
        kernels.launches(lambda key: jgpu.normal(key, 8, **options), jgpu.key(SEED))


WORKER = """
import sys, jax, numpy as np, jgpu
address, rank, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
sharding = jax.NamedSharding(jax.make_mesh((4,), ("x",)), jax.P(None, "x"))
x = jgpu.normal(jgpu.key(6), (3, 20), offset=2**32 - 9, out_sharding=sharding)
np.savez(f"{folder}/{rank}", **{str(s.index[1].start): s.data for s in x.addressable_shards})
"""


@pytest.mark.every_jax
def test_two_processes_each_draw_their_own_shards(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, address, r, tmp_path]) for r in "01"]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    shards = {}
    for rank in "01":
        with np.load(tmp_path / f"{rank}.npz") as saved:
            assert len(saved) == 2
            shards.update(saved)
    actual = np.concatenate([shards[str(column)] for column in range(0, 20, 5)], axis=1)
    model.assert_matches(actual, "normal", SEED, model.positions((3, 20), 2**32 - 9))


def test_the_sharding_in_an_array_s_type_will_do_with_or_without_a_mesh(mesh, maybe_jit):
    @maybe_jit
    def noise(tree):
        return optax.tree.random_like(jgpu.key(SEED), tree, sampler=jgpu.normal)

    x = jnp.ones((8, 6))
    (key,) = jax.random.split(jgpu.key(SEED), 1)
    high, low = jax.random.key_data(key).tolist()
    with jax.set_mesh(mesh):
        sharded = noise({"w": jax.device_put(x, P("x"))})
    for actual in noise({"w": x}), sharded:
        model.assert_matches(actual["w"], "normal", high << 32 | low, model.positions(x.shape))
