"""torch 2.7 to 2.16 on CUDA, in NumPy: each kernel's loop, run for all of its threads at once.

It is written from torch's source and not from jgpu's, which maps from elements to threads.
"""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import scipy.special

from tests.compat.mixed import scripts
from tests.compat.test_torch import philox


def uniform(word):
    return word.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)


def uniforms(block, dtype):
    if dtype != np.float64:
        return [uniform(word) for word in block]
    return [(a ^ (b << 21)) * 2.0**-53 + 2.0**-54 for a, b in (block[:2], block[2:])]


def normals(block, dtype):
    u = np.float64(uniforms(block, dtype))
    radii, angles = np.sqrt(-2 * np.log(u[::2])), math.tau * u[1::2]
    return [r * f(t) for r, t in zip(radii, angles, strict=True) for f in (np.sin, np.cos)]


class Cuda:
    def __init__(self, seed, gpu, version):
        self.seed, self.offset, self.most_threads = seed, 0, gpu[0] * gpu[1]
        self.minor = int(version.split(".")[1])
        self.ties = 0

    def step(self, call):
        """As `real.step`."""
        function, shape, dtype, parameters = call
        parameters, dtype = dict(parameters), jnp.dtype(dtype)
        order = parameters.pop("dim_order", range(len(shape)))
        memory = np.empty([shape[axis] for axis in order], dtype)
        out = memory.transpose(np.argsort(order))
        if function in ("dropout", "multinomial") or (function, parameters) == ("bernoulli", {}):
            out[...] = scripts.tensor(call)
            out = getattr(self, f"{function}_of")(out, memory.reshape(-1), **parameters)
        elif out.size:
            memory.flat = getattr(self, function)(out.size, dtype, **parameters)
        values = out.astype(bool) if function == "bernoulli" else out
        return values, np.array([self.seed, self.offset], "<u8").view(np.uint8)

    def launch(self, threads, reserved):
        """The blocks that some threads draw, one after another."""
        first = self.offset // 4
        self.offset += math.ceil(reserved / 4) * 4
        return (philox((n % 2**32, n >> 32, threads, 0), self.seed) for n in itertools.count(first))

    def grid(self, size):
        return np.arange(min(math.ceil(size / 256) * 256, self.most_threads))

    def fill(self, size, values_of):
        """The loop that most distributions share."""
        threads, out = self.grid(size), []
        unroll = len(values_of([np.zeros(1, np.uint64)] * 4))
        blocks = self.launch(threads, ((size - 1) // (len(threads) * unroll) + 1) * 4)
        while len(out) * len(threads) < size:
            out += values_of(next(blocks))
        return np.concatenate(out)[:size]

    def uniform(self, size, dtype, low=0, high=1):
        low, high = dtype.type(low), dtype.type(high)
        u = self.fill(size, lambda block: uniforms(block, dtype))
        values = (np.float64(u) * float(high - low) + float(low)).astype(dtype)
        return np.where(values == high, low, values)

    def normal(self, size, dtype, mean=0, std=1):
        return self.fill(size, lambda block: normals(block, dtype)) * std + mean

    def lognormal(self, size, dtype, mean, std):
        return np.exp(self.normal(size, dtype, mean, std))

    def exponential(self, size, dtype, rate=1):
        if self.minor >= 16 and dtype != np.float64:
            standard = -np.log1p(-(self.fill(size, list) + 0.5) / 2**32)
            return (standard.clip(2**-24 * (dtype == np.float16)) / rate).astype(dtype)
        u = self.fill(size, lambda block: uniforms(block, dtype))
        gap = np.finfo(u.dtype).eps / 2
        return (np.where(u >= 1 - gap, -gap, np.log(u)) / -rate).astype(dtype)

    def bernoulli(self, size, dtype, p):
        return self.fill(size, lambda block: uniforms(block, dtype)) < np.float32(p)

    def randint(self, size, dtype, minval, maxval):
        def pairs(block):
            return [block[0] << 32 | block[1], block[2] << 32 | block[3]]

        words = self.fill(size, pairs if maxval - minval >= 2**28 else list)
        return (words.astype(object) % (maxval - minval) + minval).astype(np.int64).astype(dtype)

    def randperm(self, n, dtype):
        bits = math.ceil(math.log2(n - (6 * n * n + 1) / (12 * math.log(0.9))))
        kind = np.iinfo(np.int32 if bits <= 32 else np.int64)
        keys = self.randint(n, np.int64, kind.min, kind.max)
        # A radix sort reads the low bits, and takes the sign for what it is only if it reads that.
        keys = keys if bits == kind.bits else keys % 2**bits
        order = np.argsort(keys, kind="stable")
        _, firsts, lengths = np.unique(keys[order], return_index=True, return_counts=True)
        firsts, lengths = firsts[lengths > 1], lengths[lengths > 1]
        words = itertools.chain(*itertools.islice(self.launch(firsts, n), lengths.max(initial=0)))
        for taken, word in enumerate(words):
            for first, i, own in zip(firsts, lengths - 1 - taken, word, strict=True):
                if i > 0:
                    pair = [first + i, first + int(own) % (int(i) + 1)]
                    order[pair] = order[pair[::-1]]
        self.ties += len(firsts)
        return order

    def truncated_normal(self, size, dtype, mean=0, std=1, lower=-2, upper=2):
        ends = [math.erf((bound - mean) / std / math.sqrt(2)) for bound in (lower, upper)]
        if self.minor < 12:
            z = scipy.special.erfinv(np.float64(self.uniform(size, dtype, *ends))) * math.sqrt(2)
            return np.clip(z * std + mean, lower, upper)
        peak = ((np.clip(mean, lower, upper) - mean) / std) ** 2 / 2
        out, pending = np.empty(size, dtype), np.ones(size, bool)
        while pending.any():
            if (ends[1] - ends[0]) / 2 > 0.3:
                x = self.normal(size, dtype, mean, std)
                rejected = (x < lower) | (x > upper)
            else:
                x = self.uniform(size, dtype, lower, upper)
                rejected = np.log(self.uniform(size, dtype)) > peak - ((x - mean) / std) ** 2 / 2
            out[pending] = x[pending]
            pending &= rejected
        return out

    def bernoulli_of(self, p, memory):
        block = next(self.launch(np.arange(math.ceil(p.size / 4)), 10))
        return uniform(np.stack(block, 1)).ravel()[: p.size].reshape(p.shape) <= np.float64(p)

    def dropout_of(self, x, memory, rate):
        if rate in (0, 1) or not x.size:
            return x * x.dtype.type(1 - rate)
        keep = (np.float64 if x.dtype == np.float64 else np.float32)(1 - rate)
        vector = 16 // x.itemsize
        while x.size % vector:
            vector //= 2
        if vector == 1:
            kept = self.fill(x.size, lambda block: uniforms(block, np.float32)) < keep
            return (x.astype(keep.dtype) * kept.reshape(x.shape) * (1 / keep)).astype(x.dtype)
        threads = self.grid(x.size)
        # The elements that a thread takes in one pass of its loop, and those that torch counts.
        taken, counted = (max(vector, 4),) * 2 if self.minor >= 16 else (vector, 4)
        blocks = self.launch(threads, ((x.size - 1) // (len(threads) * counted) + 1) * counted)
        for start in range(0, x.size, len(threads) * taken):
            words = [word for _ in range(math.ceil(taken / 4)) for word in next(blocks)]
            for i in range(taken):
                place = start + (i // vector * len(threads) + threads) * vector + i % vector
                place, kept = (a[place < x.size] for a in (place, uniform(words[i]) < keep))
                memory[place] = memory[place].astype(keep.dtype) * kept * (1 / keep)
        return x

    def multinomial_of(self, weights, memory, count, replace=False):
        rows, shape = np.atleast_2d(weights), (*weights.shape[:-1], count)
        if count == 1 or not replace:
            scores = rows / self.exponential(rows.size, rows.dtype).reshape(rows.shape)
            return np.argsort(-np.float64(scores), kind="stable")[:, :count].reshape(shape)
        height, width = min(len(rows), 65535), math.ceil(count / 128) * 128
        threads = np.arange(height)[:, None] * width + np.arange(count)
        turns = math.ceil(len(rows) / height)
        blocks = itertools.islice(self.launch(threads, 4 * turns), turns)
        u = np.concatenate([uniform(block[0]) for block in blocks])[: len(rows)]
        sums = np.cumsum(rows / rows.sum(1, keepdims=True), 1)
        found = (sums[:, None, :] < u[..., None]).sum(2).clip(max=rows.shape[1] - 1)
        while (empty := (np.take_along_axis(rows, found, 1) == 0) & (found > 0)).any():
            found -= empty
        return found.reshape(shape)
