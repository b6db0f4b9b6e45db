"""Write an experiment's tables, report and figures to a directory."""

import dataclasses
from pathlib import Path

import pandas as pd

from jaxtrack import io
from jaxtrack.analysis import Experiment
from jaxtrack.errors import InputError
from jaxtrack.io.safety import PathLike
from jaxtrack.lineage.table import MOVIE_KEYS
from jaxtrack.plot.export import save_figure
from jaxtrack.report.experiment_sections import SectionBuilder
from jaxtrack.report.experiment_text import describe_methods, list_caveats
from jaxtrack.report.page import write_report
from jaxtrack.report.rendering import write_page

TABLE_NAMES = ("measures", "cycles", "summary", "comparisons", "quality")
REPORT_NAME = "report.html"
FIGURE_DIRECTORY = "report_figures"


def list_outputs(directory: Path, report: bool) -> list[Path]:
    """The tables and the page that `write_experiment` writes. The figures depend on the data."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is an existing file; the output is a directory")
    return [directory / f"{name}.csv" for name in TABLE_NAMES] + [directory / REPORT_NAME] * report


def _add_unit_columns(table: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    units, columns = (
        experiment.measures.attrs["units"],
        {"space_unit": "path_length", "time_unit": "duration"},
    )
    return table.assign(**{column: units[name] for column, name in columns.items() if name in units})


def write_experiment(
    directory: PathLike, experiment: Experiment, *, report: bool = True, title: str = "jaxtrack experiment"
) -> list[Path]:
    """Write `measures.csv`, `cycles.csv`, `summary.csv`, `comparisons.csv`, `quality.csv` and the report.

    Args:
        directory: Where to write. Files of the same names are replaced, unless they are inputs.
        experiment: From `experiment`.
        report: Whether to write `report.html`, and each of its figures as PDF and SVG, with its data as CSV,
            in `report_figures`. A single movie gets the page of `write_report`, with the estimates added.
        title: The page's heading.

    Returns:
        The paths of all files written.
    """
    directory, sources = Path(directory).expanduser(), experiment.table.attrs["sources"]
    paths = list_outputs(directory, report)
    for path in paths:
        io.protect_inputs(path, *sources)
    for name, path in zip(TABLE_NAMES, paths, strict=False):
        table = getattr(experiment, name)
        io.write(_add_unit_columns(table, experiment) if name in ("measures", "cycles") else table, path)
    if not report:
        return paths

    builder = SectionBuilder(experiment)
    sections, methods, caveats = (
        builder.build_sections(),
        describe_methods(experiment),
        list_caveats(experiment),
    )
    if len(experiment.quality) == 1:
        settings = {"input": experiment.quality["movie"].iloc[0], "methods": " ".join([methods, *caveats])}
        # Without the constant labels, the page groups its curves by class.
        table, measures = (
            each.drop(columns=list(MOVIE_KEYS)) for each in (experiment.table, experiment.measures)
        )
        write_report(
            paths[-1],
            table,
            classes=dataclasses.replace(experiment.classes, table=measures),
            title=title,
            settings=settings,
            extra_sections=sections,
        )
    else:
        design = f"{experiment.describe_design()}, {len(experiment.cycles):,} tracks"
        write_page(
            paths[-1],
            "experiment.html",
            title=title,
            design=design,
            caveats=caveats,
            sections=sections,
            methods=methods,
        )
    for name, figure, _ in (each for figures, _ in sections.values() for each in figures):
        if figure is not None:
            pdf, svg, csv = (
                directory / FIGURE_DIRECTORY / f"{name}.{suffix}" for suffix in ("pdf", "svg", "csv")
            )
            figure.set_layout_engine("none")  # The page's rendering has laid it out.
            save_figure(figure, pdf)
            save_figure(figure, svg)
            io.protect_inputs(csv, *sources)
            io.write(builder.figure_data[name], csv)
            paths += [pdf, svg, csv]
    return paths
