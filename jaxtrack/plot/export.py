"""Saving figures for publication."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxtrack.errors import unknown
from jaxtrack.io import atomic
from jaxtrack.io.safety import PathLike

FORMATS = ("pdf", "svg", "png")


def save_figure(figure: Figure | Axes, path: PathLike, *, dpi: float = 300) -> None:
    """Write a figure with editable text: TrueType fonts in PDF, as journals require, and text elements in SVG.

    Args:
        figure: a figure, or the axes that a plotting function returned.
        path: ends in .pdf, .svg or .png.
        dpi: the resolution of PNG files, and of the images inside the other formats.
    """
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise unknown("figure format", file_format, FORMATS)
    root = figure.get_figure(root=True)
    assert root is not None
    with mpl.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}), atomic(path) as temporary_path:
        root.savefig(temporary_path, format=file_format, dpi=dpi)
