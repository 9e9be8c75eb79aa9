import jax
import numpy as np
import pytest

from jgpu.core import box_muller, unit_uniform
from jgpu.core._portable import portable_normal
from jgpu.core._variates import half_angle_normal, hardware_normal, polynomial_normal
from tests import kernels, model


def pair(form):
    return jax.jit(lambda x, y: (form(x, y, False), form(x, y, True)))


def test_unit_uniform_spans_zero_to_just_below_one():
    actual = unit_uniform(np.uint32([0, 255, 256, 2**32 - 1]))
    assert actual.dtype == np.float32
    assert actual.tolist() == [0, 0, 2**-24, 1 - 2**-24]


def test_box_muller_follows_the_formula_on_hard_words(x64, maybe_jit):
    x, y = model.hard_words(2**17)
    actual = maybe_jit(box_muller)(x, y)
    assert actual[0].dtype == np.float32
    np.testing.assert_allclose(actual, model.box_muller(x, y), rtol=0, atol=2e-6)


def test_the_half_angle_form_follows_the_formula_on_hard_words():
    x, y = model.hard_words(2**17)
    np.testing.assert_allclose(pair(half_angle_normal)(x, y), model.box_muller(x, y), 0, 5e-6)


def test_extreme_words_reach_6_76_on_both_sides_and_zero():
    sine, _ = box_muller(np.uint32([0, 0, 2**32 - 1]), np.uint32([2**30, 3 * 2**30 - 1, 2**30]))
    assert sine[0] == -sine[1]
    np.testing.assert_allclose(sine, [6.763706, -6.763706, 0], atol=2e-6)


def test_float64_follows_the_formula_on_hard_words(with_x64):
    x, y = model.hard_words(2**17, np.uint64)
    actual = pair(polynomial_normal)(x, y)
    np.testing.assert_allclose(actual, model.box_muller(x, y), rtol=0, atol=2e-14)


def test_portable_arithmetic_is_as_documented_and_accurate():
    x, y = model.hard_words(2**17)
    actual = np.asarray(pair(portable_normal)(x, y))
    expected = np.stack([model.portable(x, y, False), model.portable(x, y, True)])
    assert actual.tobytes() == expected.tobytes()
    assert (actual == 0).any()
    assert not np.signbit(actual[actual == 0]).any()
    np.testing.assert_allclose(actual, model.box_muller(x, y), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "form", [half_angle_normal, hardware_normal, polynomial_normal, portable_normal]
)
def test_every_form_follows_the_formula_inside_a_kernel(form):
    x, y = model.hard_words(2**22 if kernels.ON_GPU else 2**12)
    kernels.require_kernel()
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    def body(x_ref, y_ref, sine_ref, cosine_ref):
        part = pl.ds(jax.lax.axis_index("i") * 2048, 2048)
        words = x_ref[part], y_ref[part]
        sine_ref[part], cosine_ref[part] = form(*words, False), form(*words, True)

    def run(x, y):
        return plgpu.kernel(
            body,
            out_type=[jax.ShapeDtypeStruct(x.shape, np.float32)] * 2,
            grid=(len(x) // 2048,),
            grid_names=("i",),
            compiler_params=plgpu.CompilerParams(approx_math=True),
        )(x, y)

    assert kernels.launches(run, x, y) == 1
    with kernels.gpu_or_interpreter():
        np.testing.assert_allclose(run(x, y), model.box_muller(x, y), rtol=0, atol=5e-6)
