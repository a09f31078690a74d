"""The source's parts import one way only, and import late only to keep torch out of start-up."""

import ast
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = [
    path for part in ("features", "model", "pipeline") for path in (ROOT / part).rglob("*.py")
]
# Each of pipeline's parts may import only those before it.
LAYERS = """config layers runtime store stages models scoring training evaluation study report
    checks asking ask api cli __main__""".split()


def imported(node):
    """The files of the project, and the names of the libraries, that a statement imports."""
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    top, *parts = node.module.split(".")
    if top != "storyqa":
        return [top]
    places = [[*parts, alias.name] for alias in node.names]
    return [next(filter(Path.is_file, [*files(place), *files(parts)])) for place in places]


def files(parts):
    return ROOT / f"{'/'.join(parts)}.py", ROOT.joinpath(*parts, "__init__.py")


@cache
def needs_torch(part):
    if isinstance(part, str):
        return part in ("torch", "torchvision", "transformers")
    body = ast.parse(part.read_text()).body
    return any(needs_torch(other) for node in body for other in imported(node))


def layer(path):
    top, name, *_ = path.relative_to(ROOT).with_suffix("").parts
    return top, LAYERS.index(name) if top == "pipeline" and name != "__init__" else -1


@pytest.mark.parametrize("rule", ["one way", "late only for torch"])
def test_imports(rule):
    broken = set()
    for path in SOURCE:
        tree = ast.parse(path.read_text())
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        nodes = ast.walk(tree) if rule == "one way" else (n for f in functions for n in ast.walk(f))
        for other in (one for node in nodes for one in imported(node) if isinstance(one, Path)):
            (top, place), (other_top, other_place) = layer(path), layer(other)
            is_one_way = other_place <= place and top in ("pipeline", other_top)
            if not (is_one_way if rule == "one way" else needs_torch(other)):
                broken.add(f"{path.relative_to(ROOT)} imports {other.relative_to(ROOT)}")
    assert not broken
