"""The costs behind a link."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxtrack.errors import InputError
from jaxtrack.plot import style

DESCRIPTIVE_COLUMNS = ["parent", "kind", "sister", "total", "probability"]
MAX_CANDIDATE_COUNT = 8


def explanation(costs: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """A stacked bar of the terms' costs for each of the 8 most probable parents. Negative costs stack to the left.

    Args:
        costs: the table of `result.explain_link(id)`. Its six largest terms are named, and the others summed.
        ax: the axes to draw on; by default those of a new figure.
    """
    if costs.empty:
        raise InputError("`costs` has no rows, so there is no candidate to draw")
    costs = costs.sort_values("probability", ascending=False, kind="stable").head(MAX_CANDIDATE_COUNT)
    terms = (
        costs.drop(columns=DESCRIPTIVE_COLUMNS, errors="ignore").replace([np.inf, -np.inf], np.nan).fillna(0)
    )
    magnitude = terms.abs().max().sort_values(ascending=False, kind="stable")
    names = magnitude.index[magnitude > 0]
    named, others = names[: len(style.COLOURS) - 1], names[len(style.COLOURS) - 1 :]
    parts = [
        (name, terms[name].to_numpy(), colour) for name, colour in zip(named, style.COLOURS, strict=False)
    ]
    parts += [("other terms", terms[others].sum(axis=1).to_numpy(), style.GREY)] if len(others) else []
    ax, heights, handles = style.axes(ax), np.arange(len(costs)), []
    negative_end, positive_end = np.zeros((2, len(costs)))
    for name, cost, colour in parts:
        left = np.where(cost < 0, negative_end, positive_end)
        handles.append(ax.barh(heights, cost, 0.7, left, color=colour, label=style.plain(name)))
        negative_end, positive_end = negative_end + cost.clip(max=0), positive_end + cost.clip(min=0)
    total = ax.plot(costs["total"], heights, "D", color=style.BLACK, mec="white", label="total")
    ax.axvline(0, color=style.BLACK, lw=0.8)
    rows = costs[["parent", "kind", "probability"]].itertuples(index=False)
    labels = [
        f"{parent if parent >= 0 else 'none'} ({kind}), {probability:.0%}"
        for parent, kind, probability in rows
    ]
    ax.set_yticks(heights, map(style.plain, labels))
    ax.set(xlabel="cost (nats)", ylabel="candidate parent, and its probability")
    ax.yaxis.set_inverted(True)
    style.key(ax, [*handles, *total])
    return ax
