"""One distribution holds the core, the projects with their configs, and the commands."""

from setuptools import find_packages, setup

PACKAGE_DIRS = {
    "fsda_core": "fsda_core",
    "fsda_tools": "tools",
    "asyfod": "projects/AsyFOD/asyfod",
    "asyfod.configs": "projects/AsyFOD/configs",
}

setup(
    packages=[*PACKAGE_DIRS, *find_packages(include=["fsda_core.*"])],
    package_dir=PACKAGE_DIRS,
    package_data={"asyfod.configs": ["*.yaml"]},
)
