"""The scores of an ablation or a benchmark."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jaxtrack.errors import unknown
from jaxtrack.lineage.variants import VariantScores
from jaxtrack.plot.style import BLUE, GREY, axes, plain

METRIC_LABELS = {"error": "wrong parents", "division_f1": "division F1"}


def variant_scores(scores: VariantScores, metric: str = "error", *, ax: Axes | None = None) -> Axes:
    """Each variant's difference from the baseline with its 95% interval, and each movie's as a grey point.

    Args:
        scores: From `ablate` or `benchmark`.
        metric: "error" or "division_f1".
        ax: The axes to draw in; by default those of a new figure.
    """
    if metric not in METRIC_LABELS:
        raise unknown("metric", metric, METRIC_LABELS)
    ax, summary = axes(ax), scores.summary[scores.summary["metric"] == metric]
    baseline, variants = summary.iloc[0], summary.iloc[1:].sort_values("difference")
    by_movie = scores.scores.pivot(index="variant", columns="movie", values=metric)
    y = np.arange(len(variants))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.plot(
        by_movie.loc[variants["variant"]] - by_movie.loc[baseline["variant"]], y, ".", color=GREY, alpha=0.6
    )
    ax.hlines(y, variants["difference_low"], variants["difference_high"], color=BLUE, zorder=3)
    ax.plot(variants["difference"], y, "o", color=BLUE)
    ax.set_yticks(y, list(map(plain, variants["variant"])))
    value = f"{baseline['value']:.2%}" if metric == "error" else f"{baseline['value']:.3f}"
    ax.set_xlabel(f"{METRIC_LABELS[metric]}: difference from {baseline['variant']} ({value})")
    if metric == "error":
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax
