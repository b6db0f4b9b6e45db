"""Every notebook, and every Python block of the manual, runs."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]
EXECUTED_NOTEBOOKS = ROOT / "build/notebooks"  # `mkdocs build` renders these instead of executing them again.
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK_NOTEBOOKS = (
    "classify_migration",
    "compare_conditions",
    "first_lineage",
    "hypothesis_kinds",
    "neighbours",
)
NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (path.stem not in QUICK_NOTEBOOKS))
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebook_executes_and_has_no_outputs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # The kernel's own backend puts the figures in the notebook.
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
    EXECUTED_NOTEBOOKS.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, EXECUTED_NOTEBOOKS / path.name)


@pytest.mark.parametrize(
    "path", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda path: path.name
)
def test_the_blocks_of_a_page_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = path.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback point into the page.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], path, "exec"), namespace)
    plt.close("all")


def test_feature_page_is_current():
    assert (ROOT / "docs/features.md").read_text("utf-8") == runpy.run_path(ROOT / "docs/site/features.py")[
        "render_page"
    ]()
