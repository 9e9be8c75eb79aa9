"""The kernel that rejects, on tiles whose elements need different methods and numbers of rounds."""

import numpy as np
import pytest

import jgpu
from jgpu._engine import rounds
from tests import kernels, laws, model

pytestmark = pytest.mark.slow
# Two rows, each of two programs that overlap.
SHAPE, WIDTH = (2, 1300), 2001
POSITIONS = model.positions((2, WIDTH), 5 * WIDTH)[:, 3 : 3 + SHAPE[1]]


@pytest.mark.parametrize(
    ("name", "parameters", "bad"),
    [("gamma", [0.25, 1, 2.5, 1e4], np.nan), ("poisson", [0, 3.5, 10, 700], -1)],
)
def test_each_element_of_a_tile_follows_its_own_parameter(name, parameters, bad, kernel):
    kinds = np.random.default_rng(0).integers(len(parameters) + 1, size=SHAPE)
    given = jgpu.broadcast_to(np.float32([*parameters, -1])[kinds], SHAPE)
    offset = jgpu.tile((5, 3), (9, WIDTH))
    actual = getattr(jgpu, name)(jgpu.key(4), given, offset=offset, implementation="pallas")
    formulas = [getattr(laws, name)(laws.Place(4, POSITIONS), each) for each in parameters]
    np.testing.assert_allclose(actual, np.choose(kinds, [*formulas, bad]), 3e-4 * (bad != -1))


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: jgpu.gamma(key, 2),
        lambda key: jgpu.loggamma(key, 2),
        lambda key: jgpu.poisson(key, 2),
        lambda key: jgpu.binomial(key, 2, 0.5),
    ],
    ids=["gamma", "loggamma", "poisson", "binomial"],
)
def test_the_self_check_meets_every_method_and_the_finish(draw, with_x64):
    job = next(j for j in kernels.jobs(draw, jgpu.key(0)) if type(j.layout) is rounds.RoundsLayout)
    rejection = job.layout.rejection
    operands = job.layout.probe()[0]._operands(job)
    chosen = rejection.choose(job.dtype, *operands)
    assert set(chosen.ravel().tolist()) == set(range(len(rejection.methods)))
    assert not rejection.finish or rejection.unfinished(*operands).any()
