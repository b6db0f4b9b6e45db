"""Warm `jt.track` beside laptrack on every real case, and beside trackpy on a lattice, in one process.

    python experiments/peer_speed.py [real] [lattice]

Each time is the best of three calls after a first one. laptrack runs at its recorded best setting.
"""

import ast
import sys
import timeit

import cases
import numpy as np
import pandas as pd
import peers

import jaxtrack as jt

COLONY_SETTING, COLONY_COUNT = (2, 4, False, 1), 4


def measure_time(function):
    function()
    return min(timeit.repeat(function, number=1, repeat=3))


def list_real_cases():
    for row in cases.recorded_peers().query("peer == 'laptrack'").itertuples():
        truth = cases.load(row.movie, row.step)
        yield f"{row.movie}, step {row.step}", truth, cases.divides(row.movie), ast.literal_eval(row.setting)
    paths = sorted((cases.folder().parent / "experiment").rglob("*/*.csv*"))
    for path in paths[:: len(paths) // COLONY_COUNT][:COLONY_COUNT]:
        yield f"colony {path.parent.name}/{path.stem}", pd.read_csv(path), True, COLONY_SETTING


def compare_real():
    ratios = []
    for name, truth, divisions, (link, split, gaps, size) in list_real_cases():
        cells = cases.detections(truth)
        points = peers.coordinates(cells, size)
        ours = measure_time(lambda: jt.track(cells, divisions=divisions))  # noqa: B023
        theirs = measure_time(lambda: peers.laptrack(cells, points, link, split, gaps))  # noqa: B023
        ratios.append(theirs / ours)
        print(
            f"{name:32}{len(cells):7,} rows{ours:6.2f} s, laptrack{theirs:6.2f} s{ratios[-1]:6.2f}",
            flush=True,
        )
    print(
        f"times as fast as laptrack: geometric mean {np.exp(np.log(ratios).mean()):.2f}, least {min(ratios):.2f}"
    )


def compare_lattice(side=173, frame_count=6):
    rng, count = np.random.default_rng(0), side**2
    start = np.indices((side, side)).reshape(2, -1).T + rng.normal(0, 0.2, (count, 2))
    points = (start + rng.normal(0, 0.12, (frame_count, count, 2)).cumsum(axis=0)).reshape(-1, 2)
    index = np.arange(len(points))
    cells = pd.DataFrame({"id": index, "frame": index // count, "x": points[:, 0], "y": points[:, 1]})
    for name, function in (
        ("jaxtrack", lambda: jt.track(cells, divisions=False).table),
        ("trackpy", lambda: peers.trackpy(cells, cells[["x", "y"]], 0.5)),
    ):
        error = (function()["parent"] != np.maximum(index - count, -1)).mean()
        print(f"lattice, {name}: {min(timeit.repeat(function, number=1, repeat=2)):.2f} s, {error:.2%} wrong")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["real", "lattice"]:
        {"real": compare_real, "lattice": compare_lattice}[part]()
