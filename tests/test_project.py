"""The docs' code, the examples, and the direction of imports."""

import ast
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = [
    *({"model"}, {"matrices"}, {"solvers"}, {"fitting"}),
    {"metrics", "imbalance", "features"},
    {"analysis"},
    {"plot", "datasets", "sklearn"},
]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p)], ids=lambda page: page.name)
def test_code_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(page), page, "exec"), {"__name__": __name__})
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


def test_imports_point_down():
    level = {name: i for i, layer in enumerate(LAYERS) for name in layer}
    for path in set(ROOT.glob("jaxlogreg/**/*.py")) - {ROOT / "jaxlogreg/__init__.py"}:
        own = level[Path(path.relative_to(ROOT).parts[1]).stem]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxlogreg."):
                assert level[node.module.split(".")[1]] <= own, f"{path} imports {node.module}"


def test_the_reference_is_up_to_date():
    built = runpy.run_path(ROOT / "docs/build_reference.py")["reference"]()
    assert built == (ROOT / "docs/reference.md").read_text("utf-8"), "Run docs/build_reference.py"
