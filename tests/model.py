"""The stream in NumPy, written from docs/stream.md. It shares no code with jgpu."""

import math

import numpy as np

MASK = np.uint64(2**32 - 1)


def philox(counter, key):
    c0, c1, c2, c3 = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    k0, k1 = key
    for _ in range(10):
        p, q = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (q >> 32) ^ c1 ^ k0, q & MASK, (p >> 32) ^ c3 ^ k1, p & MASK
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return np.stack([c0, c1, c2, c3])


def positions(shape, offset=0):
    shape = (shape,) if isinstance(shape, int) else shape
    return (np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(offset)).reshape(shape)


def bits(seed, p, stream=0, wide=False, page=0):
    def half(number):
        block = philox(((p >> 2) & MASK, p >> 34, stream, number), (seed % 2**32, seed >> 32))
        return np.choose((p & 3).astype(np.int64), block)

    return half(page) << 32 | half(page + 1) if wide else half(page).astype(np.uint32)


def uniform(seed, p, stream=0, wide=False):
    words = bits(seed, p, stream, wide)
    return (words >> 11) * 2.0**-53 if wide else (words >> 8) * 2.0**-24


def box_muller(x, y):
    """Both normals, in extended precision, from uint32 or uint64 words."""
    width = 8 * x.dtype.itemsize
    real = np.float32 if width == 32 else np.float64
    u = x.astype(real) * real(2.0**-width) + real(2.0 ** -(width + 1))
    r = np.sqrt(-2 * np.log(u.astype(np.longdouble)))
    t = 8 * np.arctan(np.longdouble(1)) * (y.astype(np.longdouble) + 0.5) / 2.0**width
    return (r * np.sin(t)).astype(np.float64), (r * np.cos(t)).astype(np.float64)


def normal(seed, p, stream=0, wide=False):
    even = p >> 1 << 1
    sine, cosine = box_muller(bits(seed, even, stream, wide), bits(seed, even + 1, stream, wide))
    return np.where(p == even, sine, cosine)


def lognormal(seed, p, stream=0, wide=False):
    return np.exp(normal(seed, p, stream, wide))


def minus_log(words):
    """`-ln((word + 0.5) / 2**width)`, in extended precision."""
    u, d = ((w.astype(np.longdouble) + 0.5) / 2.0 ** (8 * w.itemsize) for w in (words, ~words))
    return np.where(u < 0.5, -np.log(u), -np.log1p(-np.minimum(d, 0.5))).astype(np.float64)


def exponential(seed, p, stream=0, wide=False):
    return minus_log(bits(seed, p, stream, wide))


def portable(x, y, cosine):
    """The fixed-point normal, in int64."""
    log = [268435461, 134216049, 89566709, 65347240, 71013951, -48740268, 323468455]
    log += [-437606618, 377945500]
    root = [1073741837, -536874320, -134077082, -69284513, -25776404, -92379876, 105508320]
    root += [-131246783]
    sine = [843314853, -1387196611, 684531186, -160602359, 20845600]

    def poly(coefficients, v):
        total = 0
        for c in reversed(coefficients):
            total = (v * total >> 32) + c
        return total

    def split(top, value):
        gap = np.float32(top).view(np.int32) - value.astype(np.float32).view(np.int32)
        return gap.astype(np.int64) % 2**23 * 256, gap.astype(np.int64) // 2**23

    d, e = split(1, x.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33))
    a = d * 4 * poly(log, d) >> 32
    d, k = split(2**31, np.where(e == 0, a, a // 16 + 46516320 * e))
    k += 4 * (e == 0)
    s = poly(root, d)
    r = np.where(k % 2, s + (s * -1257966796 >> 32), s) >> np.minimum(k // 2, 31)
    w = (y.astype(np.int64) + 2**30 * np.asarray(cosine)) % 2**32
    h = (2 * w + 1 + 2**31) % 2**32 - 2**31
    z = r * (h * 2 * poly(sine, h * h >> 32) >> 32) >> 32
    return np.where((w >= 2**30) & (w < 3 * 2**30), -z, z).astype(np.float32) * np.float32(2**-24)


def portable_normal(seed, p, stream=0):
    even = p >> 1 << 1
    return portable(bits(seed, even, stream), bits(seed, even + 1, stream), p != even)


def assert_matches(actual, distribution, seed, p, stream=0):
    """Hold a draw with default parameters to the documented tolerance."""
    actual = np.asarray(actual)
    wide = actual.dtype.itemsize == 8
    expected = globals()[distribution](seed, p, stream, wide)
    assert actual.shape == expected.shape
    if distribution == "bits" or (distribution == "uniform" and actual.dtype.itemsize > 2):
        np.testing.assert_array_equal(actual, expected)
        return
    error = 1e-13 if wide else 1e-5
    rounding = {"float16": 2.0**-11, "bfloat16": 2.0**-8}.get(actual.dtype.name, 0)
    rtol, atol = (error + rounding, 0) if distribution == "lognormal" else (rounding, error)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=rtol, atol=atol)


def hard_words(count, dtype=np.uint32):
    """Pairs of words that crowd 0, the top and each eighth of a turn, with every extreme pair."""
    rng = np.random.default_rng(0)
    width = 8 * np.dtype(dtype).itemsize

    def near(centres):
        gap = rng.integers(0, 2**width, count, dtype) >> rng.integers(0, width, count, dtype)
        return centres + np.where(rng.random(count) < 0.5, gap, ~gap)

    x, y = near(dtype(0)), near(rng.integers(0, 8, count, dtype) << dtype(width - 3))
    ends = [(q * 2 ** (width - 2) + d) % 2**width for q in range(4) for d in (-1, 0)]
    x[:64], y[:64] = (grid.ravel() for grid in np.meshgrid(*[np.array(ends, dtype)] * 2))
    return x, y
