"""What may be compared with what."""

import collections
import dataclasses
import types

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jgpu

X = np.float32([1, 2, 3])
Point = collections.namedtuple("Point", "x y")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(default="", metadata={"static": True})


@pytest.mark.parametrize("mapping", [dict, collections.OrderedDict, types.MappingProxyType])
def test_mappings_match_by_key(mapping):
    a = {"u": X, "v": -X}
    assert jgpu.allclose(a, mapping({"v": -X, "u": X}))
    assert not jgpu.allclose(mapping({"v": X, "u": -X}), a)


def named_tuple(fields):
    return collections.namedtuple("Node", fields)


def dataclass(fields):
    return jax.tree_util.register_dataclass(dataclasses.make_dataclass("Node", fields.split()))


@pytest.mark.parametrize("node", [named_tuple, dataclass])
def test_fields_match_by_name(node, maybe_jit):
    first, second = node("x y z"), node("z x y")
    a = first(x=1, y=2, z=3)
    assert maybe_jit(jgpu.allclose)(a, second(x=1, y=2, z=3))
    assert not maybe_jit(jgpu.allclose)(a, second(1, 2, 3))
    got = jgpu.isclose(a, second(x=1, y=0, z=3))
    assert (type(got), got.x, got.y, got.z) == (first, True, False, True)


@pytest.mark.parametrize("node", [named_tuple, dataclass])
def test_other_names_match_by_position_unless_a_shared_one_has_moved(node):
    a = node("x y")(1, 2)
    assert jgpu.allclose(a, node("u v")(1, 2))
    assert jgpu.allclose(a, node("x v")(1, 2))
    with pytest.raises(ValueError, match=r"a\[0\] has the fields \(x, y\), but b.* \(y, z\)"):
        jgpu.allclose([a], [node("y z")(1, 2)])


def test_a_registered_sequence_is_opened_alike_on_both_sides():
    class Stack(collections.UserList):
        pass

    jax.tree_util.register_pytree_node(
        Stack, lambda s: (s.data[::-1], None), lambda _, items: Stack(items[::-1])
    )
    assert jgpu.allclose(Stack([X, -X]), Stack([X, -X]))
    assert not jgpu.allclose(Stack([X, -X]), Stack([-X, X]))


def test_keys_need_no_order():
    assert list(jgpu.compare({1: X, "1": X}, {"1": X, 1: X}).leaves) == ["[1]", "['1']"]


def test_isclose_keeps_the_first_structure():
    a = collections.OrderedDict(z=Point(X, None), a=[Layer(X), ()])
    got = jgpu.isclose(a, {"a": (Layer(X), []), "z": [X, None]})
    assert jax.tree.structure(got) == jax.tree.structure(a)
    assert list(jgpu.compare(a, a).leaves) == ["['z'].x", "['a'][0].weight"]


def test_a_list_of_numbers_is_an_array(maybe_jit):
    assert maybe_jit(jgpu.isclose)(X, [1.0, 2.0, 4.0]).tolist() == [True, True, False]
    assert maybe_jit(jgpu.allclose)(([1, 2, 3],), X[None])
    assert jgpu.isclose([1, 2], (1, 3)).tolist() == [True, False]
    assert jgpu.isclose([], []).shape == (0,)


def test_a_list_may_mix_arrays_and_numbers(maybe_jit, x64):
    x, isclose = jnp.asarray(X), maybe_jit(jgpu.isclose)
    assert isclose([x[1], 3.0, 4], x[::-1] + np.float32([-1, 1, 0])).tolist() == [True, True, False]
    assert isclose(X[None], [[1, 2.5, np.array(3)]]).tolist() == [[True, False, True]]
    assert isclose([x[0], True, 2j], np.complex64([1, 1, 2])).tolist() == [True, True, False]


def test_a_mixed_list_rounds_nothing():
    def equal(numbers, array):
        return jgpu.isclose(numbers, array, 0, 0).tolist()

    assert equal([jnp.float32(0.1), 0.1], np.float64([0.1, 0.1])) == [False, True]
    assert equal([jnp.float32(1e-40), 2**24 + 1], np.float32([0, 2**24])) == [False, False]
    assert equal([jnp.int8(-1), 2**62 + 1], np.int64([-1, 2**62 + 1])) == [True, True]
    large = [jnp.float32(0), 2**60, 2**60 + 1, 2**63 - 1]
    assert equal(large, np.float64([0, 2**60, 2**60, 2**63])) == [True, True, False, False]
    assert equal([ml_dtypes.float8_e4m3fn(1), np.int8(127)], np.int8([1, 127])) == [True, True]


ML_DTYPES = "float8_e4m3fnuz float8_e5m3fnu float6_e2m3fn float6_e3m2fn int1 uint1 bcomplex32"


@pytest.mark.parametrize("name", [name for name in ML_DTYPES.split() if hasattr(ml_dtypes, name)])
def test_the_types_of_ml_dtypes_are_compared(name):
    a, b = (np.array(x).astype(getattr(ml_dtypes, name)) for x in ([1, 1], [1, 4]))
    assert jgpu.isclose(a, b).tolist() == [True, False]
    with pytest.raises(AssertionError, match="1 of 2 elements differ"):
        jgpu.assert_close(b, a)


def test_a_type_that_xla_lacks_keeps_its_default_tolerances():
    jgpu.assert_close(np.array([1.125], ml_dtypes.float6_e2m3fn), [1.1])


def test_other_sequences_match_by_position():
    assert list(jgpu.compare([[1, 2], [3]], ([1, 2], [3])).leaves) == ["[0]", "[1]"]


def test_python_numbers_are_not_rounded():
    assert not jgpu.allclose([2**64 - 1, 1], [2**64 - 2, 1], 0, 0)
    assert jgpu.allclose(2**100, 2.0**100, 0, 0)
    for numbers in [[2**53 + 1, 0.5], [2**63 + 1, -1], 2**64 + 1, 10**400]:
        with pytest.raises(TypeError, match="No 64-bit dtype holds it"):
            jgpu.allclose(numbers, 0)


def test_byte_order_and_strides_do_not_matter():
    assert jgpu.allclose(X.astype(">f4"), np.float32([3, 2, 1])[::-1], 0, 0)


@pytest.mark.parametrize(("a", "b"), [((3,), (3, 1)), ((0,), (1,)), ((), (3,))])
def test_shapes_broadcast_only_on_request(a, b):
    for function in (jgpu.isclose, jgpu.allclose, jgpu.compare):
        with pytest.raises(ValueError, match=r"a has shape .* pass broadcast=True"):
            function(np.ones(a), np.ones(b))
    assert jgpu.isclose(np.ones(a), np.ones(b), broadcast=True).shape == np.broadcast_shapes(a, b)


def test_a_scalar_second_argument_always_broadcasts():
    assert jgpu.isclose(X, 2).tolist() == [False, True, False]
    assert jgpu.allclose({"u": 0 * X, "v": [None, 0 * X]}, 0)
    assert not jgpu.allclose({"u": 0 * X, "v": [None, X]}, 0)


def test_nothing_is_close_to_nothing():
    for empty in [{}, np.ones((2, 0))]:
        assert jgpu.allclose(empty, empty)
        assert str(jgpu.compare(empty, empty)).startswith("All 0 elements are close.")


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"k": {"u": X}}, {"k": {"v": X}}, r"a\['k'\]\['u'\], b\['k'\]\['v'\]"),
        ({"u": X}, collections.defaultdict(int), r"nothing matches a\['u'\]"),
        ({"k": [X]}, {"k": [X, X]}, r"a\['k'\] has 1 items, but b\['k'\] has 2"),
        ({"k": None}, {"k": X}, r"a\['k'\] is None, but b\['k'\] is .*array"),
        ({"k": X}, {"k": None}, r"b\['k'\] is None"),
        ({"k": []}, {"k": [1]}, "has 0 items"),
        ({"k": {"u": X}}, {"k": 1}, "same structure"),
        (X, {"k": X}, "same structure"),
        (1.0, {}, "same structure"),
        ([X, X], np.ones((2, 3)), "same structure"),
        ([Layer(X, "u")], [Layer(X, "v")], r"a\[0\]\.name and b\[0\]\.name \('u' and 'v'\)"),
        (jax.tree_util.Partial(min, X), jax.tree_util.Partial(max, X), "static data .* a and b"),
        ([1, 2], [1, 2, 3], "do not broadcast"),
    ],
)
def test_different_structures_raise_with_the_path(a, b, message):
    with pytest.raises(ValueError, match=f"jgpu.allclose: .*{message}"):
        jgpu.allclose(a, b, broadcast=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "1.0", "Pass numbers"),
        (object, "Pass numbers"),
        (lambda: np.timedelta64(1, "s"), "Pass numbers"),
        (lambda: np.ones(1, np.longdouble), "astype.np.float64"),
        (lambda: np.ma.array([1]), "mask"),
    ],
)
def test_other_leaves_are_refused_with_the_fix(make, message):
    tree = {"k": make()}
    with pytest.raises(TypeError, match=rf"(?s)jgpu.allclose: a\['k'\] is .*{message}"):
        jgpu.allclose(tree, tree)


def test_an_error_shows_an_array_by_its_dtype_and_shape():
    with pytest.raises(ValueError, match=r"a is .*float32\[3\], but b is"):
        jgpu.allclose(jnp.asarray(X), {})


def test_a_static_field_is_named_even_if_both_values_read_the_same():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        params: object
        name: str = dataclasses.field(metadata={"static": True})
        tx: object = dataclasses.field(metadata={"static": True})

    a, b = (State(X, "adam", (lambda: 0,) * 9) for _ in range(2))
    with pytest.raises(AssertionError, match=r"between actual\.tx and expected\.tx") as caught:
        jgpu.assert_close(a, b)
    assert ".name" not in str(caught.value)
    jgpu.assert_close(a, dataclasses.replace(b, tx=a.tx))


def test_static_fields_in_another_order_are_not_taken_for_equal():
    first, second = (
        jax.tree_util.register_dataclass(dataclasses.make_dataclass("Node", names), [], names)
        for names in (["x", "y"], ["y", "x"])
    )
    with pytest.raises(ValueError, match=r"a\.x and b\.x \(1 and 2\)"):
        jgpu.allclose(first(1, 2), second(1, 2))


def keys(words, impl="threefry2x32"):
    return jax.random.wrap_key_data(np.uint32(words), impl=impl)


@pytest.mark.parametrize(("impl", "width"), [("threefry2x32", 2), ("rbg", 4)])
def test_keys_are_compared_exactly_and_count_once_each(impl, width, maybe_jit):
    words = np.arange(3 * width).reshape(3, width)
    moved = words.copy()
    moved[1, -1] += 1
    a, b = keys(words, impl), keys(moved, impl)
    assert maybe_jit(jgpu.isclose)(a, b, 9, 9).tolist() == [True, False, True]
    report = maybe_jit(jgpu.compare)({"key": a, "w": X}, {"key": b, "w": X})
    assert (report.size, report.mismatches, report.max_abs) == (6, 1, np.inf)
    assert str(report).endswith(f"[1]       key{words[1].tolist()}  key{moved[1].tolist()}")


def test_keys_are_like_other_arrays_in_shape_and_are_not_used_up():
    a = keys([[0, 1], [0, 2]])
    assert jgpu.isclose(a, a[1]).tolist() == jgpu.isclose([a[1], a[1]], a).tolist() == [False, True]
    with jax.debug_key_reuse(True):
        jgpu.assert_close(a, a)
        jax.random.bits(a[0])
    with pytest.raises(AssertionError, match="rtol=0, atol=0"):
        jgpu.assert_close(a, a[0], atol=9)


def test_a_key_matches_only_a_key_of_its_own_implementation():
    key = keys([0, 0, 0, 0], "rbg")
    for other in [keys([0, 0, 0, 0], "unsafe_rbg"), np.zeros(4, np.uint32), 0]:
        for a, b in [(key, other), (other, key)]:
            with pytest.raises(ValueError, match=r"key<rbg>\[\].*key_data"):
                jgpu.allclose(a, b)
    with pytest.raises(TypeError, match="only with keys"):
        jgpu.allclose([key, 0], np.zeros(2))


def test_the_gradient_of_an_integer_counts_as_zeros(maybe_jit):
    grads = jax.grad(lambda p: 0 * p["w"].sum(), allow_int=True)({"w": X, "n": np.int32([1, 2])})
    assert maybe_jit(jgpu.isclose)(grads, grads)["n"].tolist() == [True, True]
    assert maybe_jit(jgpu.allclose)(grads, 0)
    assert maybe_jit(jgpu.compare)(grads, {"w": 0, "n": np.int32([0, 1])}).mismatches == 1
    jgpu.assert_close(grads, grads)
    with pytest.raises(ValueError, match="has shape"):
        jgpu.allclose(grads["n"], grads["n"][:1])


def test_a_forgotten_return_value_does_not_pass():
    with pytest.raises(TypeError, match="actual is None"):
        jgpu.assert_close(None, None)


def test_torch_tensors_are_compared():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 2.0, 4.0], requires_grad=True)
    for dtype in (torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64):
        assert jgpu.isclose(X, x.to(dtype), 0, 0).tolist() == [True, True, False]
    assert jgpu.allclose(torch.tensor([1j]).conj(), [-1j])
    jgpu.assert_close(torch.tensor(0.1).bfloat16(), jnp.float32(0.1))
    with pytest.raises(TypeError, match="to_dense"):
        jgpu.allclose(x.to_sparse(), X)


def test_a_scalar_stands_for_a_tuple_of_jax_scalars_of_any_dtypes():
    assert jgpu.allclose({"state": (jnp.float32(0), jnp.int32(0))}, 0)
    assert not jgpu.allclose({"state": (jnp.float32(0), jnp.int32(1))}, 0)
