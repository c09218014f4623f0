# `make env` creates this in .venv/ and picks Detectron2's CPU or CUDA build for the machine.
name: fsda
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch=2.10.*
  - torchvision
  - timm
  - huggingface_hub
  - open-clip-torch
  - py-opencv=*=headless*
  - pycocotools
  - safetensors
  - scikit-learn
  - scipy
  - tabulate
  - tifffile
  - imagecodecs
  - defusedxml
  - filelock
  - tqdm
  - jinja2
  - matplotlib-base
  - font-ttf-noto-cjk
  - onnx
  - onnxscript
  - ninja
  - pip
  - setuptools
  # Tests and checks
  - pytest
  - pytest-xdist
  - selenium
  - onnxruntime
  - ruff
  - mypy
  - types-pyyaml
  - types-tabulate
