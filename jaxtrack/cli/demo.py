"""`jaxtrack demo`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtrack.batch.caches import store_traces
from jaxtrack.cli.setup import Overwrite, set_cache_variables
from jaxtrack.cli.simulate import write_stack


class Movie(StrEnum):
    colony = "colony"
    tissue = "tissue"
    nuclei = "nuclei"


SCENES: dict[str, tuple[dict[str, Any], float]] = {
    "colony": ({"frames": 36, "cells": 120, "rate_spread": 0.1, "pixel": 0.065}, 0.065),
    "tissue": ({"frames": 12, "cells": 100}, 0.5),
    "nuclei": ({"frames": 30, "cells": 100}, 1.0),
}
"""The simulator's settings, and the size of a pixel."""
FILES = ("simulated_masks.tif", "simulated_images.tif", "truth.csv", "lineage.csv", "report.html")


def demo(
    kind: Annotated[
        Movie, typer.Argument(help="Dividing rods, a 3D dome, or cultured nuclei.")
    ] = Movie.colony,
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to write to.")] = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same movie.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a movie, track its images, compare the lineage with the truth, and write a report."""
    set_cache_variables()
    from jaxtrack.io import own_outputs

    paths = [output / name for name in FILES]
    with own_outputs("demo", paths, overwrite):
        _run_demo(kind, seed, paths)


def _run_demo(kind: Movie, seed: int, paths: list[Path]) -> None:
    import jaxtrack as jt

    masks, images, truth_file, lineage_file, report = paths
    settings, pixel = SCENES[kind]
    print(f"Simulating {kind.value} and drawing the images")
    truth = getattr(jt.simulate, kind.value)(**settings, intensity=True, seed=seed)
    drawn = jt.simulate.render(truth, pixel=pixel, seed=seed)
    for path, stack in zip((masks, images), drawn, strict=True):
        write_stack(path, stack, pixel, truth.attrs["units"]["x"])
    jt.write(truth, truth_file)

    print(f"Tracking, as `jaxtrack track {masks} --images {images}` would")
    with store_traces():
        result = jt.track(jt.read(masks, images=images), progress=True)
    jt.write(result.table, lineage_file)
    score = jt.score(result, truth, by_position=True)
    print(f"{result.summary()}\n\nAgainst the truth:\n{score}\n")
    if kind == Movie.colony:
        print(f"{jt.lineage.fit_growth(result.table)}\n")

    classes = jt.classify(jt.measure(result.table)) if kind == Movie.nuclei else None
    jt.report.write_report(
        report,
        result.table,
        result,
        classes=classes,
        title=f"jaxtrack demo: simulated {kind.value}",
        settings={"seed": seed, "wrong parents": f"{score.wrong:,} of {score.n:,}"},
    )
    print(f"Open {report} in a browser.")
