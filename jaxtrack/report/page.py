"""The report of a lineage: its summary, viewer, figures and tables, filled into a template."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from jaxtrack import motility
from jaxtrack.errors import unknown
from jaxtrack.io.safety import PathLike
from jaxtrack.io.tables.links import graph_of
from jaxtrack.lineage.decisions import rank_decisions
from jaxtrack.lineage.families import numbered
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.signals import correlations, cycles
from jaxtrack.lineage.status import select_real_cells
from jaxtrack.plot.export import FORMATS, save_figure
from jaxtrack.report import figures, viewer
from jaxtrack.report.rendering import CaptionedFigure, TextTable, format_heading, format_table, write_page
from jaxtrack.review.summary import count_events, describe_quality

if TYPE_CHECKING:
    from jaxtrack.tracking import Result

MIN_DIVISION_COUNT = 10
"""For statistics of the cell cycle."""


def write_report(
    path: PathLike,
    table: pd.DataFrame,
    result: "Result | None" = None,
    measures: pd.DataFrame | None = None,
    classes: "motility.Classification | None" = None,
    *,
    title: str = "jaxtrack report",
    settings: dict[str, Any] | None = None,
    images: Shaped[np.ndarray, "frames *z y x"] | None = None,
    pixel: float | None = None,
    figure_format: str | None = None,
    extra_sections: Mapping[str, tuple[list[CaptionedFigure], dict[str, TextTable]]] | None = None,
) -> None:
    """Write one HTML file, which needs no network, for viewing and correcting a lineage.

    Args:
        path: the file to write.
        table: tracks. If they were measured from label images, the outlines and the intensity images are shown.
        result: what `track` returned, for the alternatives, pins, repaired cells, energy, maps and settings.
        measures: from `measure`, for the section on migration.
        classes: from `classify`, for the same section.
        title: the page's heading.
        settings: more names and values to list, such as the input's name.
        images: `images[k]` is shown behind frame `k` of the first movie, instead of the table's own images.
        pixel: the size of the pixels of `images` in the table's units; by default the table's voxel size, or 1.
        figure_format: "pdf", "svg" or "png" also saves each figure in the directory `<stem of path>_figures`.
        extra_sections: more sections by name, each a list of figures and a dict of tables by caption.
    """
    if figure_format not in (None, *FORMATS):
        raise unknown("figure format", figure_format, FORMATS)
    is_result_table = result is not None and table.equals(result.table)
    table = graph_of(table)[0]
    table = numbered(table if "parent" in table else table.assign(parent=-1))
    if result is not None and is_result_table:
        review = viewer.Review(result.repaired, result.rank_decisions(), result.candidates, result.pins)
    else:
        has_probabilities = "probability" in table and table["probability"].dtype.kind == "f"
        queue = rank_decisions(table) if has_probabilities else None
        review = viewer.Review(select_real_cells(table), queue, None, None)
    cells = review.cells
    shown, starts = viewer.select_excerpt(table)
    shown_cells = viewer.select_excerpt(cells)[0]
    is_measured = classes is not None or measures is not None
    sections = {
        "Migration": (
            figures.draw_migration_figures(cells, classes) if is_measured else [],
            _tabulate_migration(cells, measures, classes),
        ),
        "Tracks": (figures.draw_track_figures(cells, shown_cells, result), {}),
        "Lineages": (figures.draw_lineage_figures(shown_cells), _tabulate_cycles(cells)),
        **(extra_sections or {}),
    }
    sentences = describe_quality(table)
    if result is not None and not result.converged:
        sentences.append("The tracker's last pass still changed some links.")
    write_page(
        path,
        "report.html",
        title=title,
        counts=count_events(cells),
        sentences=sentences,
        excerpt=None if len(shown) == len(table) else f"{len(shown):,} of the {len(table):,} detections",
        viewer=viewer.build_payload(table, shown, starts, review, images, pixel),
        pin_file_name=f"{Path(path).stem}.pins.csv",
        sections={name: parts for name, parts in sections.items() if any(parts)},
        settings=(result.settings if result is not None else {}) | (settings or {}),
    )
    if figure_format is not None:
        directory = Path(path).with_name(f"{Path(path).stem}_figures")
        for each in (each for drawn, _ in sections.values() for each in drawn):
            if each.figure is not None:
                save_figure(each.figure, directory / f"{each.name}.{figure_format}")


def _tabulate_cycles(table: pd.DataFrame) -> dict[str, TextTable]:
    if (child_counts(parent_rows(table)) > 1).sum() < MIN_DIVISION_COUNT:
        return {}
    signals = figures.select_signal_columns(table)
    cells = cycles(table, signals)
    overview = _compute_quartiles(cells.loc[:, "cycle_time":]).join(
        correlations(table, signals), on="quantity"
    )
    overview = overview.rename(columns={"mother_daughter": "r, mother and daughter", "sisters": "r, sisters"})
    overview = _add_units(overview[overview["tracks"] > 0], cells)
    return {"The cell cycle, and correlations between relatives": format_table(overview)}


def _tabulate_migration(
    table: pd.DataFrame, measures: pd.DataFrame | None, classes: "motility.Classification | None"
) -> dict[str, TextTable]:
    tables = {}
    if classes is not None and classes.clusters:
        left = int((classes.labels < 0).sum())
        note = f" ({left:,} tracks are still or too short to classify)" if left else ""
        tables[f"Classes, as mean ± standard deviation{note}"] = format_table(
            classes.summary.reset_index(), classes.summary.attrs["units"]
        )
        if classes.clusters > 1:
            tests = classes.tests[["measure", "first", "second", "test", "p"]]
            tables["Tests between classes (made from these same values, so p is optimistic)"] = format_table(
                tests
            )
    measures = classes.table if measures is None and classes is not None else measures
    if measures is not None:
        by = "condition" if "condition" in table else None
        population = motility.summary(table, by)
        tables["The population"] = format_table(population, population.attrs.get("units", {}))
        each = measures.select_dtypes("float").drop(columns=["track", "movie", "condition"], errors="ignore")
        tables["Measures of the tracks"] = format_table(_add_units(_compute_quartiles(each), measures))
    return tables


def _compute_quartiles(values: pd.DataFrame) -> pd.DataFrame:
    described = values.describe().T[["count", "25%", "50%", "75%"]].astype({"count": int})
    return described.rename(columns={"count": "tracks", "50%": "median"}).reset_index(names="quantity")


def _add_units(overview: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    units = source.attrs.get("units", {})
    return overview.assign(quantity=[format_heading(name, units) for name in overview["quantity"]])
