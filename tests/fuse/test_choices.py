"""What the pass fuses at full size, and what it leaves and why. Nothing here runs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jgpu
from tests import kernels

N = 2**24
KEY = jgpu.key(0)
HALF, SINGLE, MASK = (jax.ShapeDtypeStruct((N,), t) for t in (jnp.bfloat16, jnp.float32, bool))
pytestmark = pytest.mark.usefixtures("on_an_h100")


def noisy(key, x):
    return x + jgpu.normal(key, x.shape, x.dtype)


def launches(function, *args, **options):
    traced = jax.jit(function, **options).trace(*args)
    return traced.lower(lowering_platforms=("cuda",)).as_text().count("custom_call @mosaic_gpu")


@pytest.mark.parametrize(
    ("function", "x", "said"),
    [
        (noisy, HALF, "one kernel, with add"),
        (lambda k, x: jgpu.normal(k, mean=x), HALF, "one kernel, with"),
        (lambda k, x: jgpu.normal(k, (N // 8, 8)) @ jnp.ones((8, 2)), None, "one kernel, alone"),
        (noisy, SINGLE, "XLA, because memory sets its speed"),
        (lambda k, x: jgpu.normal(k, 1000).sum(), None, "XLA, because it is too small"),
        (lambda k, x: jnp.tan(jgpu.normal(k, N)), None, "XLA fuses the `tan` after it"),
        (lambda k, x: noisy(k, x[::-1]), HALF, "XLA fuses the `rev` before it"),
        (lambda k, x: (z := jgpu.normal(k, N)) - z.mean(), None, "XLA fuses the `sub` after it"),
        (lambda k, x: jgpu.normal(k, N) > 0, None, "one kernel, with gt"),
        (lambda k, x: x & (jgpu.normal(k, N) > 0), MASK, "another pass to read its bools"),
        (lambda k, x: jgpu.randint(k, N, 0, 9), None, "XLA is as fast at integers"),
        (lambda k, x: jgpu.normal(k, (N, 17)).sum(1), None, "rows of 17, too short"),
        (lambda k, x: jgpu.normal(k, (2, N)).sum(0), None, "reduces only 2 values"),
        (jgpu.fill_normal, SINGLE, "one kernel, alone"),
        (lambda k, x: jgpu.normal(k, N, implementation="xla").sum(), None, "implementation='xla'"),
        (lambda k, x: jax.random.normal(k, (N,)).sum(), None, "no draw of jgpu's"),
    ],
)
def test_explain_says_what_is_lowered(function, x, said):
    assert said in jgpu.explain(function, KEY, x)
    assert launches(jgpu.fuse(function), KEY, x) == ("one kernel" in said)


@pytest.mark.slow
def test_a_large_draw_that_loops_gets_its_own_kernel():
    def gamma(size):
        return lambda key: jgpu.gamma(key, 2.5, size).sum()

    assert "its own kernel" in jgpu.explain(gamma(N), KEY)
    assert [launches(jgpu.fuse(gamma(size)), KEY) for size in (N, 4096)] == [1, 0]
    assert launches(gamma(N), KEY) == 0


def test_an_array_that_may_be_updated_in_place_is_left_to_xla():
    def in_a_loop(key, x):
        return lax.while_loop(lambda x: x[0] < 9, functools.partial(jgpu.fuse(noisy), key), x)

    assert launches(jgpu.fuse(noisy), KEY, HALF, donate_argnums=1) == 0
    assert launches(in_a_loop, KEY, HALF) == launches(jgpu.fuse(in_a_loop), KEY, HALF) == 0


def test_the_pass_sees_through_calls_and_into_branches():
    @jax.custom_jvp
    def double(z):
        return 2 * z

    double.defjvp(lambda primals, tangents: (double(*primals), 2 * tangents[0]))

    def total(key):
        return jax.checkpoint(lambda z: jax.jit(double)(z).sum())(jgpu.fuse(jgpu.normal)(key, N))

    def function(key):
        return lax.cond(jgpu.bernoulli(key), total, lambda _: 0.0, key)

    assert "one kernel, with mul, reduce_sum" in jgpu.explain(function, KEY)
    assert launches(jgpu.fuse(function), KEY) == 1


def test_a_loop_that_is_not_elementwise_has_its_body_fused():
    def function(key):
        def step(total, key):
            return total + jgpu.normal(key, N).sum(), None

        return lax.scan(step, 0.0, jax.random.split(key, 4))

    loop, body = jgpu.explain(function, KEY).splitlines()[1:]
    assert "stays one, because its body has `reduce_sum`" in loop
    assert "one kernel, with reduce_sum" in body


@pytest.mark.parametrize("outside", [False, True])
def test_a_transform_on_either_side_leaves_the_kernel_in_place(outside):
    def loss(scale, key):
        return jnp.tanh(scale * jgpu.normal(key, N)).sum()

    def both(transform):
        return transform(jgpu.fuse(loss)) if outside else jgpu.fuse(transform(loss))

    assert launches(both(jax.vmap), jnp.ones(2), jax.random.split(KEY)) == 1
    assert (
        launches(both(lambda f: lambda s, k: jax.jvp(lambda s: f(s, k), [s], [s])), 1.0, KEY) == 1
    )


@pytest.mark.parametrize("outside", [False, True])
def test_each_shard_of_a_shard_map_has_a_kernel_and_a_partitioned_program_none(outside):
    mesh = jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])

    def total(key):
        def step(x, key):
            return x + jgpu.normal(key, N, stream=index), None

        index = lax.axis_index("x")
        start = lax.pcast(jnp.zeros(N), "x", to="varying")
        return lax.scan(step, start, jax.random.split(key, 3))[0]

    mapped = functools.partial(jax.shard_map, mesh=mesh, in_specs=jax.P(), out_specs=jax.P("x"))
    with jax.set_mesh(mesh):
        key = jgpu.key(0)
        function = jgpu.fuse(mapped(total)) if outside else mapped(jgpu.fuse(total))
        assert launches(function, key) == 1
        assert launches(jgpu.fuse(lambda key: jgpu.normal(key, N).sum()), key) == 0


def test_shard_map_and_remat_keep_their_types_and_get_their_constants():
    mesh = jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])
    weigh = jax.jit(lambda x: x * np.arange(1024, dtype=np.float32)[None])

    def loss(scale, key):
        return jnp.sin(weigh(scale * jgpu.normal(key, (N // 1024, 1024)))).sum()

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("x")), out_specs=jax.P("x"))
    def each(key, x):
        total, _ = lax.scan(lambda c, y: (c + y, None), jnp.zeros_like(x[0]), x)
        return total + loss(x[0, 0], key)

    assert launches(jax.grad(jgpu.fuse(jax.checkpoint(loss))), 1.0, KEY) == 1
    with jax.set_mesh(mesh):
        x = jax.device_put(np.ones((4, 8), np.float32), jax.P("x"))
        assert launches(jgpu.fuse(each), jgpu.key(0), x) == 1


def test_a_loop_that_would_store_too_much_for_its_steps_stays_a_loop():
    def function(steps, key):
        def step(x, key):
            return x + jgpu.normal(key, x.shape) + jgpu.normal(key, (1, 2**18), stream=1), None

        return lax.scan(step, jnp.zeros((16, 2**18)), jax.random.split(key, steps))

    assert "for all 8 steps" in jgpu.explain(functools.partial(function, 8), KEY)
    assert "stays one" in jgpu.explain(functools.partial(function, 20_000), KEY)


def test_the_leak_checker_finds_nothing():
    with jax.checking_leaks():
        assert launches(jgpu.fuse(lambda key: jgpu.normal(key, N).sum()), KEY) == 1


def test_a_kernel_that_does_not_lower_is_left_out(monkeypatch):
    def broken(*_):
        raise NotImplementedError("no such rule")

    monkeypatch.setattr("jgpu._fuse.tiles.exact", broken)
    function = jgpu.fuse(lambda key: jnp.exp(jgpu.normal(key, N)).sum())
    assert "does not lower: NotImplementedError: no such rule" in jgpu.explain(function, KEY)
    assert kernels.launches(function, KEY) == 0


def test_a_kernel_that_fails_its_self_check_is_left_out(monkeypatch):
    monkeypatch.setattr("jgpu._engine.support.why_unchecked", lambda job: "it failed")
    assert launches(jgpu.fuse(noisy), KEY, HALF) == 0
