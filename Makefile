ENV := $(CURDIR)/.venv
PYTHON := "$(ENV)/bin/python"
SOLVED := .venv/.solved
READY := .venv/.ready
KERNELS := $(wildcard fsda_core/ops/csrc/*.* fsda_core/ops/csrc/*/*)
INSTALL := $(PYTHON) -m pip install --quiet --root-user-action=ignore --no-build-isolation \
  --no-deps --editable .
# For ninja.
export PATH := $(ENV)/bin:$(PATH)

CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
# cpu or cuda: which of conda-forge's Detectron2 builds to install.
BUILD ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu)

.PHONY: env demo demo-factory test test-gpu lint

env: $(READY)

$(SOLVED): environment.yml
	@test -n "$(CONDA)" || { \
	  echo "Detectron2 comes from conda-forge, which needs micromamba, mamba or conda on PATH."; \
	  echo "Install one, then run make again. micromamba is a single file:"; \
	  echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; \
	  exit 1; }
	"$(CONDA)" $(if $(wildcard .venv/conda-meta),install,create) --yes --quiet --prefix "$(ENV)" \
	  --override-channels --channel conda-forge 'detectron2=0.6=$(BUILD)*' \
	  $$(sed -n '/^dependencies:/,$$ s/^  - //p' environment.yml)
	touch $@

$(READY): $(SOLVED) pyproject.toml setup.py $(KERNELS)
	$(INSTALL)
	touch $@

demo: $(READY)
	$(PYTHON) tools/demo.py --out output/demo

demo-factory: $(READY)
	$(PYTHON) tools/demo.py --factory --out output/demo-factory

test: $(READY)
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# It needs an nvcc of torch's CUDA version.
test-gpu: export FSDA_OPS := native
test-gpu: $(READY)
	$(PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU.")'
	FORCE_CUDA=1 $(INSTALL)
	$(PYTHON) -m pytest tests/fsda_core/ops tests/test_no_waiting.py tests/sffsda/test_capture.py -k cuda
	mkdir -p output && out=$$(mktemp -d output/test-gpu-XXXX) && \
	  $(PYTHON) tools/demo.py --out $$out/demo && \
	  $(PYTHON) tools/demo.py --factory --out $$out/demo-factory && \
	  $(PYTHON) tools/benchmark.py ops --device cuda --json $$out/ops.json && \
	  $(PYTHON) tools/benchmark.py speed --device cuda --json $$out/speed.json

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
