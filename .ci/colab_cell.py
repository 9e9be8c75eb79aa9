"""Checks of the notebooks' set-up cell. check-colab runs each in a process of its own."""

import importlib
import json
import sys
from importlib import metadata
from pathlib import Path


def run_cell():
    sources = set()
    for notebook in Path(__file__).parents[1].glob("notebooks/*.ipynb"):
        cells = json.loads(notebook.read_text())["cells"]
        sources.add(next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
    assert len(sources) == 1, "the notebooks' set-up cells differ"
    exec(sources.pop(), {})


def versions():
    return {package.name: package.version for package in metadata.distributions()}


def imported_jax_asks_for_a_restart():
    importlib.import_module("jax")
    before, message = versions(), "no error"
    try:
        run_cell()
    except RuntimeError as error:
        message = str(error)
    assert "Restart the kernel" in message, message
    assert versions() == before


def imported_numpy_stays_and_the_plugin_follows_jax():
    import numpy as np

    run_cell()
    names = ["jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"]
    found = {name: metadata.version(name) for name in [*names, "numpy", "scipy"]}
    print(found)
    # A fourth number marks a patch of jax alone.
    assert len({tuple(found[name].split(".")[:3]) for name in names}) == 1
    assert found["numpy"] == np.__version__

    from scipy import stats

    import jgpu

    assert stats.kstest(jgpu.normal(jgpu.key(0), 2**16), "norm").pvalue > 1e-5


if __name__ == "__main__":
    globals()[sys.argv[1]]()
