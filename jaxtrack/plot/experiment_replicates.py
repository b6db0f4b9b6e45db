"""The estimates of an experiment, replicate by replicate."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.quality import ERROR_RATES
from jaxtrack.plot.motility_groups import MARKERS, look
from jaxtrack.plot.style import BLACK, COLOURS, GREY, VERMILION, axes, key, plain

if TYPE_CHECKING:
    from jaxtrack.analysis import Experiment

MAX_DOTS = 1500
MAX_ANNOTATED_CONDITIONS = 8
MAX_TICK_LABELS = 100
REPLICATE_COLOURS = COLOURS[:-1]  # Black marks the mean.


def name_quantity(quantity: str) -> str:
    """A quantity of the summary as text."""
    special = {"msd_exponent": "MSD exponent", "mother_daughter_correlation": "mother-daughter correlation"}
    return special.get(quantity, quantity.replace("_", " "))


def _label_categories(ax: Axes, names: list[str]) -> None:
    """Name the positions 0, 1, ... of the x axis, so that the names do not overlap."""
    stride = -(-len(names) // MAX_TICK_LABELS)
    shown = [plain(name) for name in names[::stride]]
    is_crowded = len(shown) * max(map(len, shown)) > 42
    style: dict[str, Any] = {
        "rotation": 45 if len(shown) <= 12 else 90,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    ax.set_xticks(range(0, len(names), stride), shown, **(style if is_crowded else {}))
    ax.tick_params(axis="x", labelsize=10 if len(shown) <= 12 else 7)
    ax.set_xlim(-0.6, len(names) - 0.4)
    ax.spines[["top", "right"]].set_visible(False)


def superplot(experiment: "Experiment", quantity: str = "speed", *, ax: Axes | None = None) -> Axes:
    """A small dot for each cell, a large marker for each replicate, and the replicates' mean ± SD in black.

    A replicate's whisker spans its value over sampled lineages. Above each condition are its p-values.

    Args:
        experiment: From `experiment`.
        quantity: One of `experiment.summary["quantity"]`.
        ax: The axes to draw on; by default those of a new figure.
    """
    summary, conditions = experiment.summary, experiment.conditions
    if quantity not in set(summary["quantity"]):
        raise unknown("quantity", quantity, summary["quantity"].unique())
    rows, ax = summary[summary["quantity"] == quantity], axes(ax)
    by_condition, (codes, names) = rows.groupby("condition"), pd.factorize(rows["replicate"])
    rank, size = by_condition.cumcount(), by_condition["replicate"].transform("size")
    has_legend = 1 < len(names) <= 2 * len(REPLICATE_COLOURS)
    rows = rows.assign(
        x=pd.Index(conditions).get_indexer(rows["condition"]) + 0.6 * ((rank + 0.5) / size - 0.5),
        width=0.25 / size,
        style=codes if has_legend else rank,
    )
    cells = experiment.observations[experiment.observations["quantity"] == quantity]
    low, high = cells["value"].quantile([0.005, 0.995])
    cells = cells[cells["value"].between(low, high)].sample(frac=1, random_state=0)
    cells = cells.groupby(["condition", "replicate"]).head(max(MAX_DOTS // len(rows), 5))
    cells = cells.merge(rows[["condition", "replicate", "x", "width", "style"]])
    x = cells["x"] + cells["width"] * np.random.default_rng(0).uniform(-1, 1, len(cells))
    colours = np.take(REPLICATE_COLOURS, cells["style"].to_numpy(dtype=int), mode="wrap")
    ax.scatter(x, cells["value"], 7, colours, alpha=0.3, lw=0)

    is_small = len(conditions) <= MAX_ANNOTATED_CONDITIONS
    handles = []
    for style, replicates in rows.groupby("style"):
        # Shifting the marker on the second round of colours keeps every pair distinct.
        marker = MARKERS[(style + style // len(MARKERS)) % len(MARKERS)]
        colour = REPLICATE_COLOURS[style % len(REPLICATE_COLOURS)]
        handles += ax.plot(
            replicates["x"],
            replicates["value"],
            marker,
            ms=9 if is_small else 5,
            mfc=colour,
            mec=BLACK,
            zorder=3,
        )
        if has_legend:
            handles[-1].set_label(plain(names[style]))
    ax.vlines(rows["x"], rows["tracking_low"], rows["tracking_high"], BLACK, lw=1, zorder=4)
    means = rows.groupby("condition")["value"].agg(["mean", "std"]).loc[conditions]
    ax.errorbar(
        np.arange(len(conditions)) + 0.38,
        means["mean"],
        means["std"],
        fmt="_",
        color=BLACK,
        ms=9,
        mew=1.5,
        zorder=2,
    )
    tested = experiment.comparisons.query("quantity == @quantity").dropna(subset="p_value")
    if is_small and len(tested):
        texts = {
            row.condition: f"p = {row.p_value:.2g}\nadj. {row.p_adjusted:.2g}" for row in tested.itertuples()
        }
        for condition, text in (texts | {conditions[0]: "reference"}).items():
            size = 8 if len(conditions) < 6 else 6
            ax.text(
                conditions.index(condition),
                1.01,
                text,
                ha="center",
                size=size,
                transform=ax.get_xaxis_transform(),
            )
    if rows["value"].isna().all():
        ax.text(0.5, 0.5, "no replicate has an estimate", ha="center", transform=ax.transAxes)
    if has_legend:
        key(ax, handles, "replicate")
    _label_categories(ax, conditions)
    unit = rows["unit"].iloc[0]
    ax.set_ylabel(plain(name_quantity(quantity) + (f" ({unit})" if unit else "")))
    return ax


def class_shares(experiment: "Experiment", *, ax: Axes | None = None) -> Axes:
    """A stacked bar for each replicate: the share of its tracks in each class of migration.

    Args:
        experiment: From `experiment`.
        ax: The axes to draw on; by default those of a new figure.
    """
    class_count = experiment.classes.clusters
    if class_count < 2:
        raise InputError("the tracks form a single class; ask for a number of clusters to divide them")
    ax, bottom, handles = axes(ax), 0.0, []
    for index in range(class_count):
        rows = experiment.summary[experiment.summary["quantity"] == f"class_{index + 1}_share"]
        height, colour = 100 * rows["value"].fillna(0).to_numpy(), look("", index).colour
        ax.bar(range(len(rows)), height, 0.85, bottom, color=colour)
        bottom = bottom + height
        suffix = {0: " (straightest)", class_count - 1: " (most confined)"}.get(index, "")
        handles.append(Patch(color=colour, label=f"{index + 1}{suffix}"))
    key(ax, handles[::-1], "class")
    _label_categories(ax, list(rows["condition"] + " / " + rows["replicate"]))
    ax.set(ylabel="share of tracks (%)", ylim=(0, 100))
    return ax


def movie_quality(experiment: "Experiment", *, ax: Axes | None = None) -> Axes:
    """A dot for each movie at each of its error rates. Outlier movies are red crosses.

    Args:
        experiment: From `experiment`.
        ax: The axes to draw on; by default those of a new figure.
    """
    quality, ax = experiment.quality, axes(ax)
    rates = [name for name in ERROR_RATES if quality[name].notna().any()]
    x = np.arange(len(rates)) + np.linspace(-0.3, 0.3, len(quality) + 2)[1:-1, None]
    handles: list[Line2D] = []
    for is_outlier, marker, colour, name in ((False, "o", GREY, "movie"), (True, "X", VERMILION, "outlier")):
        rows = (quality["outlier"] == is_outlier).to_numpy()
        percent = 100 * quality.loc[rows, rates].to_numpy()
        handles += ax.plot(x[rows].ravel(), percent.ravel(), marker, color=colour, ms=5, label=name)
    key(ax, handles)
    _label_categories(ax, list(map(name_quantity, rates)))
    ax.set_ylabel("share of detections (%)")
    return ax
