"""The reader's options, defined once for every command that reads cells.

A command takes a keyword `read` and is decorated with `reads`. On the command line that keyword
becomes the options of `reader`; in the function it is `jaxtrack.read` with those options applied.
A command that tracks anew calls `read(source, tracks=False)`, so that old links cannot get in its way.

    @options.reads
    def convert(source: options.Input, output: options.Output, *, read: options.Reader) -> None:
        table = read(source)
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxtrack.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Input = Annotated[
    Path, typer.Argument(metavar="INPUT", help="A table, label images, or another tool's tracks.")
]
Output = Annotated[
    Path,
    typer.Option(
        "--output",
        "-o",
        help="Its ending picks the format: .csv, .tsv, .xlsx, .parquet, .geff, .xml (TrackMate), "
        ".tif or .ome.zarr (masks by track), or none (a Cell Tracking Challenge directory).",
    ),
]


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading", show_default=False)


@dataclass(frozen=True)
class Reader:
    """`jaxtrack.read`, with the keywords that the user typed as `options`. A call may override them."""

    options: dict[str, Any]

    def __call__(self, source: Path, **overrides: Any) -> "pd.DataFrame":
        from jaxtrack import io

        return io.read(source, **self.options | overrides)


def reader(
    column: Annotated[
        list[str] | None, _option("NAME=HEADER", "Which column is which, such as x=PosX. Repeat for each.")
    ] = None,
    sheet: Annotated[str | None, _option("NAME", "One sheet of a workbook, instead of all.")] = None,
    decimal: Annotated[str | None, _option(".|,", "The decimal mark, where a table leaves it open.")] = None,
    voxel_size: Annotated[
        str | None, _option("X[,Y,Z] [UNIT]", "The size of a pixel, such as 0.65um or 0.2,0.2,1.5um.")
    ] = None,
    interval: Annotated[str | None, _option("TIME [UNIT]", "The time between frames, such as 5min.")] = None,
    images: Annotated[
        list[Path] | None, _option("PATH", "Intensity images that match the label images. Repeat for each.")
    ] = None,
    axes: Annotated[
        str | None, _option("TZYX", "The axes of a stack of labels, where the file leaves them ambiguous.")
    ] = None,
    channel: Annotated[
        list[str] | None,
        _option(
            "NAME|N",
            "The channel of the labels, or an intensity channel to measure, from 1. Repeat for each.",
        ),
    ] = None,
    position: Annotated[
        str | None, _option("NAME|N", "One series, scene, well or field of an image file, from 1.")
    ] = None,
    min_size: Annotated[
        float | None, _option("SIZE", "Exclude regions with a smaller area or volume, in that column's unit.")
    ] = None,
    max_size: Annotated[
        float | None, _option("SIZE", "Exclude regions with a larger area or volume.")
    ] = None,
    links: Annotated[
        Path | None, _option("PATH", "The table of edges for a table of spots, if its name does not say.")
    ] = None,
    ignore_tracks: Annotated[
        bool, typer.Option("--ignore-tracks", help="Read the detections alone.", rich_help_panel="Reading")
    ] = False,
    keep_hidden: Annotated[
        bool,
        typer.Option("--keep-hidden", help="Keep what TrackMate's filters hide.", rich_help_panel="Reading"),
    ] = False,
) -> Reader:
    """Return the reader for the options that the user typed."""
    columns = {}
    for pair in column or ():
        name, equals, header = pair.partition("=")
        if not equals:
            raise InputError(f"--column takes NAME=HEADER, such as x=PosX, not {pair!r}")
        columns[name.strip()] = header

    options = dict(
        columns=columns,
        sheet=sheet,
        decimal=decimal,
        voxel_size=voxel_size,
        interval=interval,
        images=images,
        axes=axes,
        channel=channel or None,
        position=position,
        min_size=min_size,
        max_size=max_size,
        links=links,
        tracks=not ignore_tracks,
        keep_hidden=keep_hidden,
    )
    return Reader(options)


def reads(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reader's options in place of its keyword `read`."""
    shared = inspect.signature(reader).parameters
    own = [
        each for each in inspect.signature(command, eval_str=True).parameters.values() if each.name != "read"
    ]
    parameters = own + [each.replace(kind=each.KEYWORD_ONLY) for each in shared.values()]

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        read = reader(**{name: options.pop(name) for name in shared if name in options})
        command(*arguments, **options, read=read)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
