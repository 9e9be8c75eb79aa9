"""`from_state` and `to_state`, on states that are written here from the format."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgpu.compat import torch
from tests.compat.streams import assert_same_state

CUDA = np.array([0xFEDCBA9876543210, 2**40 + 12], "<u8").view(np.uint8)


def cpu_state(taken, spare=None):
    """torch's state so many words after `manual_seed(7)`, and NumPy's twister at that place."""
    twister = np.random.RandomState(7)
    twister.bytes(4 * taken) if taken else None
    _, block, used, *_ = twister.get_state()
    state = np.zeros(5056, np.uint8)
    state[8:16].view("<i4")[:] = 625 - used, 1
    state[16:5016].view("<u8")[:] = [used if taken else 0, *block]
    if spare is not None:
        state[5024:5032].view("<f8")[0], state[5040] = spare, 1
    return state, twister


def changed(state, place, value):
    state = state.copy()
    state[place] = value
    return state


@pytest.mark.parametrize("taken", [0, 1, 2, 227, 397, 623, 624, 625, 5000])
def test_a_cpu_state_goes_on_from_any_place_in_its_block(taken):
    state, twister = cpu_state(taken)
    values, _ = torch.uniform(torch.from_state(state), 1001)
    expected = np.frombuffer(twister.bytes(4 * 1001), "<u4") % 2**24 / 2**24
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("spare", [0.0, -1e-9, 0.7312, -8.5])
def test_a_cached_normal_comes_first_and_survives_the_way_back(spare):
    g = torch.from_state(cpu_state(4, spare)[0])
    np.testing.assert_allclose(torch.normal(g, 3)[0][0], spare, atol=1e-5)
    state = torch.to_state(g)
    assert state[5040] == 1
    np.testing.assert_allclose(state[5024:5032].view("<f8"), spare, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "form", [np.asarray, bytes, bytearray, memoryview, jnp.asarray, np.int64, np.ndarray.tolist]
)
def test_a_state_is_read_in_each_form(form):
    settings = {"device": "cuda", "gpu": "A100", "version": "2.9.1"}
    g = torch.from_state(form(CUDA), **settings)
    assert_same_state(g, torch.generator(0xFEDCBA9876543210, offset=2**40 + 12, **settings))
    np.testing.assert_array_equal(torch.to_state(g), CUDA, strict=True)


def test_a_cuda_state_had_filler_before_2_1():
    state = np.concatenate([np.full(800, 255, np.uint8), CUDA])
    for version, expected in (("2.0.1", state), ("2.1.0", CUDA)):
        g = torch.from_state(state, device="cuda", version=version)
        np.testing.assert_array_equal(torch.to_state(g), expected, strict=True)


def test_a_generator_keeps_nothing_of_the_callers_buffer():
    state = CUDA.copy()
    g = torch.from_state(state, device="cuda")
    state[:] = 0
    np.testing.assert_array_equal(torch.to_state(g), CUDA)


@pytest.mark.parametrize(
    ("state", "settings", "error", "message"),
    [
        (CUDA, {}, ValueError, "has 16 bytes, but device is 'cpu', .* 5056. Pass device='cuda'"),
        (cpu_state(3)[0], {"device": "cuda"}, ValueError, "5056 bytes, .* Pass device='cpu'"),
        (cpu_state(3)[0][:-1], {}, ValueError, "5055 bytes, but device is 'cpu'.* Pass all"),
        (cpu_state(3)[0], {"gpu": "H100"}, ValueError, "gpu is 'H100', but the CPU"),
        (bytes(5056), {}, ValueError, "names no place in the stream"),
        (changed(cpu_state(3)[0], 16, 9), {}, ValueError, "names no place in the stream"),
        (cpu_state(3, np.nan)[0], {}, ValueError, "its cached normal is nan"),
        (changed(CUDA, 8, 2), {"device": "cuda"}, ValueError, "offset is no multiple of 4"),
        ([CUDA, CUDA], {"device": "cuda"}, TypeError, "Pass the bytes of one get_state"),
        (np.float32(CUDA), {"device": "cuda"}, TypeError, "state is .*float32"),
        (np.int64(CUDA) + 256, {"device": "cuda"}, TypeError, "state is .*int64"),
        (42, {}, TypeError, "state is 42"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_state_that_is_not_torchs_is_refused(state, settings, error, message):
    with pytest.raises(error, match=f"^jgpu.compat.torch.from_state: .*{message}"):
        torch.from_state(state, **settings)


def test_states_are_converted_outside_jit():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda state: torch.from_state(state, device="cuda"))(CUDA)
    with pytest.raises(TypeError, match=r"to_state: g is traced. Return it from jit"):
        jax.jit(torch.to_state)(torch.generator(0))
