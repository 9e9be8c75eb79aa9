"""torch's dropout: `bernoulli_` and a product on the CPU, and a kernel of its own on CUDA."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jgpu import _checks, _dtypes
from jgpu._engine.distribution import Parameter
from jgpu.compat import _generator, _memory
from jgpu.compat._distributions import unit
from jgpu.compat._generator import Generator
from jgpu.compat.torch import _arguments, _settings
from jgpu.compat.torch._bernoulli import cpu_mask
from jgpu.compat.torch._cpu import TorchCpu
from jgpu.compat.torch._cuda import TorchCuda, places
from jgpu.compat.torch._uniform import round_to

_FUNCTION = f"{_settings.MODULE}.dropout"
_RATE = Parameter("rate", example=0.1, least=0, most=1)
# Since this release the kernel uses all four words of a block, and reserves all that it uses.
_MENDED = (2, 16)


def dropout(
    g: Generator, x: ArrayLike, rate: ArrayLike, *, dim_order: Sequence[int] | None = None
) -> tuple[jax.Array, Generator]:
    """`torch.nn.functional.dropout(x, rate)`, in training and not in place.

    The result is identical to torch's, and differentiable in `x`. A CUDA generator often needs
    `version`. Its masks follow torch's source for a freshly allocated `x`, and only those of
    float32 have been compared with a GPU's. The other arguments and the results are those of
    `uniform`.

    Args:
        x: An array of floats, with the shape, order of axes and dtype that it has in torch.
        rate: The probability of a zero: one number in [0, 1], traced or not. As in torch, 0 and 1
            draw nothing. A JAX scalar outside those limits gives NaN.

    Examples:
        >>> y, g = jgpu.compat.torch.dropout(jgpu.compat.torch.generator(0), jnp.ones(4), 0.5)
        >>> y.tolist()
        [0.0, 0.0, 2.0, 0.0]
    """
    _generator.check(g, _FUNCTION)
    x = _arguments.tensor(x, _FUNCTION, "x")
    order = _memory.order(dim_order, _generator.known_shape(x.shape, _FUNCTION), _FUNCTION)
    checked = _RATE.check(rate, x.dtype, _FUNCTION)
    if checked.ndim:
        raise TypeError(f"{_FUNCTION}: rate is {_checks.describe(rate)}. Pass one number.")
    if x.size == 0:
        return jnp.asarray(x), g
    if isinstance(checked, np.ndarray) and checked in (0, 1):
        return jnp.asarray(x) * (1 - int(checked)), g
    return _program(order, g, x, _arguments.pack_number(checked))


@_generator.compiled(0)
def _program(
    order: _memory.Order, g: TorchCpu | TorchCuda, x: jax.Array, words: jax.Array
) -> tuple[jax.Array, Generator]:
    following: Generator
    work = _dtypes.working(x.dtype)
    with jax.enable_x64(True):
        rate = _arguments.unpack_number(words)
        draws, valid, off = (rate > 0) & (rate < 1), (rate >= 0) & (rate <= 1), rate == 0
        keep = 1 - rate
        narrow = keep.astype(work)
        # XLA's float32 division on a GPU is not correctly rounded, as torch's is.
        info = jnp.finfo(work)
        scale = (1 / lax.reduce_precision(keep, info.nexp, info.nmant)).astype(work)
    if isinstance(g, TorchCpu):
        mask, following = cpu_mask(g, x.size, keep, _FUNCTION)
        scale = round_to(scale, x.dtype)
    else:
        u, following = _cuda_units(g, x.size, x.dtype)
        mask = u.astype(work) < narrow
        # The kernel for an odd size walks the axes in their logical order.
        order = None if x.size % 2 else order
    factor = jnp.where(_memory.unflatten(mask, x.shape, order) | off, scale, 0)
    y = x.astype(work) * jnp.where(valid, factor, np.nan)
    return y.astype(x.dtype), jax.tree.map(lambda a, b: jnp.where(draws, a, b), following, g)


def _cuda_units(g: TorchCuda, size: int, dtype: np.dtype) -> tuple[jax.Array, TorchCuda]:
    """The kernel's float32 uniforms. Its threads take turns, a vector of neighbours each."""
    g._need_gpu(size, _FUNCTION)
    threads, divisor = g._threads(size), size & -size
    vector = min(divisor, 16 // dtype.itemsize)
    if vector != min(divisor, 4):
        _settings.need_modern(g.release, _FUNCTION, f"CUDA dropout of {size} {dtype} values")

    def plan(mended: bool) -> tuple[int, int]:
        """How many words a thread takes for each of its turns, and how many torch reserves."""
        batch = max(vector, 4) if mended else 4
        wasteful = vector == 2 and not mended and size > 2 * threads
        return 4 if wasteful else vector, batch * -(-size // (threads * batch))

    if plan(mended=False) != plan(mended=True):
        what = f"CUDA dropout of {size} {dtype} values"
        _settings.need_version(g.release, _MENDED, _FUNCTION, what)
    words_a_turn, reserved = plan(mended=not _settings.before(g.release, _MENDED))
    place = places(size, _FUNCTION)
    turn, thread = jnp.divmod(place // vector, np.uint32(threads))
    return unit(g._word(thread, turn * words_a_turn + place % vector)), g._advanced(reserved)
