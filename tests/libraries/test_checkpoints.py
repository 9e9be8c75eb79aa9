"""Runs that are saved by the manual's recipe and by pickle, and continued in a new process."""

import json
import pathlib
import subprocess
import sys

import jax
import numpy as np
import pytest

import jgpu

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("nn", "nnx", "ocp")
def test_a_new_process_continues_with_the_same_values(tmp_path):
    from tests.libraries import runs

    expected = {}
    for name, make in runs.RUNS.items():
        state, step = make(1)
        state, before = runs.advance(state, step)
        runs.save(tmp_path, name, state)
        _, after = runs.advance(state, step)
        assert len({*before, *after}) == 6
        expected[name] = {"orbax": after, "pickle": after}
    command = [sys.executable, "-m", runs.__name__, tmp_path]
    output = subprocess.check_output(command, cwd=pathlib.Path(__file__).parents[2])
    assert json.loads(output) == expected


def test_a_fast_key_that_was_saved_as_it_is_can_be_recovered(ocp, tmp_path):
    keys = jax.random.split(jgpu.fast_key(3), 5)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", {"keys": keys})
        checkpointer.wait_until_finished()
        with pytest.raises(ValueError, match='unrecognized PRNG implementation "jgpu"'):
            checkpointer.restore(tmp_path / "state", {"keys": keys})
        state = checkpointer.restore(tmp_path / "state", {"keys": np.zeros((5, 2), "uint32")})
    assert (jgpu.fast_key(state["keys"]) == keys).all()
