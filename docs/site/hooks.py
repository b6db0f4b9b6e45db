"""MkDocs hooks that add the pages from outside docs/: the README, the notebooks and the reference."""

import inspect
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nbclient
import nbformat
import typer
import typer.cli
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from nbconvert import MarkdownExporter

import jaxtrack
from jaxtrack.cli import app

ROOT = Path(__file__).parents[2]
EXECUTED_NOTEBOOKS = ROOT / "build/notebooks"  # The tests store them here.
LINK = re.compile(r"(?P<label>!?\[[^][]*\])\((?P<path>[\w./-]+)(?P<anchor>#[^)\s]*)?\)")
# The path in the repository of each page from outside docs/.
SOURCES = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"} | {
    f"notebooks/{path.stem}.md": f"notebooks/{path.name}" for path in sorted(ROOT.glob("notebooks/*.ipynb"))
}


def load_executed_notebook(path: Path) -> nbformat.NotebookNode:
    """The copy that the tests executed, if it has the same cells. Otherwise the notebook is executed now."""
    notebook, stored_path = nbformat.read(path, as_version=4), EXECUTED_NOTEBOOKS / path.name
    if stored_path.exists():
        stored = nbformat.read(stored_path, as_version=4)
        if [cell.source for cell in stored.cells] == [cell.source for cell in notebook.cells]:
            return stored
    if os.environ.get("JAXTRACK_SKIP_NOTEBOOKS"):  # CI has no time for the slow ones.
        return notebook
    os.environ.pop("MPLBACKEND", None)  # The kernel's own backend puts the figures in the notebook.
    with tempfile.TemporaryDirectory() as directory:
        nbclient.NotebookClient(notebook, resources={"metadata": {"path": directory}}).execute()
    EXECUTED_NOTEBOOKS.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, stored_path)
    return notebook


def render_source(path: Path) -> Iterator[tuple[str, str | bytes]]:
    """A page's Markdown under the name "", and a notebook's figures by their relative paths."""
    if path.suffix == ".md":
        yield "", path.read_text("utf-8")
        return
    markdown, resources = MarkdownExporter().from_notebook_node(
        load_executed_notebook(path), {"output_files_dir": path.stem}
    )
    yield "", markdown
    yield from resources["outputs"].items()


def render_commands() -> str:
    command = typer.main.get_command(app)
    return typer.cli.get_docs_for_click(
        obj=command, ctx=typer.Context(command), name="jaxtrack", title="Commands"
    )


def render_packages() -> Iterator[tuple[str, str]]:
    """A page for each public package. A name that two packages export is documented in the first."""
    exports = [getattr(jaxtrack, name) for name in jaxtrack.__all__]
    documented = set()
    for package in (jaxtrack, *filter(inspect.ismodule, exports)):
        prefix, entries = package.__name__.replace("jaxtrack", "jt"), []
        own_names = [
            name
            for name, value in vars(package).items()
            if getattr(value, "__module__", "") == package.__name__
        ]
        for name in sorted(getattr(package, "__all__", own_names), key=str.lower):
            value = getattr(package, name)
            if name.startswith("_") or not hasattr(value, "__qualname__") or id(value) in documented:
                continue
            documented.add(id(value))
            options = f"{{heading: {prefix}.{name}, toc_label: {name}}}"
            entries.append(f"::: {value.__module__}.{value.__qualname__}\n    options: {options}\n")
        if entries:
            yield (
                f"reference/{prefix}.md",
                "\n".join([f"# {prefix}\n\n{inspect.getdoc(package)}\n", *entries]),
            )


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = (ROOT / "README.md").read_text("utf-8")
    manual = sorted(  # In the order of the README's table of pages, which holds the last link to each.
        (each.src_uri for each in files.documentation_pages()),
        key=lambda uri: (readme.rfind(f"(docs/{uri})") % (len(readme) + 1), uri),
    )
    reference = {"reference/commands.md": render_commands(), **dict(render_packages())}
    pages = {
        posixpath.join(posixpath.dirname(uri), name) if name else uri: content
        for uri, source in SOURCES.items()
        for name, content in render_source(ROOT / source)
    }
    for uri, content in (pages | reference).items():
        files.append(File.generated(config, uri, content=content))
    config.nav = [
        {"Home": "index.md"},
        {"Manual": manual},
        {"Notebooks": [uri for uri in SOURCES if uri.startswith("notebooks/")]},
        {"Reference": list(reference)},
        "changelog.md",
    ]
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Translate links between the repository's files into links between the site's pages."""
    uri = page.file.src_uri
    source_directory = posixpath.dirname(SOURCES.get(uri, f"docs/{uri}"))
    uris = {SOURCES.get(each.src_uri, f"docs/{each.src_uri}"): each.src_uri for each in files}

    def translate_link(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(source_directory, link["path"]))
        if target in uris:
            path = posixpath.relpath(uris[target], posixpath.dirname(uri) or ".")
            return f"{link['label']}({path}{link['anchor'] or ''})"
        # A file that the site lacks becomes plain text. A broken link stays, for MkDocs to report.
        return link["label"][1:-1] if (ROOT / target).exists() else link[0]

    return LINK.sub(translate_link, markdown)
