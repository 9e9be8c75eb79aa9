"""Scripts that mix all of torch's calls, on both sides of each place where a layout changes.

A call is `[function, shape, dtype, {keyword arguments}]`, spelt as in `jgpu.compat.torch`, with
torch's dtype. A `bernoulli` without `p` stands for that of an array.
"""

import random

import jax.numpy as jnp
import numpy as np

F16, BF16, F32, F64 = FLOATS = "float16", "bfloat16", "float32", "float64"
IMAGE, CHANNELS_LAST = [2, 3, 4, 5], [0, 2, 3, 1]


def call(function, shape, dtype=F32, **parameters):
    return [function, [shape] if isinstance(shape, int) else shape, dtype, parameters]


def randint(shape, minval, maxval, dtype="int64"):
    return call("randint", shape, dtype, minval=minval, maxval=maxval)


def tensor(call):
    """The array that a call takes: numbers in [0, 1], and here and there a 0 or a 1."""
    _, shape, dtype, _ = call
    pattern = np.random.RandomState(0).uniform(0.01, 1, 10007)
    pattern[3::11], pattern[5::13] = 0, 1
    return np.resize(pattern.astype(jnp.dtype(dtype)), shape)


def shuffled(calls, seed=0):
    """Each call twice, so that it starts in different places but is compiled once."""
    return random.Random(seed).sample(calls * 2, 2 * len(calls))


def common(device):
    """What training scripts call."""
    calls = [
        call("normal", 3),
        call("normal", IMAGE, dim_order=CHANNELS_LAST),
        randint(701, -3, 1000),
        randint(701, 0, 2**28),
        call("randperm", 1000, "int64"),
        call("bernoulli", IMAGE, p=0.3, dim_order=CHANNELS_LAST),
        call("bernoulli", [7, 101]),
        call("dropout", IMAGE, rate=0.1, dim_order=CHANNELS_LAST),
        call("dropout", [40, 128], BF16, rate=0.3),
        call("exponential", 701, rate=1.5),
        call("truncated_normal", 701),
        call("multinomial", [7, 101], count=1),
        call("multinomial", [7, 101], count=20, replace=True),
    ]
    loaders = [call("loader_order", 1000, "int64", shuffle=shuffle) for shuffle in (True, False)]
    return calls + loaders * (device == "cpu")


def integers(large):
    """`large` is a size at which the generator takes several turns."""
    return [
        randint([], 5, 6),
        randint([3, 0], 0, 9),
        randint(large, -(2**27), 2**27 - 1),
        randint(large, -(2**27), 2**27),
        randint(large, -(2**31), 2**31, "int32"),
        randint(large, -(2**40), -(2**40) + 7),
        randint(large, -(2**63), 2**63 - 1),
        randint(701, 0, 2**32, "uint32"),
        randint(701, -128, 128, "int8"),
        randint(701, 0, 2, "bool"),
        randint(701, -256, 257, BF16),
        randint(701, -(2**53), 2**53, F64),
        # On CUDA, the last sizes have keys of 31, 32, 33 and more bits.
        *(call("randperm", n, "int64") for n in (0, 1, 2, 21272, 30083, 30084, 10 * large)),
    ]


def masks(threads):
    return [
        *(call("bernoulli", 9 * threads + 1, p=p) for p in (0, 1, 0.7)),
        *(call("bernoulli", 2051, dtype) for dtype in FLOATS),
        call("bernoulli", IMAGE, dim_order=CHANNELS_LAST),
        call("bernoulli", []),
        *(call("dropout", 701, rate=rate) for rate in (0, 1)),
        call("dropout", [0, 3], rate=0.5),
        call("dropout", [3, 5, 7], rate=0.4, dim_order=[2, 0, 1]),
        call("dropout", [3, 5, 6], F16, rate=0.4, dim_order=[2, 0, 1]),
        # On CUDA the size and the dtype set the width of a thread's vector.
        *(call("dropout", 9 * threads + extra, rate=0.15) for extra in (1, 2, 8)),
        *(call("dropout", 9 * threads + extra, F16, rate=0.15) for extra in (4, 16)),
        *(call("dropout", 9 * threads + extra, F64, rate=0.15) for extra in (1, 4)),
        call("dropout", 4 * threads, BF16, rate=0.9),
    ]


def floats(large):
    return [
        *(call("exponential", large, dtype) for dtype in FLOATS),
        call("uniform", IMAGE, dim_order=CHANNELS_LAST),
        call("normal", [5, 7], BF16, dim_order=[1, 0]),
        call("normal", [4, 1, 3, 3], dim_order=CHANNELS_LAST),
        call("lognormal", [5, 7], F64, mean=0.25, std=0.7, dim_order=[1, 0]),
        call("truncated_normal", 701, std=0.02),
        call("truncated_normal", 5, F64, mean=0.5, lower=0.0, upper=1.5),
        # These hold 0.303 and 0.296 of the normals, and torch changes its method at 0.3.
        call("truncated_normal", 701, lower=-0.39, upper=0.39),
        call("truncated_normal", 701, lower=-0.38, upper=0.38),
        call("truncated_normal", 701, F64, mean=0.1, std=0.6, lower=1.0, upper=2.0),
    ]


def choices():
    return [
        call("multinomial", 101, count=1, replace=True),
        call("multinomial", [50, 101], BF16, count=1),
        call("multinomial", [7, 101], count=80),
        call("multinomial", 101, F64, count=80),
        call("multinomial", 1000, count=128, replace=True),
        call("multinomial", [3, 101], F64, count=129, replace=True),
    ]


def for_device(device, threads):
    """Each script's calls, by name. `threads` is the most that the GPU runs."""
    large = 5 * threads + 3
    scripts = {
        "common": common(device),
        "integers": integers(large),
        "masks": masks(threads),
        "floats": floats(large),
        "choices": choices(),
    }
    if device == "cpu":
        scripts["floats"] += [
            call("truncated_normal", 701, F16, mean=0.1, std=0.6, lower=1.0, upper=2.0),
            call("truncated_normal", 701, BF16),
        ]
        scripts["choices"] += [call("multinomial", [3, 101], BF16, count=50, replace=True)]
    else:
        # A short permutation often has equal keys, and the last call has more rows than the grid.
        scripts["ties"] = [call("randperm", 3, "int64"), call("randperm", 20, "int64")] * 40
        scripts["choices"] += [call("multinomial", [65537, 3], count=2, replace=True)]
    return {name: shuffled(calls) for name, calls in scripts.items()}


def at_random(seed, device, threads):
    """One call of each function, in a shape, an order of axes and a dtype that the seed picks."""
    rng = random.Random(seed)

    def dense(function, dtypes=FLOATS, **parameters):
        shape = [rng.randint(1, 6), rng.randint(1, 6), int(threads ** rng.random())]
        order = rng.sample(range(3), 3)
        return call(function, shape, rng.choice(dtypes), dim_order=order, **parameters)

    def size():
        return int((20 * threads) ** rng.random())

    low, lower = rng.randint(-(2**20), 2**20), rng.uniform(-2, 1)
    weights = [rng.randint(1, 9), rng.randint(40, 999)]
    calls = [
        dense("uniform"),
        dense("normal"),
        dense("bernoulli"),
        dense("bernoulli", [F32], p=rng.random()),
        dense("dropout", rate=rng.random()),
        randint(size(), low, low + int(2 ** rng.uniform(0, 40))),
        call("randperm", size(), "int64"),
        call("exponential", size(), rng.choice(FLOATS), rate=rng.uniform(0.1, 9)),
        call("truncated_normal", rng.randint(1, 999), lower=lower, upper=lower + rng.uniform(0, 3)),
        call("multinomial", weights, count=rng.randint(1, 30), replace=rng.random() < 0.5),
    ]
    loader = call("loader_order", size(), "int64", shuffle=rng.random() < 0.8)
    return shuffled(calls + [loader] * (device == "cpu"), seed)


def huge():
    """CUDA tensors past 2**31 bytes, which torch splits for some calls and not for others."""
    return [
        randint(2**28 + 1, 0, 1000),
        randint(2**28 + 1, 0, 1000, "int32"),
        call("bernoulli", 2**29 + 3, p=0.3),
        call("bernoulli", 2**29 + 3),
        call("dropout", 2**29 + 4, rate=0.1),
        call("dropout", 2**29 + 3, rate=0.1),
    ]
