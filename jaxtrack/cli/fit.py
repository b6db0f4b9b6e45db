"""`jaxtrack fit`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtrack.cli import options
from jaxtrack.cli.setup import Overwrite, Plugins, set_cache_variables
from jaxtrack.errors import InputError


@options.reads
def fit(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="TRUTH...", help="Movies with all their cells, and some or all links."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start from this, not the default energy.")
    ] = None,
    feature: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also learn from how this column changes. Repeat for each."),
    ] = None,
    divisions: Annotated[bool, typer.Option(help="Whether cells may divide.")] = True,
    steps: Annotated[int, typer.Option(min=1, help="Steps of gradient descent.")] = 200,
    plugin: Plugins = None,
    overwrite: Overwrite = False,
    *,
    read: options.Reader,
) -> None:
    """Learn an energy from annotated lineages, for `jaxtrack track --model`."""
    set_cache_variables()
    import jaxtrack as jt
    from jaxtrack.batch.plugins import load_energy
    from jaxtrack.tracking.fitting import resize_neural_terms

    if read.options["links"] and len(sources) > 1:
        raise InputError("--links names the edges of one input; name each table of edges after its spots")
    movies = [
        each.path
        for each in jt.io.find_movies(sources, columns=read.options["columns"], axes=read.options["axes"])
    ]
    images = jt.io.pair_images(movies, read.options["images"] or [])
    start = load_energy(model, plugin or []).energy or jt.default_energy()
    tables = [read(movie, images=channels) for movie, channels in zip(movies, images, strict=True)]
    jt.io.protect_inputs(output, model, *(path for table in tables for path in table.attrs["sources"]))
    if feature:
        start = resize_neural_terms(start + jt.energy.Neural(feature), tables)
    with jt.io.own_outputs("fit", [output], overwrite):
        fitted = jt.fit(start, tables, divisions=divisions, steps=steps)
        jt.save(fitted, output)
    kept = (
        "the starting energy, since fitting did no better"
        if fitted is start
        else "a fitted energy that did better"
    )
    print(f"{output}: {kept} on the links set aside")
