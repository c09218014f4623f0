"""The kernels that this machine would not choose, and choosing."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from fsda_core.errors import UserError
from fsda_core.ops import mmd, native
from tests.helpers import ROOT, unavailable

HERE = Path(__file__).parent
CSRC = ROOT / "fsda_core" / "ops" / "csrc"
CUDA_SOURCES = sorted(CSRC.glob("cuda/*.cu"))
BINDINGS = [
    *("-std=c++17", "-DTORCH_TARGET_VERSION=0x020a000000000000", CSRC / "bindings.cpp"),
    *(f"-isystem{path}" for path in cpp_extension.include_paths()),
]
OP_TESTS = ["test_roi_pool.py", "test_clustering.py", "test_mmd.py", "test_masks.py"]


def run_all(*commands, **options):
    def run(command):
        if not shutil.which(command[0]):
            unavailable(f"needs {command[0]}")
        return subprocess.run(command, capture_output=True, text=True, **options)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(run, commands):
            assert result.returncode == 0, result.stdout + result.stderr


def pytest_on(library, files, selection="cpu"):
    """A process of its own, as the operators take one CPU kernel each."""
    options = ["-qx", "-p", "no:cacheprovider", "-k", selection, *(HERE / name for name in files)]
    return ["env", f"FSDA_TEST_LIBRARY={library}", sys.executable, "-m", "pytest", *options]


def test_nvcc_compiles_every_cuda_source(tmp_path):
    nvcc = ["nvcc", "-std=c++17", "-arch=sm_75", "--Werror=all-warnings", "-c"]
    glue = ["g++", "-fsyntax-only", "-Wall", "-Werror", "-DUSE_CUDA", *BINDINGS]
    run_all(glue, *([*nvcc, source] for source in CUDA_SOURCES), cwd=tmp_path)
    assert len(list(tmp_path.glob("*.o"))) == len(CUDA_SOURCES) >= 4


@pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs glibc's coroutines")
def test_the_cuda_kernels_pass_the_op_tests_under_emulation(tmp_path):
    compiler = ["g++", "-std=c++17", "-O2", "-fPIC", "-c"]
    emulated = [*compiler, "-include", HERE / "emulation" / "emulator.h", "-x", "c++"]
    run_all([*compiler, *BINDINGS], *([*emulated, file] for file in CUDA_SOURCES), cwd=tmp_path)
    library, objects = tmp_path / "emulated.so", list(tmp_path.glob("*.o"))
    torch_library = [*(f"-L{path}" for path in cpp_extension.library_paths()), "-ltorch_cpu"]
    run_all(["g++", "-shared", *objects, *torch_library, "-o", library])
    run_all(pytest_on(library, OP_TESTS, "cpu and not opcheck"), cwd=ROOT)


def test_the_kernels_for_older_cpus_pass_them_too():
    older = {"AVX512": ["_cpu", "_cpu_avx2"], "AVX2": ["_cpu"]}
    if not (names := older.get(torch.backends.cpu.get_cpu_capability())):
        pytest.skip("this CPU runs the plainest kernels")
    specs = [find_spec(f"fsda_core.ops.{name}") for name in names]
    if not all(specs):
        unavailable("needs the compiled kernels")
    files = [*OP_TESTS, "test_step_kernels.py"]
    commands = (pytest_on(spec.origin, files, "cpu and not opcheck") for spec in specs)
    run_all(*commands, cwd=ROOT, env={**os.environ, "OMP_NUM_THREADS": "1"})


@pytest.fixture
def library_file(monkeypatch):
    def forget():
        native._load.cache_clear()
        native._warn_once.cache_clear()

    forget()
    yield lambda file: monkeypatch.setattr(native, "library_file", lambda _: file)
    forget()


@pytest.mark.parametrize(("file", "cause"), [(None, "are not built"), (__file__, "fail to load")])
def test_without_kernels_auto_warns_once_and_native_refuses(
    library_file, monkeypatch, caplog, file, cause
):
    library_file(file)
    x = torch.zeros(1, 1)
    monkeypatch.setenv("FSDA_OPS", "auto")
    assert [mmd(x, x + 100, [1]).item() for _ in range(2)] == [2, 2]
    assert caplog.text.count(cause) == 1
    monkeypatch.setenv("FSDA_OPS", "native")
    with pytest.raises(UserError, match=f"FSDA_OPS=native, but .* {cause}"):
        mmd(x, x)


def test_an_unknown_implementation_is_refused(monkeypatch):
    monkeypatch.setenv("FSDA_OPS", "fast")
    with pytest.raises(UserError, match="FSDA_OPS=fast"):
        mmd(torch.ones(1, 1), torch.ones(1, 1))
