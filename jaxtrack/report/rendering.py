"""The parts of an offline HTML page: tables as text, figures as data URIs, and templates."""

import base64
import io
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxtrack.errors import InputError
from jaxtrack.io import atomic
from jaxtrack.io.safety import PathLike


class TextTable(NamedTuple):
    header: list[str]
    rows: list[tuple[str, ...]]


class CaptionedFigure(NamedTuple):
    """`figure` is None if it could not be drawn; `caption` then gives the reason."""

    name: str
    figure: Figure | None
    caption: str

    def encode_png(self) -> str:
        """The figure as a data URI."""
        assert self.figure is not None
        content = io.BytesIO()
        self.figure.savefig(content, format="png", dpi=150, pil_kwargs={"compress_level": 3})
        return encode_data_uri("image/png", content.getvalue())


def encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def draw_figure(
    name: str, caption: str, function: Callable[..., Any], *arguments: Any, three_d: bool = False
) -> CaptionedFigure:
    """Call `function(*arguments, ax=...)` on a new figure. `name` is the stem of its file, if it is saved."""
    figure = Figure(figsize=(6, 4.4), layout="constrained")
    try:
        function(*arguments, ax=figure.add_subplot(projection="3d" if three_d else None))
    except InputError as error:
        return CaptionedFigure(name, None, f"{caption} Not drawn: {error}.")
    return CaptionedFigure(name, figure, caption)


def format_heading(name: object, units: dict[str, str]) -> str:
    unit = units.get(str(name))
    return str(name).replace("_", " ") + (f" ({unit})" if unit and unit != name else "")


def format_table(table: pd.DataFrame, units: dict[str, str] | None = None) -> TextTable:
    """Floats get three significant digits, and a column `<name>_sd` joins `<name>` as "mean ± deviation"."""

    def format_value(value: object) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
        return "" if value is pd.NA else str(value)

    columns = {name: [format_value(value) for value in table[name]] for name in table}
    for name in [name for name in columns if f"{name}_sd" in columns]:
        pairs = zip(columns[name], columns.pop(f"{name}_sd"), strict=True)
        columns[name] = [f"{mean} ± {deviation}" if deviation else mean for mean, deviation in pairs]
    header = [format_heading(name, units or {}) for name in columns]
    return TextTable(header, list(zip(*columns.values(), strict=True)))


def write_page(path: PathLike, template: str, **context: Any) -> None:
    """Fill a file of templates/ with escaped values and `version`, and write the page atomically."""
    loader = jinja2.PackageLoader("jaxtrack.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template(template).render(version=version("jaxtrack"), **context)
    with atomic(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
