"""Each error names the function, the argument, the value and the fix."""

import jax
import numpy as np
import pytest

from jgpu.compat import curand, torch


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"seed": 1.5}, TypeError, "seed must be one integer, but is 1.5"),
        ({"seed": 2**64}, ValueError, "seed is 18446744073709551616"),
        ({"device": "mps"}, ValueError, "device is 'mps'. Pass 'cpu' or 'cuda'"),
        ({"gpu": "H100"}, ValueError, "gpu is 'H100', but the CPU .* Pass device='cuda'"),
        ({"offset": 4}, ValueError, "offset is 4, but the CPU .* Pass device='cuda'"),
        ({"device": "cuda", "offset": 6}, ValueError, "offset is 6. Pass a multiple of 4"),
        ({"device": "cuda", "offset": -4}, ValueError, "offset is -4"),
        ({"device": "cuda", "gpu": "H300"}, ValueError, "gpu is 'H300'. Pass one of .*'A100'"),
        ({"device": "cuda", "gpu": (2048, 132)}, ValueError, r"gpu is \(2048, 132\)"),
        ({"device": "cuda", "gpu": (0, 2048)}, ValueError, r"gpu is \(0, 2048\)"),
        ({"device": "cuda", "gpu": 0}, ValueError, "gpu is 0"),
        ({"version": 2.1}, TypeError, "version is 2.1. Pass the string"),
        ({"version": "new"}, ValueError, "version is 'new'. Pass the string"),
        ({"version": "1.13.1"}, ValueError, "version is '1.13.1'.* Pass '2.0' or newer"),
    ],
)
def test_bad_torch_settings(settings, error, message):
    with pytest.raises(error, match=f"^jgpu.compat.torch.generator: {message}"):
        torch.generator(**{"seed": 0, **settings})


def test_a_jax_device_is_not_torchs():
    with pytest.raises(ValueError, match="whichever torch drew on"):
        torch.generator(0, device=jax.devices()[0])


def test_bad_curand_settings():
    with pytest.raises(ValueError, match=r"algorithm is 'mtgp32'. Pass 'xorwow' or 'philox'"):
        curand.generator(0, algorithm="mtgp32")
    with pytest.raises(ValueError, match=r"set_offset: offset is -1. Pass a value in \[0, 2\*\*64"):
        curand.set_offset(curand.generator(0), -1)


def test_a_draw_that_depends_on_the_gpu_asks_for_it():
    with pytest.raises(ValueError, match=r"torch.normal: .* 40961 values .* gpu= one of 'T4'"):
        torch.normal(torch.generator(0, device="cuda"), 40961)


@pytest.mark.parametrize(("draw", "size"), [(torch.uniform, 1), (torch.normal, 16)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_draw_that_depends_on_the_release_asks_for_it(draw, size, dtype):
    with pytest.raises(ValueError, match=rf"{dtype} changed in 2.12.* version='2.11.0'"):
        draw(torch.generator(0), size, dtype)


@pytest.mark.parametrize(
    ("draw", "arguments", "error", "message"),
    [
        (torch.normal, {"shape": (-1,)}, ValueError, r"shape\[0\] is -1"),
        (torch.normal, {"dtype": "int32"}, TypeError, "dtype is int32"),
        (torch.normal, {"dtype": "float64"}, ValueError, "dtype is float64, but .* are off"),
        (torch.normal, {"std": -1}, ValueError, "std is -1"),
        (torch.normal, {"mean": np.zeros(2)}, ValueError, r"mean has shape \(2,\)"),
        (torch.lognormal, {"mean": np.nan, "std": 1}, ValueError, "mean is nan"),
        (torch.uniform, {"minval": 2}, ValueError, "minval is 2.0 and maxval is 1.0"),
        (torch.uniform, {"minval": -3e38, "maxval": 3e38}, ValueError, "minval is -3e.38 and"),
        (curand.uniform, {"dtype": "float16"}, TypeError, "dtype is float16. Use one of float32"),
        (curand.bits, {"shape": 2.0}, TypeError, "shape is 2.0. Pass a Python integer"),
    ],
)
def test_bad_draw_arguments(draw, arguments, error, message):
    module = torch if draw.__module__ == torch.__name__ else curand
    with pytest.raises(error, match=f"^{module.__name__}.{draw.__name__}: {message}"):
        draw(module.generator(0), **{"shape": 3, **arguments})


def test_traced_bounds_in_the_wrong_order_give_nan():
    generator = torch.generator(0)
    values, _ = jax.jit(lambda low: torch.uniform(generator, 3, minval=low))(2.0)
    assert np.isnan(values).all()


def test_a_symbolic_shape_is_refused():
    with pytest.raises(TypeError, match="not symbolic"):
        torch.normal(torch.generator(0), jax.export.symbolic_shape("n"))


def test_only_the_modules_own_generator_will_do():
    with pytest.raises(TypeError, match=r"g is 0. Make one with .*torch.generator\(seed"):
        torch.normal(0, 3)
    with pytest.raises(TypeError, match=r"curand.bits: g is a torch generator"):
        curand.bits(torch.generator(0), 3)


def test_a_batch_of_generators_needs_vmap():
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), torch.generator(0))
    with pytest.raises(ValueError, match=r"shapes \(\(2, 624\).*jax.vmap"):
        torch.normal(batch, 3)


def test_leaves_of_another_dtype_are_refused():
    widened = jax.tree.map(lambda leaf: np.asarray(leaf, np.int64), torch.generator(0))
    with pytest.raises(ValueError, match="has int64 leaves"):
        torch.normal(widened, 3)
