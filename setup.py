"""One distribution holds the core with its kernels, the projects with their configs, and tools/."""

import os
import platform
import sys
import sysconfig
from glob import glob
from importlib.util import find_spec
from pathlib import Path

from setuptools import find_packages, setup

PACKAGE_DIRS = {
    "fsda_core": "fsda_core",
    "fsda_tools": "tools",
    "asyfod": "projects/AsyFOD/asyfod",
    "asyfod.configs": "projects/AsyFOD/configs",
    "sffsda": "projects/SFFSDA/sffsda",
    "sffsda.configs": "projects/SFFSDA/configs",
}

CSRC = "fsda_core/ops/csrc"
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"  # torch 2.10
# No -ffast-math, and no -std: torch adds the one that its headers need.
CXX_FLAGS = ["-O3", "-g0", "-fvisibility=hidden", STABLE_ABI]
CPU_FLAGS = ["-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"]
# A library for each instruction set. fsda_core/ops/native.py loads the one that the CPU has.
X86_VARIANTS = {
    "_cpu_avx2": ["-mavx2", "-mfma"],
    "_cpu_avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
}
FORCE_CUDA = os.environ.get("FORCE_CUDA") == "1"
KERNELS_REQUIRED = FORCE_CUDA or os.environ.get("FSDA_OPS") == "native"


def native_build() -> dict:
    import torch
    from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

    class BuildKernels(BuildExtension):
        def run(self) -> None:
            # A library of older sources must not outlive a failed build.
            for root in [self.build_lib, *["."] * bool(self.inplace)]:
                for library in Path(root, "fsda_core/ops").glob("_c*.so"):
                    library.unlink()
            self.parallel = None  # the libraries share object files' names; ninja is parallel
            super().run()

        def build_extensions(self) -> None:
            # One at a time, so that a CUDA toolkit that does not match torch costs only its own.
            extensions = self.extensions
            for extension in extensions:
                self.extensions, compiler = [extension], dict(vars(self.compiler))
                try:
                    super().build_extensions()
                except Exception as error:
                    if KERNELS_REQUIRED:
                        raise
                    self.warn(f"{extension.name} was not built: {error}")
                vars(self.compiler).clear()
                vars(self.compiler).update(compiler)  # torch patches it on every call
            self.extensions = extensions

    def library(kind, name: str, sources: list[str], flags: dict[str, list[str]]):
        return kind(
            f"fsda_core.ops.{name}",
            [f"{CSRC}/bindings.cpp", *sorted(sources)],
            extra_compile_args=flags,
            py_limited_api=True,
            optional=not KERNELS_REQUIRED,
        )

    variants = {"_cpu": [], **(X86_VARIANTS if platform.machine() == "x86_64" else {})}
    libraries = [
        library(CppExtension, name, glob(f"{CSRC}/cpu/*.cpp"), {"cxx": CXX_FLAGS + CPU_FLAGS + isa})
        for name, isa in variants.items()
    ]
    if FORCE_CUDA and not (torch.version.cuda and CUDA_HOME):
        raise SystemExit("FORCE_CUDA=1 needs a CUDA build of torch, and nvcc on PATH or CUDA_HOME.")
    if torch.version.cuda and CUDA_HOME:
        if not torch.cuda.is_available():  # else torch compiles for the GPUs that it sees
            os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "7.5;8.0;9.0+PTX")
        flags = {"cxx": [*CXX_FLAGS, "-DUSE_CUDA"], "nvcc": ["-O3"]}
        libraries.append(library(CUDAExtension, "_cuda", glob(f"{CSRC}/cuda/*.cu"), flags))
    return {"ext_modules": libraries, "cmdclass": {"build_ext": BuildKernels}}


# pip's build isolation hides the installed torch. Asking for one would download gigabytes.
sys.path.append(sysconfig.get_path("platlib"))

setup(
    packages=[
        *PACKAGE_DIRS,
        *find_packages(include=["fsda_core.*"]),
        *find_packages("projects/SFFSDA", include=["sffsda.*"]),
    ],
    package_dir=PACKAGE_DIRS,
    package_data={
        "fsda_core.labelling": ["page/*"],
        "fsda_core.model_zoo": ["configs/*.yaml", "weights/*.pth"],
        "fsda_core.ops": ["csrc/*.*", "csrc/*/*"],
        "fsda_core.report": ["report.html"],
        "asyfod.configs": ["*.yaml", "paper/*.yaml", "paper/ablations/*.yaml"],
        "sffsda.configs": ["*.yaml", "paper/*.yaml"],
    },
    **(native_build() if KERNELS_REQUIRED or find_spec("torch") else {}),
)
