"""`jaxtrack simulate`."""

import inspect
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxtrack.cli import options
from jaxtrack.cli.setup import Overwrite
from jaxtrack.errors import InputError

if TYPE_CHECKING:
    import numpy as np


class Kind(StrEnum):
    colony = "colony"
    tissue = "tissue"
    nuclei = "nuclei"
    walks = "walks"
    budding = "budding"
    mother_machine = "mother_machine"


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


def _movie(text: str, *names: str) -> Any:
    return _option("Movie", text, *names)


def _mistake(text: str) -> Any:
    return _option("Segmentation mistakes", text)


def simulate(
    kind: Annotated[
        Kind,
        typer.Argument(
            help="Dividing rods, a 3D dome, nuclei, migration tracks, yeast, or rods in channels."
        ),
    ],
    output: options.Output,
    frames: Annotated[int | None, _movie("How many frames.")] = None,
    cells: Annotated[int | None, _movie("About how many cells the last frame has.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same movie.")] = 0,
    growth_rate: Annotated[float | None, _movie("colony, tissue: growth of log size per frame.")] = None,
    rate_spread: Annotated[float | None, _movie("colony: spread of the inherited log growth rate.")] = None,
    shift: Annotated[float | None, _movie("tissue: shifts of the sample, in cell spacings.")] = None,
    turn: Annotated[float | None, _movie("tissue: turns of the sample, in degrees.")] = None,
    speed: Annotated[float | None, _movie("nuclei: the median step, in µm per frame.")] = None,
    dim: Annotated[int | None, _movie("nuclei, walks: 2 or 3 dimensions.")] = None,
    divisions: Annotated[
        bool | None, _movie("nuclei: whether they divide.", "--divisions/--no-divisions")
    ] = None,
    intensity: Annotated[bool | None, _movie("Add an intensity column.", "--intensity")] = None,
    missed: Annotated[float, _mistake("Share of detections removed.")] = 0.0,
    false: Annotated[float, _mistake("Share of false detections added.")] = 0.0,
    jitter: Annotated[float, _mistake("Error of position, in cell spacings.")] = 0.0,
    merged: Annotated[float, _mistake("Share of cells merged into a neighbour.")] = 0.0,
    split: Annotated[float, _mistake("Share of cells broken in two.")] = 0.0,
    like: Annotated[
        str | None, _mistake("A real watershed's errors: 'fluorescence' or 'phase contrast'.")
    ] = None,
    masks: Annotated[Path | None, _option("Images", "Also write label images to this TIFF.")] = None,
    images: Annotated[Path | None, _option("Images", "Also write intensity images to this TIFF.")] = None,
    pixel: Annotated[
        float, _option("Images", "The size of a pixel in the table's units; by default 1.")
    ] = 1.0,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a movie whose lineage is known exactly."""
    import jaxtrack as jt

    given = dict(frames=frames, cells=cells, growth_rate=growth_rate, rate_spread=rate_spread, shift=shift)
    given |= dict(turn=turn, speed=speed, dim=dim, divisions=divisions, intensity=intensity)
    settings = {name: value for name, value in given.items() if value is not None}
    simulator = getattr(jt.simulate, kind.value)
    for name in sorted(settings.keys() - inspect.signature(simulator).parameters.keys()):
        raise InputError(f"--{name.replace('_', '-')} does not apply to {kind.value}")
    paths = [path.resolve() for path in (output, masks, images) if path]
    if len(set(paths)) < len(paths):
        raise InputError("the table, the masks and the images each need a file of their own")

    with jt.io.own_outputs("simulate", [output, masks, images], overwrite):
        table = simulator(**settings, seed=seed)
        faults: dict[str, Any] = dict(
            missed=missed, false=false, jitter=jitter, merged=merged, split=split, like=like
        )
        if any(faults.values()):
            table = jt.simulate.mistakes(table, **faults, seed=seed)
        if masks or images:
            for path, stack in zip(
                (masks, images), jt.simulate.render(table, pixel=pixel, seed=seed), strict=True
            ):
                if path:
                    write_stack(path, stack, pixel, table.attrs["units"]["x"])
        jt.write(table, output)
    print(f"{len(table):,} detections in {table['track'].nunique():,} tracks written to {output}")


def write_stack(path: Path, stack: "np.ndarray", pixel: float, unit: str) -> None:
    """Save images as a TIFF that states its axes and the size of its pixels, as ImageJ does."""
    import tifffile

    from jaxtrack.io import atomic

    metadata = {
        "axes": "TYX" if stack.ndim == 3 else "TZYX",
        "unit": unit.replace("µ", "u"),
        "spacing": pixel,
    }
    with atomic(path) as scratch:
        tifffile.imwrite(
            scratch,
            stack if stack.itemsize <= 2 else stack.astype("float32"),  # ImageJ has no wider integers
            imagej=True,
            resolution=(1 / pixel, 1 / pixel),
            metadata=metadata,
            compression="zlib",
            compressionargs={"level": 1},
        )
