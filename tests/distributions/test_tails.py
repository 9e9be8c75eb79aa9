"""The ends of the exponential, Gumbel and Laplace distributions."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgpu._distributions.exponential import EXPONENTIAL
from jgpu._distributions.gumbel import GUMBEL
from jgpu._distributions.laplace import LAPLACE
from jgpu._engine.distribution import Words
from tests import laws, model


def values(words, dtype):
    variate = EXPONENTIAL.variate(Words([words], 0))
    return EXPONENTIAL.finish(dtype, variate).astype(dtype)


@pytest.mark.parametrize(("word", "dtype", "rtol"), [("u4", "f4", 2e-6), ("u8", "f8", 1e-14)])
def test_both_tails_keep_their_relative_accuracy(word, dtype, rtol, with_x64):
    words = np.concatenate(model.hard_words(2**15, np.dtype(word).type))
    actual = jax.jit(values, static_argnums=1)(words, np.dtype(dtype))
    np.testing.assert_allclose(actual, model.minus_log(words), rtol=rtol)


@pytest.mark.parametrize("dtype", EXPONENTIAL.dtypes, ids=str)
def test_the_extreme_words_give_neither_zero_nor_infinity(dtype, with_x64):
    word = np.dtype("u8" if dtype == np.float64 else "u4")
    words = np.array([2 ** (8 * word.itemsize) - 1, 0], word)
    least, most = np.asarray(jax.jit(values, static_argnums=1)(words, dtype), float)
    assert 0 < least <= max(1.2e-10, float(jnp.finfo(dtype).smallest_subnormal))
    assert min(22, float(jnp.finfo(dtype).max)) <= most < 46


@pytest.mark.parametrize(("word", "atol"), [("u4", 5e-6), ("u8", 5e-14)])
@pytest.mark.parametrize("law", [GUMBEL, LAPLACE], ids=lambda law: law.name)
def test_every_word_to_the_last_has_its_own_quantile(law, word, atol, with_x64):
    words = np.concatenate(model.hard_words(2**15, np.dtype(word).type))
    actual = jax.jit(lambda words: law.variate(Words([words], 0)))(words)
    expected = getattr(laws, law.name)(SimpleNamespace(word=lambda: words))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)
