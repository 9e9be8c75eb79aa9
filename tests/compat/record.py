"""Records the real libraries: `python -m tests.compat.record FOLDER [NAME ...]`.

NAME is torch-cpu, torch-cuda or curand; the last two need a GPU. A recording holds its scripts
(see real.py) and, for each call, the values at `sample_positions` and a checksum of all values.
Scripts reuse a few sizes, because each new size costs the tests a compilation.

NAME may also be mixed-cpu or mixed-cuda, for the scripts of mixed/. Those are replayed on jgpu as
soon as they are recorded, and the command fails if a call differs.
"""

import json
import pathlib
import sys
import zlib

import numpy as np

from tests.compat import real

F16, BF16, F32, F64 = "float16", "bfloat16", "float32", "float64"
SEED = 0xFEDCBA9876543210
MOMENTS = {"mean": 0.25, "std": 0.7}
BOUNDS = {"minval": -0.3, "maxval": 1.7}
# So narrow that many values round to maxval.
NARROW = {"minval": 100.0, "maxval": 101.0}
CHECKSUM_LIMIT = 2**24


def call(function, size, dtype=F32, **parameters):
    return [function, size, dtype, parameters]


def script(calls, **generator):
    return {"generator": generator, "calls": calls}


def torch_cpu_scripts():
    single = [
        call("normal", 3),
        call("uniform", 1001),
        call("normal", 1001),
        call("normal", 3, **MOMENTS),
        call("normal", 0),
        call("lognormal", 1001, **MOMENTS),
        call("normal", 16),
        call("normal", 3),
        call("uniform", 1001, **BOUNDS),
        call("normal", 65536, **MOMENTS),
        call("lognormal", 4, **MOMENTS),
        call("normal", 3),
        call("lognormal", 4, **MOMENTS),
        call("uniform", 1001),
    ]
    double = [
        call("normal", 15, F64),
        call("uniform", 1001),
        call("uniform", 1001, F64),
        call("normal", 1001, F64, **MOMENTS),
        call("lognormal", 1001, F64, **MOMENTS),
        call("uniform", 1001, F64, **BOUNDS),
        call("normal", 15, F64),
    ]
    scripts = {
        "float32": script(single, seed=0),
        "float32-wide-seed": script(single, seed=SEED),
        "float32-negative-seed": script(single, seed=-7),
        "float64": script(double, seed=SEED),
    }
    for dtype in (F16, BF16):
        calls = [
            call("uniform", 1001, dtype),
            call("normal", 1001, dtype),
            call("normal", 3, dtype),
            call("uniform", 1001, dtype, **BOUNDS),
            call("uniform", 1001, dtype, **NARROW),
            call("normal", 1001, dtype, **MOMENTS),
            call("lognormal", 4, dtype, **MOMENTS),
            call("normal", 65536, dtype),
            call("uniform", 1001),
        ]
        scripts[dtype] = script(calls, seed=42)
    return scripts


def torch_cuda_scripts():
    # Past four values for each thread of any GPU, and odd.
    large = 1_300_003
    single = [
        call("uniform", 1001),
        call("normal", 1001),
        call("normal", 0),
        call("uniform", large),
        call("normal", large),
        call("lognormal", 1001, **MOMENTS),
        call("normal", large, **MOMENTS),
        call("uniform", 1001, **BOUNDS),
        call("uniform", 1001),
    ]
    double = [
        call("uniform", large, F64),
        call("normal", large, F64),
        call("lognormal", 1001, F64, **MOMENTS),
        call("uniform", large, F64, **BOUNDS),
        call("uniform", 1001),
    ]
    scripts = {
        "float32": script(single, seed=0),
        "float32-wide": script(single, seed=SEED, offset=2**34 - 12),
        "float32-wrapping": script(single, seed=-7, offset=2**64 - 12),
        "float64": script(double, seed=SEED, offset=2**40),
    }
    for dtype in (F16, BF16):
        calls = [
            call("uniform", 100_001, dtype),
            call("normal", large, dtype),
            call("uniform", 100_001, dtype, **NARROW),
            call("uniform", 100_001, dtype, **BOUNDS),
            call("lognormal", 1001, dtype, **MOMENTS),
        ]
        scripts[dtype] = script(calls, seed=42)
    # Tensors at and past the size at which torch splits them, then a draw that shows the offset.
    for name, huge in {
        "unsplit": call("uniform", 2**29),
        "halves": call("uniform", 2**29 + 3),
        "three-parts": call("normal", 2**30 + 1),
        "float64": call("uniform", 2**28 + 1, F64),
        "bfloat16": call("normal", 2**30 + 1, BF16),
    }.items():
        scripts[f"huge-{name}"] = script([huge, call("uniform", 1001)], seed=SEED)
    return scripts


def curand_scripts():
    scripts = {}
    # `large` is past one turn of every subsequence.
    for algorithm, large in (("xorwow", 50_001), ("philox", 600_001)):
        single = [
            call("bits", 1001, "uint32"),
            call("normal", 2),
            call("normal", large),
            call("uniform", large),
            call("uniform", 0),
            call("lognormal", 1001, **MOMENTS),
            call("normal", 2),
            call("normal", large, **MOMENTS),
            call("bits", 1001, "uint32"),
            call("set_offset", 2**63 + 4099, None),
            call("normal", large),
            call("uniform", large),
        ]
        mixed = [
            call("uniform", large, F64),
            call("bits", 1001, "uint32"),
            call("normal", large, F64),
            call("normal", 2),
            call("lognormal", 1001, F64, **MOMENTS),
            call("uniform", large),
            call("normal", large, F64, **MOMENTS),
            call("uniform", large, F64),
            call("bits", 1001, "uint32"),
        ]
        for name, calls, seed, offset in (
            ("float32", single, 0, 0),
            ("float32-wide", single, SEED, 2**50 - 3001),
            ("float32-wrapping", single, 1234, 2**64 - 1502),
            ("mixed", mixed, 1234, 0),
            ("mixed-wide", mixed, SEED, 0xF123456789ABCDEF),
        ):
            scripts[f"{algorithm}-{name}"] = script(
                calls, seed=seed, algorithm=algorithm, offset=offset
            )
    return scripts


def sample_positions(size):
    """Both ends, both sides of the quarters, and an irregular spread between."""
    marks = [size * quarter // 4 + step for quarter in range(5) for step in range(-6, 6)]
    spread = [size * (k * 40503 % 65536) // 65536 for k in range(64)]
    ends = [*range(20), *range(size - 20, size)]
    return np.array(sorted({p for p in marks + spread + ends if 0 <= p < size}), np.int64)


def checksum(values):
    return zlib.crc32(np.asarray(values, np.float64).tobytes())


def save(path, scripts, run, to_numpy):
    samples = {}
    for name, one in scripts.items():
        one["checksums"], parts = [], []
        for out in run(one):
            small = out is not None and len(out) <= CHECKSUM_LIMIT
            one["checksums"].append(checksum(to_numpy(out)) if small else None)
            if out is not None:
                parts.append(to_numpy(out[sample_positions(len(out))]))
        samples[name] = np.concatenate(parts)
    np.savez_compressed(path, scripts=np.array(json.dumps(scripts).encode()), **samples)
    print("wrote", path)


def record_torch(folder, device):
    import torch

    scripts = torch_cpu_scripts() if device == "cpu" else torch_cuda_scripts()
    release = ".".join(torch.__version__.split(".")[:2])
    for one in scripts.values():
        one["generator"].update(device=device, version=str(torch.__version__))
        if device == "cuda":
            gpu = torch.cuda.get_device_properties()
            one["generator"]["gpu"] = gpu.multi_processor_count, gpu.max_threads_per_multi_processor
            one["source"] = gpu.name
        else:
            one["source"] = torch.backends.cpu.get_cpu_capability()
    path = folder / f"torch-{device}-{release}.npz"
    save(path, scripts, real.run_torch, lambda x: x.double().cpu().numpy())


def record_curand(folder):
    import cupy

    library = real.load_curand()
    scripts = curand_scripts()
    gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    for one in scripts.values():
        one["source"] = f"cuRAND {real.curand_version(library)} on {gpu}"
    save(
        folder / "curand.npz",
        scripts,
        lambda one: real.run_curand(one, library, on_gpu=True),
        lambda x: x.astype(np.float64),
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or ["torch-cpu", "torch-cuda", "curand"]:
        if name == "curand":
            record_curand(pathlib.Path(sys.argv[1]))
        elif name.startswith("mixed-"):
            from tests.compat.mixed import recording

            if recording.record(pathlib.Path(sys.argv[1]), name.removeprefix("mixed-")):
                sys.exit("jgpu differs from torch")
        else:
            record_torch(pathlib.Path(sys.argv[1]), name.removeprefix("torch-"))
