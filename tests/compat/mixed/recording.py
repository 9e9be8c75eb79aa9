"""Makes and reads the recordings of mixed scripts. `tests.compat.record` is the command."""

import gzip
import json

from tests.compat.mixed import replay, scripts

SEED = 0xFEDCBA9876543210


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def record(folder, device):
    """Record the real torch, then replay that on jgpu. Returns how many calls differ."""
    from tests.compat.mixed import real

    settings = real.settings(device, SEED)
    count, each = settings.get("gpu", (1, 512))
    named = scripts.for_device(device, count * each)
    if device == "cuda":
        named["huge"] = scripts.huge()
    recorded = {}
    for name, calls in named.items():
        real.settings(device, SEED)
        results = [replay.summary(call, *real.step(device, call)) for call in calls]
        recorded[name] = {"settings": settings, "calls": calls, "expected": results}
    release = ".".join(settings["version"].split(".")[:2])
    path = folder / f"mixed-{device}-{release}.json.gz"
    path.write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))
    print("wrote", path)

    differing = 0
    for name, script in load(path).items():
        faults = replay.faults(**script)
        print(f"{name}: {len(faults)} of {len(script['calls'])} calls differ", *faults, sep="\n")
        differing += len(faults)
    return differing
