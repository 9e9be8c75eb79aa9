"""Each platform's form of the XLA draw gives the same values, wherever it runs."""

import jax
import numpy as np
import pytest

from jgpu._distributions.normal import NORMAL
from jgpu._engine import xla
from jgpu._engine.job import Job, Target
from jgpu._engine.stream import StreamLayout
from tests import model


@pytest.mark.parametrize("target", [Target("cpu"), Target("cuda"), Target("other", partitions=2)])
@pytest.mark.parametrize(
    ("columns", "stride", "offset"),
    [(12, 16, 2**34 - 20), (13, 13, 8), (34, 41, 2**64 - 9), (35, 36, 4), (3, 8, 12)],
)
@pytest.mark.every_jax
def test_every_form_follows_the_model(target, columns, stride, offset, monkeypatch, with_x64):
    monkeypatch.setattr(xla, "_LARGE", {"cpu": 1, "cuda": 1})
    monkeypatch.setitem(xla._LONG_ROW, "cuda", 32)
    job = Job(StreamLayout((3, columns), (stride, 1), offset % 4 == 0), NORMAL, np.dtype("f4"))
    states = np.uint32([[seed, 0, offset % 2**32, offset >> 32, 7] for seed in (1, 2)])
    actual = jax.jit(xla.run, static_argnums=(0, 2))(job, states, target)
    p = model.positions((3, stride), offset)[:, :columns]
    for seed in 1, 2:
        model.assert_matches(actual[seed - 1], "normal", seed, p, 7)


@pytest.mark.parametrize("first", [2**32 - 8, 2**32 - 4, 2**32])
def test_columns_on_both_sides_of_2_to_the_32_follow_the_model(first, with_x64):
    job = Job(StreamLayout((2**33,), (1,), aligned=True), NORMAL, np.dtype("f4"))
    columns = jax.jit(lambda state: xla._Rows(job, state, 0, Target("cuda")).columns(first, 8))
    actual = columns(np.uint32([1, 0, 0, 0, 7]))
    model.assert_matches(actual, "normal", 1, model.positions(8, first), 7)
