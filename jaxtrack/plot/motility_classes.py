"""The classes of migration in the space of the measures, and their dendrogram."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster import hierarchy

from jaxtrack.errors import unknown
from jaxtrack.motility import Classification
from jaxtrack.plot.motility_groups import groups, legend
from jaxtrack.plot.style import GREY, axes, label

MAX_POINTS = 20_000
MAX_MERGES = 500


def measure_space(
    classes: Classification, x: str = "confinement", y: str = "asphericity", *, ax: Axes | None = None
) -> Axes:
    """A point for each classified track at two of its measures (Mokhtari et al. 2013, Figure 7A).

    Args:
        classes: The result of `classify`.
        x: The measure on the horizontal axis.
        y: The measure on the vertical axis.
        ax: The axes to draw on; by default those of a new figure.
    """
    for name in (x, y):
        if name not in classes.table:
            raise unknown("measure", name, classes.table.columns)
    clustered = dict(zip(classes.using, classes.columns, strict=True))
    x, y = clustered.get(x, x), clustered.get(y, y)
    table, ax, looks = classes.table[classes.labels > 0], axes(ax), []
    every = len(table) // MAX_POINTS + 1
    size = float(np.clip(8000 / max(len(table), 1), 2, 20))
    for look, rows in groups(table, "cluster"):
        shown = rows.iloc[::every]
        ax.scatter(shown[x], shown[y], size, look.colour, marker=look.marker, alpha=0.7, lw=0)
        looks.append(look._replace(name=f"{look.name} (n = {len(rows):,})", line=""))
    for axis, limit, name in ((ax.xaxis, ax.set_xlim, x), (ax.yaxis, ax.set_ylim, y)):
        axis.set_label_text(label(table, name))
        if table[name].between(0, 1).all() and not table.attrs.get("units", {}).get(name):
            limit(-0.02, 1.02)
    legend(ax, looks, markers=True)
    return ax


def dendrogram(classes: Classification, *, ax: Axes | None = None) -> Axes:
    """The merges of centroid linkage, coloured where a branch lies in one cluster (Figure 7B).

    Such a merge can be lower than one before it. Of a large tree, the last 500 merges are drawn.

    Args:
        classes: The result of `classify`.
        ax: The axes to draw on; by default those of a new figure.
    """
    ax, linkage, count = axes(ax), classes.linkage, len(classes.leaves)
    looks = {rows["cluster"].iloc[0]: look for look, rows in groups(classes.table, "cluster")}
    if len(linkage):
        place = np.argsort(hierarchy.leaves_list(linkage)).tolist()
        height, cluster = [0.0] * count + linkage[:, 2].tolist(), classes.labels[classes.leaves].tolist()
        lines, colours = [], []
        for node, (a, b) in enumerate(linkage[:, :2].astype(int).tolist(), count):
            place.append((place[a] + place[b]) / 2)
            cluster.append(cluster[a] if cluster[a] == cluster[b] else 0)
            if node >= 2 * count - 1 - MAX_MERGES:
                for child in (a, b):
                    foot = height[child] if child >= 2 * count - 1 - MAX_MERGES else 0
                    lines.append(
                        [(place[child], foot), (place[child], height[node]), (place[node], height[node])]
                    )
                    colours.append(looks[cluster[child]].colour if cluster[child] else GREY)
        ax.add_collection(LineCollection(lines, colors=colours, linewidths=0.8))
        ax.set(xlim=(-0.02 * count - 0.5, 1.02 * count - 0.5), ylim=(0, max(height) * 1.05 or 1))
    legend(ax, [look for number, look in looks.items() if number > 0])
    sampled = count < int((classes.labels > 0).sum())
    ax.set(
        xticks=[], xlabel=f"{'a sample of ' * sampled}{count:,} tracks", ylabel="distance between centroids"
    )
    return ax
