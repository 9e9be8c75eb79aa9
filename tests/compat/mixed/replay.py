"""Runs calls (see scripts.py) on jgpu, and compares them with what is kept of torch's."""

import json
import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np

from jgpu.compat import torch
from tests.compat import replay
from tests.compat.mixed import scripts
from tests.compat.record import CHECKSUM_LIMIT, sample_positions


def needs_x64(call):
    _, _, dtype, parameters = call
    beyond = parameters.get("minval", 0) < -(2**31) or parameters.get("maxval", 0) > 2**31
    return dtype == "float64" or (dtype == "int64" and beyond)


def step(g, call):
    function, shape, dtype, parameters = call
    draw = getattr(torch, function)
    if function in ("randperm", "loader_order"):
        return draw(g, *shape, **parameters)
    if function == "bernoulli" and "p" in parameters:
        return draw(g, shape=shape, **parameters)
    if function in ("bernoulli", "dropout", "multinomial"):
        return draw(g, scripts.tensor(call), **parameters)
    return draw(g, shape, dtype=dtype, **parameters)


def place(state):
    """Where the bytes of a state stand, and the normal that they cache, however they say it."""
    if len(state) == 16:
        return state.view("<u8").tolist(), None
    twister = np.random.MT19937()
    left, words = int(state[8:12].view("<i4")[0]), state[24:5016].view("<u8").astype(np.uint32)
    twister.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 625 - left}}
    spare = float(state[5024:5032].view("<f8")[0]) if state[5040] else None
    return zlib.crc32(twister.random_raw(624).tobytes()), spare


def summary(call, values, state, every=False):
    """What is kept of a call: some or `every` value, a checksum of all, and the state after."""
    flat = values.ravel()
    wide = np.float64 if jnp.issubdtype(flat.dtype, jnp.floating) else np.int64
    # Some of these may differ, and it takes many to see how many.
    every = every or (call[0] == "multinomial" and flat.size <= 4096)
    small = flat.size <= CHECKSUM_LIMIT
    return {
        "shape": list(values.shape),
        "samples": (flat if every else flat[sample_positions(flat.size)]).astype(wide).tolist(),
        "checksum": zlib.crc32(flat.astype(wide).tobytes()) if small else None,
        "state": place(state),
    }


def assert_matches(ours, theirs, call, device):
    function, _, dtype, parameters = call
    assert ours["shape"] == theirs["shape"], "the shapes differ"
    (here, spare), (there, cached) = ours["state"], theirs["state"]
    assert here == there, f"the state is at {here} and not at {there}"
    assert spare == cached or math.isclose(spare, cached, abs_tol=1e-12), "the spares differ"
    actual, expected = np.array(ours["samples"]), np.array(theirs["samples"])
    if function in ("normal", "lognormal", "truncated_normal"):
        kind = "lognormal" if function == "lognormal" else "normal"
        replay.assert_matches(actual, expected, [kind, *call[1:]])
    elif function == "exponential" and (device == "cuda" or parameters or dtype == "float64"):
        hardware = 1e-6 * (device == "cuda" and dtype != "float64")
        rtol = {"float64": 1e-14, "float32": 3e-7}.get(dtype, float(jnp.finfo(dtype).eps))
        np.testing.assert_allclose(actual, expected, rtol + hardware, hardware)
    elif function == "multinomial" and device == "cuda":
        assert np.mean(actual != expected) < 0.005, f"{np.sum(actual != expected)} indices differ"
    else:
        np.testing.assert_array_equal(actual, expected)
        assert ours["checksum"] == theirs["checksum"], "the checksums differ"


def faults(settings, calls, expected, every=False):
    """A line for each call in which jgpu departs from the `expected` summaries."""
    g, found = torch.generator(**settings), []
    for call, theirs in zip(calls, expected, strict=True):
        with jax.enable_x64(needs_x64(call)):
            values, g = step(g, call)
        ours = summary(call, np.asarray(values), torch.to_state(g), every)
        try:
            assert_matches(ours, theirs, call, settings["device"])
        except AssertionError as error:
            found.append(f"{json.dumps(call)}: {error}")
            if settings["device"] == "cpu":
                break
            # A GPU is scarce, so one run must show every fault.
            g = torch.generator(**settings, offset=theirs["state"][0][1])
    return found
