"""jgpu against what the real libraries gave. record.py made the recordings."""

import json
import pathlib

import jax
import numpy as np
import pytest

from tests.compat import record, replay


def load():
    recordings = {}
    for path in sorted((pathlib.Path(__file__).parent / "recordings").glob("*.npz")):
        with np.load(path) as arrays:
            for name, script in json.loads(arrays["scripts"].item()).items():
                recordings[f"{path.stem}-{name}"] = script, arrays[name]
    return recordings


RECORDINGS = load()
HUGE = [name for name in RECORDINGS if "huge" in name]
SMALL = [name for name in RECORDINGS if name not in HUGE]


def needs_x64(script):
    return any(call[2] == "float64" for call in script["calls"])


def test_every_stream_has_a_recording():
    streams = "curand-xorwow curand-philox torch-cuda-2.11 torch-cpu-2.11 torch-cpu-2.13"
    assert all(any(name.startswith(stream) for name in SMALL) for stream in streams.split())


@pytest.mark.parametrize("name", SMALL + [pytest.param(n, marks=pytest.mark.gpu) for n in HUGE])
@pytest.mark.every_jax
def test_replay_gives_the_recorded_values(name):
    script, samples = RECORDINGS[name]
    with jax.enable_x64(needs_x64(script)):
        draws = zip(script["calls"], script["checksums"], replay.run(script), strict=True)
        for call, checksum, values in draws:
            if values is None:
                continue
            values = np.asarray(values)
            assert (values.shape, values.dtype.name) == ((call[1],), call[2])
            positions = record.sample_positions(len(values))
            expected, samples = np.split(samples, [len(positions)])
            replay.assert_matches(values[positions], expected, call)
            if replay.is_exact(call) and checksum is not None:
                assert record.checksum(values) == checksum, call
    assert samples.size == 0


@pytest.mark.parametrize("name", HUGE)
def test_offset_after_a_huge_tensor_is_the_recorded_one(name):
    script, _ = RECORDINGS[name]
    huge, small = script["calls"]
    module, generator = replay.start(script)
    with jax.enable_x64(needs_x64(script)):
        # The values are unused, so they are never computed.
        generator = jax.jit(lambda g: replay.step(module, g, huge)[1])(generator)
    assert record.checksum(replay.step(module, generator, small)[0]) == script["checksums"][1]
