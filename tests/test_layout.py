"""The package's shape: imports point down its layers, names are distinct, and only `kinds` knows the kinds."""

import ast
import graphlib
import itertools
from pathlib import Path

import mlejax as ml

ROOT = Path(ml.__file__).parent
LAYERS = """
    __init__
    models
    censoring processes
    distribution
    model
    results
    inference
    fitting
    checks
    engine
    verdicts
    kinds
    objective
    compiler
    solvers
    parameters data special
    base
    status
"""
DEPTH = {name: depth for depth, names in enumerate(LAYERS.splitlines()) for name in names.split()}
TREES = {path.relative_to(ROOT).with_suffix("").parts: ast.parse(path.read_text()) for path in ROOT.rglob("*.py")}


def imports(tree):
    """Each module of the package that is imported, anywhere in the tree, with the name that is taken from it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths = [(*alias.name.split("."), None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            paths = [(*node.module.split("."), alias.name) for alias in node.names]
        else:
            continue
        for package, *module, name in paths:
            if package == "mlejax":
                options = [(*module, name), (*module, name, "__init__"), tuple(module), (*module, "__init__")]
                yield next(option for option in options if option in TREES), name


def points_up(source, target):
    return source[0] != target[0] and DEPTH[target[0]] <= DEPTH[source[0]]


def are_alike(a, b):
    """Whether two names differ by at most one letter."""
    a, b = sorted((name.strip("_").lower() for name in (a, b)), key=len)
    without = [{name[:i] + name[i + 1 :] for i in range(len(name))} for name in (a, b)]
    return a in without[1] or (len(a) == len(b) and sum(x != y for x, y in zip(a, b, strict=True)) <= 1)


def test_every_part_of_the_package_has_a_layer_and_is_on_the_architecture_page():
    assert {module[0] for module in TREES} == set(DEPTH)
    page = (ROOT.parent / "docs" / "architecture.md").read_text()
    folders = {"/".join(module[:-1]) for module in TREES if len(module) > 1}
    assert [folder for folder in sorted(folders) if f"`{folder}/`" not in page] == []


def test_imports_point_down():
    assert [(a, b) for a, tree in TREES.items() for b, _ in imports(tree) if points_up(a, b)] == []


def test_an_import_that_points_up_would_be_seen():
    for line in ["import mlejax as ml", "from mlejax import Model", "def f():\n from mlejax.engine import runs"]:
        ((target, _),) = imports(ast.parse(line))
        assert points_up(("verdicts", "rules"), target)


def test_no_modules_import_each_other():
    graphlib.TopologicalSorter({a: {b for b, _ in imports(tree)} for a, tree in TREES.items()}).prepare()


def test_ready_made_models_use_only_public_names():
    used = {name for a, tree in TREES.items() if a[0] == "models" for b, name in imports(tree) if b[0] != "models"}
    assert used and used <= set(ml.__all__)


def test_only_the_constructors_name_a_kind():
    kinds = {module for module in TREES if module[0] == "kinds"} - {("kinds", "protocol")}
    users = {a for a, tree in TREES.items() if a[0] != "kinds" and any(b in kinds for b, _ in imports(tree))}
    assert users == {("model",)}


def test_no_two_modules_or_classes_have_nearly_one_name():
    modules = [module[-2] if module[-1] == "__init__" else module[-1] for module in TREES if module != ("__init__",)]
    classes = [node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    alike = [{a, b} for names in (modules, classes) for a, b in itertools.combinations(names, 2) if are_alike(a, b)]
    assert alike == [{"model", "models"}, {"Fit", "Fits"}], "only these public names may"
