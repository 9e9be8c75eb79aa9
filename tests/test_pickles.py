"""Pickled checkpoints. saved/ was written by the release of format version 1: never replace it."""

import copy
import gzip
import io
import pathlib
import pickle
import subprocess
import sys

import jax
import pytest

import jgpu
from tests import model
from tests.compat.streams import STREAMS, assert_same_state
from tests.compat.test_saved_format import restore

SAVED = pathlib.Path(__file__).parent / "saved" / "checkpoint-v1.pickle.gz"


@pytest.fixture
def saved():
    return pickle.loads(gzip.decompress(SAVED.read_bytes()))


def modules_named_by(data):
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Spy(io.BytesIO(data)).load()
    return {module for module in found if module.startswith("jgpu")}


@pytest.mark.parametrize("stream", STREAMS)
def test_an_old_generator_has_its_leaves_and_its_settings(stream, saved):
    assert_same_state(saved["generators"][stream], jax.device_put(restore(stream)))


def test_old_offsets_draw_what_they_drew(saved):
    for name in "position", "traced position":
        actual = jgpu.bits(jgpu.key(0), 5, offset=saved[name] + 1)
        model.assert_matches(actual, "bits", 0, model.positions(5, 3 * 2**32 + 8))
    actual = jgpu.bits(jgpu.key(0), (2, 3), offset=saved["tile"])
    model.assert_matches(actual, "bits", 0, model.positions((10, 10))[4:6, 5:8])


def test_old_structures_functions_and_reports_load(saved):
    assert saved["structure"] == jax.tree.structure([saved["tile"], saved["generators"]])
    assert all(each.func is getattr(jgpu, name) for name, each in saved["samplers"].items())
    assert isinstance(saved["report"], jgpu.Report)
    assert saved["report"].leaves["['w']"].max_abs == 0.5


@pytest.mark.every_jax
def test_an_old_pickle_loads_where_jgpu_is_not_yet_imported():
    # The first module that this names is private, and has no file.
    program = "import pickle; print(pickle.loads(b'cjgpu._random.offsets\\nTile\\n.'))"
    assert (
        subprocess.check_output([sys.executable, "-c", program]).strip() == b"<class 'jgpu.Tile'>"
    )


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_new_pickles_name_public_paths(saved, protocol):
    saved["more"] = jgpu.compat.torch.normal, jgpu.Report
    del saved["report"]
    data = pickle.dumps(saved, protocol)
    assert modules_named_by(data) == {"jgpu", "jgpu.compat", "jgpu.compat.torch"}
    for again in pickle.loads(data), copy.deepcopy(saved):
        for name in "generators", "position", "tile":
            assert_same_state(again[name], saved[name])
