"""Runs calls (see scripts.py) on the real PyTorch's default generators."""

import warnings

import numpy as np
import torch

from tests.compat.mixed import scripts


def settings(device, seed):
    """Seed torch, and give the arguments of the generator that stands where it does."""
    torch.manual_seed(seed)
    found = {"seed": seed, "device": device, "version": str(torch.__version__)}
    if device == "cuda":
        gpu = torch.cuda.get_device_properties()
        found["gpu"] = gpu.multi_processor_count, gpu.max_threads_per_multi_processor
    return found


def state(device):
    return torch.get_rng_state() if device == "cpu" else torch.cuda.get_rng_state()


def step(device, call):
    """The values as a NumPy array, widened if they are half precision, and the state after them."""
    out = _draw(device, call).cpu()
    return (out.float() if out.dtype == torch.bfloat16 else out).numpy(), state(device).numpy()


def _draw(device, call):
    function, shape, dtype, parameters = call
    options, get = {"dtype": getattr(torch, dtype), "device": device}, parameters.get
    out = torch.empty_permuted(shape, get("dim_order", [*range(len(shape))]), **options)

    def tensor():
        array = scripts.tensor(call)
        return out.copy_(torch.from_numpy(array.astype(np.float32) if "16" in dtype else array))

    match function:
        case "uniform":
            return torch.rand_like(out)
        case "normal":
            return torch.randn_like(out)
        case "lognormal":
            return out.log_normal_(get("mean"), get("std"))
        case "exponential":
            return out.exponential_(get("rate", 1))
        case "randint":
            return torch.randint(get("minval"), get("maxval"), shape, **options)
        case "randperm":
            return torch.randperm(*shape, **options)
        case "bernoulli":
            return (out.bernoulli_(get("p")) if "p" in parameters else tensor().bernoulli()).bool()
        case "dropout":
            return torch.nn.functional.dropout(tensor(), get("rate"))
        case "multinomial":
            return torch.multinomial(tensor(), get("count"), get("replace", False))
        case "truncated_normal":
            law = get("mean", 0), get("std", 1), get("lower", -2), get("upper", 2)
            with warnings.catch_warnings(action="ignore"):
                return torch.nn.init.trunc_normal_(out, *law)
        case "loader_order":
            return torch.cat([*torch.utils.data.DataLoader(range(*shape), 64, get("shuffle"))])
    raise ValueError(function)
