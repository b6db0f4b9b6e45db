"""Other trackers, run live. Each takes detections and returns them with a `parent` column.

Lengths are in units of the median distance between nearest neighbours, and log size may be one more coordinate.
"""

import itertools

import numpy as np
from scipy.spatial import cKDTree

import jaxtrack as jt


def coordinates(cells, size_weight=0, centred=False):
    axes = [axis for axis in "xyz" if axis in cells]
    frames = [group.to_numpy() for _, group in cells.groupby("frame")[axes] if len(group) > 1]
    spacing = np.median([np.median(cKDTree(each).query(each, 2)[0][:, 1]) for each in frames])
    points = (cells[axes] - centred * cells.groupby("frame")[axes].transform("mean")) / spacing
    size = next((name for name in ("area", "volume") if name in cells), None)
    if size_weight and size:
        log_size = np.log(cells[size].where(cells[size] > 0))
        points["size"] = size_weight * log_size.fillna(log_size.median())
    return points


def _with_parents(cells, edges):
    ids, parent = cells["id"].to_numpy(), np.full(len(cells), -1)
    for source, target in edges:
        parent[target] = ids[source]
    return cells.assign(parent=parent)


def laptrack(cells, points, link, split, gaps):
    from laptrack import LapTrack

    rows = list(cells.groupby("frame").indices.values())
    tracker = LapTrack(
        cutoff=link**2,
        splitting_cutoff=split**2 if split else False,
        gap_closing_cutoff=link**2 if gaps else False,
        gap_closing_max_frame_count=3,
    )
    graph = tracker.predict([points.to_numpy()[each] for each in rows])
    ordered = (sorted(edge) for edge in graph.edges)
    return _with_parents(cells, ((rows[a][i], rows[b][j]) for (a, i), (b, j) in ordered))


def tuned_laptrack(cells, truth, gaps=(False, True)):
    """The score and setting with the fewest wrong parents over a grid, chosen against the answer."""
    scores = []
    for link, ratio, gap, size in itertools.product((0.6, 1, 2, 4), (1, 2), gaps, (0, 1)):
        found = laptrack(cells, coordinates(cells, size), link, ratio * link, gap)
        scores.append((jt.score(found, truth), (link, ratio * link, gap, size)))
    return min(scores, key=lambda each: each[0].wrong)


def trackpy(cells, points, search_range):
    import trackpy as tp

    tp.quiet()
    table = points.assign(frame=cells["frame"], id=cells["id"])
    linked = tp.link(table, search_range, pos_columns=list(points.columns), adaptive_stop=0.05)
    return cells.assign(parent=linked.groupby("particle")["id"].shift(fill_value=-1))


def motile(cells, points, link, split, appear, seconds=15):
    import motile as mt
    import networkx as nx
    from motile.constraints import MaxChildren, MaxParents

    graph, rows, points = nx.DiGraph(), list(cells.groupby("frame").indices.values()), points.to_numpy()
    for frame, each in enumerate(rows):
        graph.add_nodes_from(each.tolist(), t=frame, first=frame == 0)
    for before, after in itertools.pairwise(rows):
        distances, nearest = cKDTree(points[before]).query(points[after], 6, distance_upper_bound=link)
        for row, slot in zip(*np.nonzero(np.isfinite(distances)), strict=True):
            graph.add_edge(
                int(before[nearest[row, slot]]), int(after[row]), distance=distances[row, slot] / link
            )
    solver = mt.Solver(mt.TrackGraph(graph, frame_attribute="t"))
    solver.add_cost(mt.costs.EdgeSelectedCost(weight=1.0, attribute="distance", constant=-1.0))
    solver.add_cost(mt.costs.NodeSplitCost(constant=split))
    solver.add_cost(mt.costs.NodeAppearCost(constant=appear, ignore_attribute="first"))
    solver.add_constraint(MaxParents(1))
    solver.add_constraint(MaxChildren(2))
    solver.solve(timeout=seconds)
    return _with_parents(cells, solver.get_selected_subgraph().edges)
