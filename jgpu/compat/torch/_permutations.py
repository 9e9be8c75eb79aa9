"""torch's permutations: Fisher-Yates swaps on the CPU, and a sort of random keys on CUDA."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jgpu import _checks
from jgpu.compat import _generator
from jgpu.compat._generator import Call, Generator
from jgpu.compat.torch import _arguments, _settings
from jgpu.compat.torch._cpu import TorchCpu
from jgpu.compat.torch._cuda import TorchCuda
from jgpu.compat.torch._randint import RANDINT, integers
from jgpu.core import _wide

# From this length on, the CPU takes two words for each swap, and swaps with earlier places.
_LONG = (2**32 - 1) // 20
# From about this length on, CUDA's keys have 64 bits, for which torch's mask of them is undefined.
_TOO_LONG = 1_394_000_000


def randperm(g: Generator, n: int) -> tuple[jax.Array, Generator]:
    """`torch.randperm(n)`: int64, or int32 with x64 off.

    The permutation is identical to torch's. The other argument and the results are those of
    `uniform`.

    Examples:
        >>> order, g = jgpu.compat.torch.randperm(jgpu.compat.torch.generator(0), 5)
        >>> order.tolist()
        [4, 0, 1, 3, 2]
    """
    function = f"{_settings.MODULE}.randperm"
    _generator.check(g, function)
    return _randperm(function, _length(n, function), g)


def loader_order(g: Generator, n: int, *, shuffle: bool = True) -> tuple[jax.Array, Generator]:
    """The indices of one epoch of `DataLoader(dataset, shuffle=shuffle)`, in their order.

    Call it wherever the original starts to iterate over a loader that has no `generator` of its
    own. That moves torch's generator even without `shuffle`. The batch size makes no difference,
    nor do workers, unless they are persistent.

    Args:
        g: A CPU generator, which is what a loader draws from wherever the model runs.
        n: `len(dataset)`.

    Returns:
        The indices, as `randperm` gives them, and the generator for the next draw.

    Examples:
        >>> order, g = jgpu.compat.torch.loader_order(jgpu.compat.torch.generator(1), 10)
        >>> order.reshape(2, 5).tolist()
        [[4, 2, 0, 6, 8], [7, 9, 1, 5, 3]]
    """
    function = f"{_settings.MODULE}.loader_order"
    _generator.check(g, function)
    if not isinstance(g, TorchCpu):
        raise ValueError(
            f"{function}: g is a CUDA generator, but a DataLoader draws from the CPU's. "
            "Pass one made with device='cpu' and the same seed."
        )
    shuffle = _checks.flag(shuffle, function, "shuffle")
    return _loader_order(function, _length(n, function), shuffle, g)


def _length(n: int, function: str) -> int:
    (n,) = _generator.known_shape(_checks.count(n, function, "n"), function)
    if n >= _TOO_LONG:
        raise ValueError(f"{function}: n is {n}. Pass a length below {_TOO_LONG}.")
    return n


@_generator.compiled(0, 1, 2)
def _loader_order(function: str, n: int, shuffle: bool, g: TorchCpu) -> tuple[jax.Array, Generator]:
    # Two words make the workers' seed, and two more that of the sampler's own generator.
    words, following = g._words(4 if shuffle else 2, wide=False)
    if not shuffle:
        return _arguments.as_long(lax.iota(np.int32, n)), following
    return _randperm(function, n, TorchCpu._seeded(words[:1:-1], g.release))[0], following


@_generator.compiled(0, 1)
def _randperm(function: str, n: int, g: TorchCpu | TorchCuda) -> tuple[jax.Array, Generator]:
    if n == 0:
        return jnp.zeros(0, int), g
    order, following = _swap(function, n, g) if isinstance(g, TorchCpu) else _sort(function, n, g)
    return _arguments.as_long(order), following


def _swap(function: str, n: int, g: TorchCpu) -> tuple[jax.Array, TorchCpu]:
    place = lax.iota(np.uint32, n)
    if n < _LONG:
        words, following = g._words(n - 1, wide=False)
        partners = place + jnp.pad(words, (0, 1)) % (n - place)
        return _after_swaps(partners.astype(np.int32)), following
    _settings.need_modern(g.release, function, f"CPU permutation of {_LONG} or more")
    words, following = g._words(n, wide=True)
    with jax.enable_x64(True):
        partners = lax.rem(words, (place + 1).astype(np.uint64)).astype(np.int32)
    # Seen from the other end and undone last to first, these too are swaps with later places.
    undone = n - 1 - _after_swaps(n - 1 - partners[::-1])[::-1]
    return jnp.zeros_like(undone).at[undone].set(place.astype(np.int32)), following


def _after_swaps(partners: jax.Array) -> jax.Array:
    """`arange(n)` once each place in turn has swapped with its partner, which is no earlier.

    A loop over the swaps would be a launch for each on a GPU. So this traces each value back.
    """
    n = len(partners)
    place = lax.iota(np.int32, n)
    target, step = lax.sort((partners, place), num_keys=1, is_stable=True)
    # The last step before each that had the same partner, and so left its own value there.
    earlier = jnp.where((target == jnp.roll(target, 1)) & (place > 0), jnp.roll(step, 1), -1)
    earlier = jnp.zeros_like(partners).at[step].set(earlier)
    # The value that a place has at its own step comes from the last step that swapped with it.
    source = jnp.full_like(partners, -1).at[jnp.where(partners > place, partners, n)].max(place)
    source = jnp.where(source < 0, place, source)
    source = lax.while_loop(lambda s: (s[s] != s).any(), lambda s: s[s], source)
    return jnp.where(earlier < 0, partners, source[earlier])


def _sort(function: str, n: int, g: TorchCuda) -> tuple[jax.Array, TorchCuda]:
    # Enough bits that nine permutations in ten have no two keys alike.
    bits = math.ceil(math.log2(n - (6.0 * n * n + 1) / (12 * math.log(0.9))))
    dtype = np.dtype(np.uint32 if bits <= 32 else np.uint64)
    if bits <= 32:
        _settings.need_modern(g.release, function, "CUDA permutation of 30083 or fewer")
    # torch adds the least signed integer, which changes neither the low bits nor the order.
    bounds = [jnp.asarray(x) for x in (*_wide.widen(0), *_wide.widen(256**dtype.itemsize - 1))]
    with jax.enable_x64(True):
        keys, g = integers(g, Call(function, RANDINT, n, dtype), dtype.itemsize, bounds, wide=True)
        keys, order = lax.sort((keys & dtype.type(2**bits - 1), lax.iota(np.int32, n)), num_keys=1)
        tied = jnp.pad(keys[1:] == keys[:-1], (1, 0))
    return _shuffle_ties(g, order, tied), g._advanced(n)


def _shuffle_ties(g: TorchCuda, order: jax.Array, tied: jax.Array) -> jax.Array:
    """Shuffle each run of equal keys from its end. `tied` marks all but the first of a run."""
    place = lax.iota(np.int32, len(order))

    def last(where: jax.Array) -> jax.Array:
        return jnp.where(where, place, 0).max()

    def swap(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        order, here = carry
        first = last(~tied & (place < here))
        end = jnp.where(~tied & (place > here), place, len(order)).min()
        word = g._word(first.astype(np.uint32), (end - 1 - here).astype(np.uint32))
        other = first + (word % (here - first + 1).astype(np.uint32)).astype(np.int32)
        swapped = order.at[here].set(order[other]).at[other].set(order[here])
        return swapped, last(tied & (place < here))

    return lax.while_loop(lambda carry: carry[1] > 0, swap, (order, last(tied)))[0]
