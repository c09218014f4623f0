"""One distribution holds the core, the projects with their configs, and the commands."""

from setuptools import find_packages, setup

PACKAGE_DIRS = {
    "fsda_core": "fsda_core",
    "fsda_tools": "tools",
    "asyfod": "projects/AsyFOD/asyfod",
    "asyfod.configs": "projects/AsyFOD/configs",
    "sffsda": "projects/SFFSDA/sffsda",
    "sffsda.configs": "projects/SFFSDA/configs",
}

setup(
    packages=[
        *PACKAGE_DIRS,
        *find_packages(include=["fsda_core.*"]),
        *find_packages("projects/SFFSDA", include=["sffsda.*"]),
    ],
    package_dir=PACKAGE_DIRS,
    package_data={
        "fsda_core.model_zoo": ["configs/*.yaml", "weights/*.pth"],
        "asyfod.configs": ["*.yaml"],
        "sffsda.configs": ["*.yaml"],
        "sffsda.labelling": ["page/*"],
    },
)
