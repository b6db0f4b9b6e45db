"""`jaxtrack analyze`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtrack.cli import options, setup


def _option(metavar: str, text: str, panel: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, **limits)


@options.reads
def analyze(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="The directory for the tables and report.html."),
    ],
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="INPUT...", help="Tracked movies, or directory trees of them.", show_default=False
        ),
    ] = None,
    samples: Annotated[
        Path | None, _option("CSV", "A sample sheet with path, condition and replicate.", "Experiment")
    ] = None,
    pattern: Annotated[
        str | None,
        _option("TEXT", "How paths name them, such as '{condition}/{replicate}/{movie}'.", "Experiment"),
    ] = None,
    reference: Annotated[
        str | None,
        _option("CONDITION", "What to compare with; by default the control, or the first.", "Experiment"),
    ] = None,
    signal: Annotated[
        list[str] | None,
        _option("COLUMN", "A signal to analyse; by default the intensities. Repeat for each.", "Experiment"),
    ] = None,
    lineage_samples: Annotated[
        int, _option("N", "Lineages to sample for the tracking uncertainty.", "Experiment", min=0)
    ] = 20,
    clusters: Annotated[
        int | None, _option("K", "How many classes; by default as many as stand apart.", "Migration", min=1)
    ] = None,
    using: Annotated[
        str, _option("MEASURES", "What to cluster: initials, or names between commas.", "Migration")
    ] = "CAOD",
    min_points: Annotated[
        int, _option("N", "Shorter tracks are listed but not classified.", "Migration", min=2)
    ] = 4,
    window: Annotated[
        int | None,
        _option("STEPS", "Compare tracks over so many steps; shorter ones are left out.", "Migration", min=2),
    ] = None,
    window_interval: Annotated[
        float | None,
        _option("TIME", "The duration of those steps; by default the longest frame interval.", "Migration"),
    ] = None,
    remove_drift: Annotated[
        bool,
        typer.Option(
            "--remove-drift",
            help="First take off the motion that all cells share.",
            rich_help_panel="Migration",
        ),
    ] = False,
    report: Annotated[bool, typer.Option(help="Write report.html and its figures too.")] = True,
    overwrite: setup.Overwrite = False,
    *,
    read: options.Reader,
) -> None:
    """Measure how cells move, grow and divide in each replicate, and compare the conditions."""
    setup.set_cache_variables()
    import jaxtrack as jt
    from jaxtrack.io.records import find_recorded_outputs, get_record_path, read_record
    from jaxtrack.report.experiment_files import FIGURE_DIRECTORY, list_outputs
    from jaxtrack.report.experiment_text import list_caveats

    output = output.expanduser()
    paths, figure_directory = list_outputs(output, report), output / FIGURE_DIRECTORY
    for path in paths:
        jt.io.protect_inputs(path, samples, *(sources or ()))
    with jt.io.own_outputs("analyze", paths, overwrite):
        experiment = jt.experiment(
            sources,
            samples=samples,
            pattern=pattern,
            reference=reference,
            signals=signal,
            clusters=clusters,
            using=[name.strip() for name in using.split(",")] if "," in using else using,
            min_points=min_points,
            window=window,
            window_interval=window_interval,
            remove_drift=remove_drift,
            lineage_samples=lineage_samples,
            exclude=[*paths, figure_directory],
            read_options=read.options,
        )
        print(f"{experiment}\n\n{experiment.classes}")
        if clusters is None and experiment.classes.clusters == 1:
            print("No groups of tracks stand apart; --clusters 3 divides them as Mokhtari et al. do.")
        for caveat in list_caveats(experiment):
            print(caveat)
        written = jt.report.write_experiment(output, experiment, report=report)
    # Remove the figures of an earlier run that the new report does not have.
    for path in set(find_recorded_outputs(figure_directory) if report else ()).difference(written):
        if read_record(path, "analyze"):
            path.unlink()
            get_record_path(path).unlink()
    print(f"Wrote {', '.join(path.name for path in paths)} to {output}")
