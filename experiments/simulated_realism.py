"""How close are the simulated colony and tissue to real movies? Needs JAXTRACK_DATA for the real rows.

python experiments/simulated_realism.py
"""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from jaxtrack import lineage, simulate
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.table import positions


def statistics(table):
    """Medians, with lengths in units of each frame's median distance between nearest neighbours."""
    points, parent, frames = positions(table), parent_rows(table), table.groupby("frame").indices
    moves = (parent >= 0) & (child_counts(parent)[parent] == 1)
    spacing, nearest, residual = np.zeros(len(table)), np.full(len(table), -1), np.full(len(table), np.nan)
    for frame, rows in frames.items():
        spacing[rows] = np.median(KDTree(points[rows]).query(points[rows], 2)[0][:, 1])
        if (before := frames.get(frame - 1)) is not None:
            nearest[rows] = before[KDTree(points[before]).query(points[rows])[1]]
        if len(rows := rows[moves[rows]]) > 10:
            design = np.column_stack([points[parent[rows]], np.ones(len(rows))])
            fitted = design @ np.linalg.lstsq(design, points[rows])[0]
            residual[rows] = np.linalg.norm(points[rows] - fitted, axis=1) / spacing[rows]
    step = np.linalg.norm(points - points[parent], axis=1) / spacing
    size = np.log(table["area" if "area" in table else "volume"].to_numpy())
    growth = (size - size[parent])[moves]
    return {
        "nearest is wrong (%)": 100 * np.mean((nearest != parent)[table.frame > 0]),
        "step": np.median(step[moves]),
        "after affine": np.nanmedian(residual),
        "its 90th percentile": np.nanpercentile(residual, 90),
        "growth": np.nanmedian(growth),
        "its quartile range": np.subtract(*np.nanpercentile(growth, [75, 25])),
        "cycle (frames)": lineage.cycles(table).cycle_time.median(),
    }


def main():
    cases = {
        "bacteria": ("colony", {"frames": 53, "cells": 350}),
        "meristem_04": ("tissue", {"shift": 1, "turn": 10}),
    }
    rows = {}
    for real, (kind, settings) in cases.items():
        if data := os.environ.get("JAXTRACK_DATA"):
            rows[f"{real} (real)"] = statistics(pd.read_csv(Path(data, "lineages", f"{real}.csv")))
        seeds = [statistics(getattr(simulate, kind)(**settings, seed=seed)) for seed in range(3)]
        rows[f"{kind}, mean of 3 seeds"] = pd.DataFrame(seeds).mean().to_dict()
    print(pd.DataFrame(rows).round(3).to_string(), end="\n\n")
    for kind, frames, cells in [
        ("colony", 50, 300),
        ("colony", 10, 2000),
        ("tissue", 20, 10_000),
        ("nuclei", 100, 100_000),
    ]:
        start = time.process_time()
        count = len(getattr(simulate, kind)(frames=frames, cells=cells))
        seconds = time.process_time() - start
        print(f"{kind}(frames={frames}, cells={cells}): {count:,} rows in {seconds:.1f} CPU s")


if __name__ == "__main__":
    main()
