"""`make run` picks a Python and a CUDA that can run, judged by `make -n` among fake programs."""

import pathlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[1]
MAKE = shutil.which("make")
pytestmark = pytest.mark.skipif(not MAKE, reason="needs make")

H100 = ("NVIDIA H100 80GB HBM3", "580.95.05", "9.0")
V100 = ("Tesla V100-SXM2-16GB", "580.95.05", "7.0")
LOST = "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error"
# What nvidia-smi reports, and the extra that JAX's installation guide gives for it.
MACHINES = {
    "H100": ([H100], "cuda13"),
    "T4": ([("Tesla T4", "580.82.07", "7.5")], "cuda13"),
    "B200": ([("NVIDIA B200", "590.44", "10.0")], "cuda13"),
    "V100": ([V100], "cuda12"),
    "M60": ([("Tesla M60", "525.60.13", "5.2")], "cuda12"),
    "driver 575": ([("NVIDIA H200", "575.57.08", "9.0")], "cuda12"),
    "two new": ([H100, H100], "cuda13"),
    "old first": ([V100, H100], "cuda12"),
    "old last": ([H100, V100], "cuda12"),
    "one lost": ([LOST, H100], "cuda13"),
    "unknown capability": ([("NVIDIA A10", "580.95.05", "[N/A]")], "cuda12"),
    "M10": ([("Tesla M10", "580.95.05", "5.0")], None),
    "driver 515": ([("Tesla T4", "515.65.01", "7.5")], None),
    "driver 470": (['Field "compute_cap" is not a valid field to query.'], None),
    "no device": (["No devices were found"], None),
    "mismatch": (
        [
            "Failed to initialize NVML: Driver/library version mismatch",
            "NVML library version: 580.95",
        ],
        None,
    ),
}


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def fake_program(path, source):
    script(path, f'exec {shlex.join([sys.executable, "-I", "-S", "-c", source])} "$@"')


def fake_nvidia_smi(folder, lines):
    """A line is a GPU's name, driver and capability, or an error, which also goes to stdout."""
    fake_program(
        folder / "nvidia-smi",
        f"""import sys
fields = sys.argv[1].removeprefix("--query-gpu=").split(",")
columns = [["name", "driver_version", "compute_cap"].index(field) for field in fields]
for line in {lines}:
    print(line if isinstance(line, str) else ", ".join(line[column] for column in columns))
sys.exit(any(isinstance(line, str) for line in {lines}))""",
    )


def fake_python(path, kind):
    """Runs `-c CODE` as a Python such as "3.12" or "3.12 without ensurepip", or is a "shim"."""
    if kind == "shim":
        script(path, f"echo 'pyenv: {path.name}: command not found' >&2; exit 127")
        return
    version, _, lacks = kind.partition(" without ")
    fake_program(
        path,
        f"""import sys
sys.modules.update({{"ensurepip": sys, "venv": sys, {lacks!r}: None}})
sys.version_info = (*map(int, {version!r}.split(".")), 0)
exec(sys.argv[2])""",
    )


@pytest.fixture
def path(tmp_path):
    """The only folder on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "awk").symlink_to(shutil.which("awk"))
    return folder


def plan(path, *arguments, **environment):
    command = [MAKE, "-n", "run", f"VENV={path.parent / 'venv'}", *arguments]
    environment["PATH"] = str(path)
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def pythons_used(result):
    assert (result.returncode, result.stderr) == (0, "")
    return re.findall(r"^(.*) -m venv ", result.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("pythons", "expected"),
    [
        ({"python3": "3.11"}, "python3"),
        ({"python3": "3.11", "python3.12": "3.12"}, "python3.12"),
        ({"python3": "3.13", "python3.12": "3.12"}, "python3"),
        ({"python3": "3.11", "python3.12": "shim"}, "python3"),
        ({"python3": "3.11", "python3.12": "shim", "python3.13": "3.13"}, "python3.13"),
        ({"python3": "3.11", "python3.12": "3.12 without ensurepip"}, "python3"),
        ({"python3": "3.12 without venv", "python3.14": "3.14"}, "python3.14"),
        ({"python3": "3.10", "python3.11": "3.11"}, "python3.11"),
    ],
    ids=str,
)
def test_the_python_is_one_that_runs_the_kernel_if_there_is_one(path, pythons, expected):
    for name, kind in pythons.items():
        fake_python(path / name, kind)
    assert pythons_used(plan(path)) == [expected]


def test_a_python_behind_an_inactive_pyenv_shim_is_found(path, tmp_path):
    fake_python(path / "python3", "3.11")
    fake_python(path / "python3.12", "shim")
    script(path / "pyenv", f"echo {tmp_path}")
    for version in ["3.11", "3.12", "3.9"]:
        fake_python(tmp_path / f"versions/{version}.1/bin/python3", version)
    assert pythons_used(plan(path)) == [f"{tmp_path}/versions/3.12.1/bin/python3"]


def test_a_named_python_overrides_the_search(path):
    fake_python(path / "python3", "3.12")
    assert pythons_used(plan(path, "PYTHON=mine")) == ["mine"]
    assert pythons_used(plan(path, PYTHON="mine")) == ["mine"]


@pytest.mark.parametrize("kind", ["3.10", "3.12 without ensurepip"])
def test_no_usable_python_is_an_error_that_says_what_is_needed(path, kind):
    fake_python(path / "python3", kind)
    result = plan(path)
    assert result.returncode != 0
    assert "Python 3.11 or newer with venv and ensurepip" in result.stderr


def test_an_existing_environment_keeps_its_python(path, tmp_path):
    fake_python(path / "python3", "3.12")
    script(tmp_path / "venv/bin/pip", "")
    result = plan(path)
    assert pythons_used(result) == []
    assert "pip install" in result.stdout


@pytest.mark.parametrize("machine", MACHINES)
def test_the_cuda_is_the_one_that_every_gpu_can_run(path, machine):
    lines, extra = MACHINES[machine]
    fake_nvidia_smi(path, lines)
    result = plan(path, "PYTHON=python3")
    assert (f'".[test,{extra}]"' if extra else '".[test]"') in result.stdout
    assert result.stderr == ""


def test_there_is_no_cuda_without_nvidia_smi(path):
    result = plan(path, "PYTHON=python3")
    assert '".[test]"' in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize(("cuda", "extras"), [("cuda12", "test,cuda12"), ("", "test")])
def test_a_named_cuda_overrides_the_gpu_s(path, cuda, extras):
    fake_nvidia_smi(path, [H100])
    assert f'".[{extras}]"' in plan(path, "PYTHON=python3", f"CUDA={cuda}").stdout
