"""The figures of a report, and their captions."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxtrack import motility, plot
from jaxtrack.lineage.families import frame_column, size_column
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.signals import find_signal_columns
from jaxtrack.lineage.table import movies, numbers, positions
from jaxtrack.motility.tracks import keys
from jaxtrack.report.rendering import CaptionedFigure, draw_figure

if TYPE_CHECKING:
    from jaxtrack.tracking import Result

MAX_SIGNAL_COUNT = 3
DISPLACEMENT_FRAMES = 5


def select_signal_columns(table: pd.DataFrame) -> list[str]:
    return find_signal_columns(table)[:MAX_SIGNAL_COUNT]


def _select_first_movie(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    movie = movies(table)
    return table[movie == 0], " The first movie only." if movie.any() else ""


def draw_track_figures(
    table: pd.DataFrame, shown: pd.DataFrame, result: "Result | None"
) -> list[CaptionedFigure]:
    """`shown` is the part of the table that is small enough to draw link by link."""
    movie, note = _select_first_movie(shown)
    clock = frame_column(movie)
    frames = np.unique(numbers(movie, clock))
    three_d = positions(movie).shape[1] == 3
    drawn = [
        draw_figure(
            "tracks", f"All tracks, coloured by time.{note}", plot.tracks, movie, clock, three_d=three_d
        ),
        draw_figure("counts", f"The number of cells{' in each movie' * bool(note)}.", plot.counts, table),
    ]
    if result is not None and len(frames) > 1:
        start = frames[-DISPLACEMENT_FRAMES - 1 :][0]
        caption = f"How far cells go from {clock} {start:g} to {frames[-1]:g}.{note}"
        drawn.append(draw_figure("displacement", caption, plot.displacement, movie, start, frames[-1]))
        mapped = [int(frame) for frame in frames if frame in result.maps]
        if mapped and not note:
            caption = f"The map fitted from frame {mapped[-1]} to the next."
            drawn.append(draw_figure("warp", caption, plot.warp, movie, result.maps, mapped[-1]))
        caption = "The energy by term. A spike marks a pair of frames that fits poorly."
        drawn.append(draw_figure("energies", caption, plot.energies, result.energies))
    if "probability" in table and len(frames) > 1:
        drawn.append(
            draw_figure("probabilities", "How sure the tracker is of each parent.", plot.probabilities, table)
        )
    return drawn


def draw_lineage_figures(shown: pd.DataFrame) -> list[CaptionedFigure]:
    movie, note = _select_first_movie(shown)
    parent, size, signals = parent_rows(movie), size_column(movie), select_signal_columns(movie)
    if not (child_counts(parent) > 1).any():
        return []
    drawn = [draw_figure("tree", f"Lineage trees.{note}", plot.tree, movie, signals[0] if signals else size)]
    for name in filter(None, [size, *signals]):
        drawn.append(
            draw_figure(
                re.sub(r"\W", "_", f"signal_{name}"),
                f"The {name.replace('_', ' ')} of each cell through time.{note}",
                plot.signals,
                movie,
                name,
            )
        )
    return drawn


def draw_migration_figures(
    table: pd.DataFrame, classes: "motility.Classification | None"
) -> list[CaptionedFigure]:
    drawn, by = [], "condition" if "condition" in table else None
    if classes is not None and classes.clusters:
        movie, note = _select_first_movie(table)
        drawn += [
            draw_figure(
                "measure_space", "The tracks in the space of two measures.", plot.measure_space, classes
            ),
            draw_figure(
                "dendrogram", "The dendrogram from which the classes are cut.", plot.dendrogram, classes
            ),
            draw_figure("class_map", f"The classes in the sample.{note}", plot.class_map, movie, classes),
        ]
        table = classes.label(table)
        for cluster in range(1, min(classes.clusters, 3) + 1):
            name, rows = _find_typical_track(table, classes, cluster)
            caption = f"Staggered confinement of a typical member of cluster {cluster}: {name}."
            drawn.append(draw_figure(f"staggered_map_{cluster}", caption, plot.staggered_map, rows))
        by = by or ("cluster" if classes.clusters > 1 else None)
    curves = {
        "The speeds of single steps.": plot.speeds,
        "The turns between steps.": plot.turning_angles,
        "Distance from the start: a straight line means a random walk.": plot.displacement_curve,
        "Mean squared displacement: slope 1 is a random walk, 2 a straight run.": plot.msd,
        "Confinement from each track's first point.": plot.linear_curve,
        "How fast cells forget their direction.": plot.autocorrelation,
    }
    return drawn + [
        draw_figure(function.__name__, caption, function, table, by) for caption, function in curves.items()
    ]


def _find_typical_track(
    table: pd.DataFrame, classes: "motility.Classification", cluster: int
) -> tuple[str, pd.DataFrame]:
    """The name and rows of the track whose measures are nearest to its cluster's mean."""
    members = classes.table[classes.labels == cluster]
    values = members[list(classes.columns)]
    nearest = int(((values - values.mean()) ** 2).sum(axis=1).to_numpy().argmin())
    name = members[keys(members)].iloc[[nearest]]
    return ", ".join(f"{key} {name[key].iloc[0]}" for key in name), table[
        np.logical_and.reduce([table[key].isin(name[key]) for key in name])
    ]
