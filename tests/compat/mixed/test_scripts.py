"""Mixed scripts against recordings of torch, and on CUDA against the model of its kernels."""

import pathlib

import jax
import pytest

from jgpu.compat import torch
from tests.compat.mixed import model, recording, replay, scripts
from tests.compat.test_torch import philox


def load():
    """Each recorded script, but for those in which one release only repeats another."""
    found = {}
    for path in sorted(pathlib.Path(__file__).parents[1].glob("recordings/mixed-*.json.gz")):
        for name, script in recording.load(path).items():
            if all(script["expected"] != other["expected"] for other in found.values()):
                found[f"{path.name.removesuffix('.json.gz')}-{name}"] = script
    return found


RECORDINGS = load()
# 512 threads, so that small draws take several turns.
TINY_GPU = {"seed": recording.SEED, "gpu": (1, 512)}
MODELLED = scripts.for_device("cuda", 512)


def cases(names, quick):
    def marks(name):
        return [pytest.mark.slow] * (name not in quick) + [pytest.mark.gpu] * ("huge" in name)

    return [pytest.param(name, marks=marks(name)) for name in names]


def assert_follows_the_model(calls, version="2.13.0", **settings):
    settings = {**TINY_GPU, "version": version, **settings}
    cuda = model.Cuda(**settings)
    expected = [replay.summary(call, *cuda.step(call), every=True) for call in calls]
    assert replay.faults({**settings, "device": "cuda"}, calls, expected, every=True) == []
    return cuda


@pytest.mark.parametrize("name", cases(RECORDINGS, quick=["mixed-cpu-2.13-common"]))
def test_each_call_gives_the_recorded_values_and_state(name):
    assert replay.faults(**RECORDINGS[name]) == []


@pytest.mark.parametrize("name", cases(MODELLED, quick=["common"]))
def test_each_cuda_call_gives_the_models_values_and_offset(name):
    cuda = assert_follows_the_model(MODELLED[name])
    assert cuda.ties or name != "ties"


@pytest.mark.slow
def test_cuda_truncated_normals_invert_the_distribution_function_before_2_12():
    calls = [scripts.call("truncated_normal", 2701, mean=0.1, std=0.6, lower=-1.0, upper=1.5)]
    assert_follows_the_model(calls * 2, version="2.11.0")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.15.0", "2.16.0"])
def test_cuda_exponentials_and_dropout_on_both_sides_of_2_16(version):
    calls = [
        *(scripts.call("exponential", 2563, dtype) for dtype in ("float32", "float64")),
        scripts.call("multinomial", [7, 101], count=1),
        *(scripts.call("dropout", size, rate=0.15) for size in (1022, 1026, 4610)),
        *(scripts.call("dropout", size, "float16", rate=0.15) for size in (8, 4096, 4624)),
    ]
    assert_follows_the_model(calls, version)


@pytest.mark.slow
def test_the_least_cuda_exponentials_keep_their_bits_from_2_16():
    # The first word at this offset is so small that its exponential is below 2**-24.
    offset, word = 4 * 48643752, 21
    assert philox((offset // 4, 0, 0, 0), 0)[0] == word
    g = torch.generator(0, device="cuda", version="2.16.0", offset=offset)
    assert float(torch.exponential(g, ())[0]) == pytest.approx((word + 0.5) / 2**32, 1e-6, 0)
    assert float(torch.exponential(g, (), "float16")[0]) == 2**-24


@pytest.mark.slow
def test_the_gpu_sets_the_turns_of_dropout():
    size = 8 * 270336 + 8
    calls = [scripts.call("dropout", size, "bfloat16", rate=0.1), scripts.randint(size, 0, 1000)]
    assert_follows_the_model(calls, gpu=(132, 2048))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "blocks"),
    # Each of an H100's 270336 threads takes 4 values from a block. A tensor of more than 2**31
    # bytes is counted once whole and once in halves, except by dropout.
    list(zip(scripts.huge(), [249 + 2 * 125, 249, 497 + 2 * 249, 3, 497, 497], strict=True)),
    ids=str,
)
def test_the_offset_after_a_huge_cuda_tensor(call, blocks, monkeypatch):
    monkeypatch.setattr(scripts, "tensor", lambda call: jax.numpy.zeros(call[1], call[2]))
    start = torch.generator(0, device="cuda", gpu="H100", version="2.13.0")
    # The values are unused, so they are never computed.
    g = jax.jit(lambda g: replay.step(g, call)[1])(start)
    assert torch.to_state(g).view("<u8").tolist() == [0, 4 * blocks]
