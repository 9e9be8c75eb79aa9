"""The examples that tests/test_docs.py leaves out, as they need the libraries."""

import pytest

from tests.libraries import manual


@pytest.mark.slow
@pytest.mark.usefixtures("nn", "nnx", "eqx", "optax", "numpyro", "ocp")
def test_the_page_s_examples_run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec(compile(manual.CODE, "libraries.md", "exec"), {})
    assert (tmp_path / "checkpoint").is_dir()
