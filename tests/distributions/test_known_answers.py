"""Values that are permanent. They come from `tests.laws`, so it and jgpu cannot drift together."""

import numpy as np
import pytest

import jgpu

ANSWERS = [
    ("rademacher", (3,), [1, -1, -1]),
    ("randint", (3, -5, 1000000000), [431078484, 522334952, 702372950]),
    ("gumbel", (3,), [0.1726107, 0.4316352, 1.040464]),
    ("laplace", (3,), [-0.1483179, 0.04569835, 0.5187669]),
    ("truncated_normal", (-1, 2, 3), [0.02891493, 0.2178727, 0.62378]),
    ("gamma", (2.5, 3), [0.2369337, 5.665775, 2.224618]),
    ("loggamma", (0.01, 3), [-92.67812, -63.78621, -35.67258]),
    ("beta", (0.5, 3, 3), [0.0022055, 0.3481071, 0.2252858]),
    ("dirichlet", ([0.5, 1, 4],), [0.0007562308, 0.457989, 0.5412548]),
    ("poisson", (4, 3), [1, 2, 5]),
    ("poisson", (1000000, 3), [998556, 998818, 1000431]),
    ("binomial", (20, 0.8, 3), [19, 18, 15]),
    ("binomial", (1000000, 0.3, 3), [299339, 299458, 300198]),
    ("dropout", ([1.0, 2.0, 3.0], 0.5), [2.0, 0.0, 0.0]),
    ("categorical", ([0, 0.5, -0.5, 0.25], -1, 6), [1, 0, 3, 1, 0, 0]),
    ("choice", (4, 6, True, [1, 2, 3, 4]), [2, 3, 3, 2, 3, 3]),
    ("permutation", (6,), [0, 3, 5, 1, 2, 4]),
    ("permutation_at", (1000000007, [0, 1, 2]), [749681454, 148252676, 106102763]),
]


@pytest.mark.every_jax
@pytest.mark.parametrize(("name", "arguments", "expected"), ANSWERS, ids=[x[0] for x in ANSWERS])
def test_a_seed_keeps_its_values(name, arguments, expected):
    actual = getattr(jgpu, name)(jgpu.key(2026), *arguments).tolist()
    # As docs/stream.md promises: absolute for these three, and relative for other floats.
    kind = "atol" if name in ("gumbel", "laplace", "truncated_normal") else "rtol"
    tolerance = {"rtol": 0, kind: 1e-5 * isinstance(expected[0], float)}
    np.testing.assert_allclose(actual, expected, **tolerance)
