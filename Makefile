ENV := $(CURDIR)/.venv
PYTHON := "$(ENV)/bin/python"
READY := .venv/.ready

CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
# cpu or cuda: which of conda-forge's Detectron2 builds to install.
BUILD ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu)

.PHONY: env demo demo-factory test lint

env: $(READY)

$(READY): environment.yml pyproject.toml setup.py
	@test -n "$(CONDA)" || { \
	  echo "Detectron2 comes from conda-forge, which needs micromamba, mamba or conda on PATH."; \
	  echo "Install one, then run make again. micromamba is a single file:"; \
	  echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; \
	  exit 1; }
	"$(CONDA)" $(if $(wildcard .venv/conda-meta),install,create) --yes --quiet --prefix "$(ENV)" \
	  --override-channels --channel conda-forge 'detectron2=0.6=$(BUILD)*' \
	  $$(sed -n '/^dependencies:/,$$ s/^  - //p' environment.yml)
	$(PYTHON) -m pip install --quiet --root-user-action=ignore --no-build-isolation --no-deps --editable .
	touch $@

demo: $(READY)
	$(PYTHON) tools/demo.py --out output/demo

demo-factory: $(READY)
	$(PYTHON) tools/demo.py --factory --out output/demo-factory

test: $(READY)
	$(PYTHON) -m pytest

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
