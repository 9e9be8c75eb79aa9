VENV ?= .venv
# More for pip to install, such as a pinned JAX.
PACKAGES ?=

# The kernel needs Python 3.12, and the rest 3.11. Each candidate is run, because a pyenv shim
# can exist and not run, and Debian's Python can lack ensurepip.
PYTHONS = python3 python3.12 python3.13 python3.14 python3.11 \
  "$$(pyenv root 2>/dev/null)"/versions/3.*/bin/python3
python_from = $(shell for python in $(PYTHONS); do \
  "$$python" -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, $1))' \
  >/dev/null 2>&1 && echo "$$python" && break; done)
PYTHON ?= $(or $(call python_from,12),$(call python_from,11),\
  $(error Found no Python 3.11 or newer with venv and ensurepip. Install one, or set PYTHON))

# CUDA 12 needs driver 525 and compute capability 5.2; of that driver's GPUs, only 5.0 falls short.
# CUDA 13 needs driver 580, and 7.5 on every GPU. An error message counts as no GPU.
CUDA = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
  | LC_ALL=C awk -F', ' '$$1 + 0 >= 525 && $$2 != "5.0" { gpus++; old += $$1 + 0 < 580 || $$2 + 0 < 7.5 } \
  END { if (gpus) print old ? "cuda12" : "cuda13" }')

.PHONY: run test test-slow benchmark lint docs notebooks

run: $(VENV)/.ready
	$(VENV)/bin/python -m jgpu

# Which tests `make test` runs.
MARKS ?= not slow
PYTEST = $(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

test: $(VENV)/.ready
	$(PYTEST) -m "$(MARKS)"

test-slow: $(VENV)/.ready
	$(PYTEST) -m slow

benchmark: $(VENV)/.ready
	$(VENV)/bin/python -m benchmarks

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.dev
	$(VENV)/bin/mkdocs build --strict

notebooks: $(VENV)/.dev
	PATH="$(abspath $(VENV))/bin:$$PATH" jupyter execute notebooks/*.ipynb

# An environment is made once, because venv over another Python's leaves a mix of the two.
$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.ready: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/python -m pip install -q -e ".[test$(CUDA:%=,%)]" $(PACKAGES)
	touch $@

$(VENV)/.dev: $(VENV)/.ready
	$(VENV)/bin/python -m pip install -q -e ".[dev,notebooks]"
	touch $@
