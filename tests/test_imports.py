"""Imports run one way: see docs/architecture.md."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.helpers import ROOT

FOLDERS = {"fsda_core": ".", "asyfod": "projects/AsyFOD", "sffsda": "projects/SFFSDA"}


def imports(package):
    """Each module that the package imports, after the one that does so."""
    for file in (folder := ROOT / FOLDERS[package]).glob(f"{package}/**/*.py"):
        parts = file.relative_to(folder).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((parts, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield from ((parts, [*module.split("."), alias.name]) for alias in node.names)


@pytest.mark.parametrize("package", FOLDERS)
def test_a_package_imports_only_the_core_and_itself(package):
    ours = {imported[0] for _, imported in imports(package)} & {*FOLDERS, "fsda_tools", "tools"}
    assert ours == {package, "fsda_core"}


@pytest.mark.parametrize("package", FOLDERS)
def test_its_parts_form_no_cycle(package):
    graph = defaultdict(set)
    for importer, imported in imports(package):
        if imported[0] == package and imported[1] != importer[1]:
            graph[importer[1]].add(imported[1])
    assert len(list(TopologicalSorter(graph).static_order())) > 10
