"""A generator as the bytes of `torch.Generator.get_state`, and back."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jgpu import _checks
from jgpu.compat import _generator
from jgpu.compat._generator import Generator
from jgpu.compat.torch import _mt19937, _settings
from jgpu.compat.torch._cpu import TorchCpu
from jgpu.compat.torch._cuda import TorchCuda
from jgpu.compat.torch._mt19937 import WINDOW

# The fields of the CPU's state that are in use. It has `left - 1` words to go before it twists.
_CPU = np.dtype(
    {
        "names": ["left", "seeded", "next", "block", "spare", "has_spare"],
        "formats": ["<i4", "<i4", "<u8", ("<u8", WINDOW), "<f8", "<i4"],
        "offsets": [8, 12, 16, 24, 5024, 5040],
        "itemsize": 5056,
    }
)
# CUDA's is the seed and the offset. torch 2.0 put so many unused bytes first.
_CUDA_BYTES, _FILLER = 16, 800
_DEVICES = {_CPU.itemsize: "cpu", _CUDA_BYTES: "cuda", _FILLER + _CUDA_BYTES: "cuda"}
# The greatest radius of a pair of normals, that of the greatest uniform.
_RADIUS = math.sqrt(-2 * math.log(2.0**-53))


def from_state(
    state: Any,
    *,
    device: str = "cpu",
    gpu: str | tuple[int, int] | None = None,
    version: str | None = None,
) -> Generator:
    """The generator that goes on from where one of torch's stands.

    Call it outside `jit`. The other arguments are those of `generator`.

    Args:
        state: What `Generator.get_state`, `torch.get_rng_state` or `torch.cuda.get_rng_state`
            gave: the tensor, or its bytes as a NumPy array or as `bytes`.

    Examples:
        >>> state = bytes(16)  # torch.cuda.get_rng_state() after torch.manual_seed(0)
        >>> g = jgpu.compat.torch.from_state(state, device="cuda")
        >>> [f"{value:.4f}" for value in jgpu.compat.torch.uniform(g, 2)[0]]
        ['0.3990', '0.5167']
    """
    function = f"{_settings.MODULE}.from_state"
    device, release = _settings.device_type(device, function), _settings.release(version, function)
    raw = _bytes(state, function)
    if (owner := _DEVICES.get(len(raw))) != device:
        length = _CPU.itemsize if device == "cpu" else _CUDA_BYTES
        raise ValueError(
            f"{function}: state has {len(raw)} bytes, but device is {device!r}, whose state has "
            f"{length}. Pass {f'device={owner!r}' if owner else 'all that get_state() gave'}."
        )
    damaged = f"{function}: state is not one that torch's {device} generator can have, since"
    if device == "cuda":
        seed, offset = np.frombuffer(raw[-_CUDA_BYTES:], "<u4").reshape(2, 2)
        if offset[0] % 4:
            raise ValueError(f"{damaged} its offset is no multiple of 4. Pass it unchanged.")
        threads = _settings.threads(gpu, function)
        return TorchCuda(jnp.asarray(seed), jnp.asarray(offset), threads, release)

    _settings.refuse_on_cpu("gpu", gpu, function)
    fields = np.frombuffer(raw, _CPU)[0]
    spare, has_spare = float(fields["spare"]), bool(fields["has_spare"])
    used = WINDOW + 1 - int(fields["left"])
    if not (fields["seeded"] and 0 < used <= WINDOW and used in (WINDOW, fields["next"])):
        raise ValueError(f"{damaged} it names no place in the stream. Pass it unchanged.")
    if has_spare and not abs(spare) <= _RADIUS:
        raise ValueError(f"{damaged} its cached normal is {spare}. Pass it unchanged.")
    window = _mt19937.window_within(fields["block"].astype(np.uint32), used)
    words = _words_of(spare) if has_spare else [0] * 4
    leaves = [jnp.asarray(np.array(x, np.uint32)) for x in (window, has_spare, words)]
    return TorchCpu(leaves[0], leaves[1], leaves[2], release)


def to_state(g: Generator) -> np.ndarray:
    """The uint8 array with which torch goes on from where `g` stands.

    Call it outside `jit`, and give `torch.from_numpy` of it to `Generator.set_state`,
    `torch.set_rng_state` or `torch.cuda.set_rng_state`. A CPU generator does not keep its seed, so
    `initial_seed()` is then 0, and the bytes differ from torch's for the same place in the stream.

    Examples:
        >>> g = jgpu.compat.torch.generator(7, device="cuda", offset=12)
        >>> jgpu.compat.torch.to_state(g).view(np.uint64).tolist()
        [7, 12]
    """
    function = f"{_settings.MODULE}.to_state"
    _generator.check(g, function)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(g)):
        raise TypeError(f"{function}: g is traced. Return it from jit, and convert it outside.")
    g = jax.device_get(g)
    if isinstance(g, TorchCuda):
        filler = np.full(_FILLER * _settings.before(g.release, (2, 1)), 255, np.uint8)
        return np.concatenate([filler, np.array([*g.seed, *g.offset], "<u4").view(np.uint8)])
    assert isinstance(g, TorchCpu)
    state = np.zeros(1, _CPU)
    state[0] = 1, 1, 0, g.window, _normal_of(*map(int, g.spare)), g.has_spare
    return state.view(np.uint8)


def _bytes(state: Any, function: str) -> bytes:
    if isinstance(state, bytes | bytearray | memoryview):
        return bytes(state)
    wanted = "the bytes of one get_state(), outside jit: a tensor, a uint8 array or bytes"
    # Loading a checkpoint with `map_location` may have moved the tensor to a GPU.
    state = state.cpu() if hasattr(state, "cpu") else state
    array = _checks.array(state, function, "state", wanted)
    if not isinstance(array, jax.core.Tracer) and array.ndim == 1 and array.dtype.kind in "iu":
        # A list, or a checkpoint's format, may have widened the bytes.
        values = np.asarray(array)
        if (values == values.astype(np.uint8)).all():
            return values.astype(np.uint8).tobytes()
    raise TypeError(f"{function}: state is {_checks.describe(state)}. Pass {wanted}.")


def _normal_of(angle_high: int, angle_low: int, high: int, low: int) -> float:
    """The normal that torch keeps of a pair from these four words."""
    turn, u = ((a << 32 | b) % 2**53 / 2**53 for a, b in ((angle_high, angle_low), (high, low)))
    return math.sqrt(-2 * math.log1p(-u)) * math.sin(math.tau * turn)


def _words_of(normal: float) -> list[int]:
    """Four words for a kept normal: the greatest radius, and the angle that gives it to 1e-14."""
    angle = round(math.asin(normal / _RADIUS) / math.tau * 2**53) % 2**53
    return [*divmod(angle, 2**32), *divmod(2**53 - 1, 2**32)]
