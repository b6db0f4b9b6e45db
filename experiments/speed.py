"""Time, accuracy and peak memory of `jt.track` and `jaxtrack track`, beside peers run live on the same input.

    python experiments/speed.py [real] [large] [process] [scale] [long]

Each line is measured in a process of its own. Warm times are the best of three after a first call, or of
one if a run takes over 40 s. "real" and "process" need JAXTRACK_DATA.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = {  # The settings that give the fewest wrong parents.
    "worm_a": {"laptrack": (1, 2, False)},
    "myoblasts": {"laptrack": (0.6, 1.2, False)},
    "bacteria": {"laptrack": (4, 4, False), "motile": (2.5, 0.2, 0.0)},
    "30000x6": {"laptrack": (1, 2, False)},
    "30000x6 undividing": {"trackpy": (1.0,)},
}
SCRIPT = """
import sys, numpy, pandas, laptrack
cells = pandas.read_csv(sys.argv[1])
rows = list(cells.groupby("frame").indices.values())
points, ids, parent = cells[["x", "y", "z"]].to_numpy(), cells["id"].to_numpy(), numpy.full(len(cells), -1)
tracker = laptrack.LapTrack(cutoff=25, splitting_cutoff=100, gap_closing_cutoff=False)
for (a, i), (b, j) in map(sorted, tracker.predict([points[each] for each in rows]).edges):
    parent[rows[b][j]] = ids[rows[a][i]]
cells.assign(parent=parent).to_csv(sys.argv[2])
"""


def write(case, path):
    import cases

    import jaxtrack as jt

    if case[0].isdigit():
        count, frames = map(int, case.split()[0].split("x"))
        cycle = min(max(50, 5 * frames), 330)  # At 330, births make up for deaths.
        truth = jt.simulate.nuclei(
            cells=count, frames=frames, divisions="undividing" not in case, cycle=cycle, seed=11
        )
        truth = truth[["id", "frame", "x", "y", "area", "parent"]]
    else:
        truth = cases.load(case)
    truth.to_pickle(path)


def measure(case, path, tracker):
    import cases
    import pandas as pd
    import peers

    import jaxtrack as jt

    divisions, truth = "undividing" not in case, pd.read_pickle(path)
    cells = cases.detections(truth)
    points = None if tracker == "jaxtrack" else peers.coordinates(cells)

    def run(rows):
        start = time.perf_counter()
        if tracker == "jaxtrack":
            found = jt.track(cells[rows], divisions=divisions).table
        else:
            found = getattr(peers, tracker)(cells[rows], points[rows], *PEERS[case][tracker])
        return time.perf_counter() - start, found

    run((cells.frame < 3) & (cells.groupby("frame").cumcount() < 50))
    seconds, found = run(slice(None))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = min([seconds, *(run(slice(None))[0] for _ in range(2 * (seconds < 40)))])
    print(json.dumps([len(cells), seconds, jt.score(found, truth).error, peak]))


def compare(case, path):
    ours = None
    subprocess.run([sys.executable, __file__, "write", case, path], check=True)
    for tracker in ("jaxtrack", *PEERS.get(case, ())):
        done = subprocess.run(
            [sys.executable, __file__, "measure", case, path, tracker], capture_output=True, text=True
        )
        if done.returncode:
            print(f"{case:20}{tracker:10} failed: {done.stderr.strip().splitlines()[-1:]}")
            continue
        rows, seconds, error, peak = json.loads(done.stdout.splitlines()[-1])
        ours = ours or seconds
        print(
            f"{case:20}{tracker:10}{rows:11,} rows{seconds:8.2f} s{rows / seconds:9,.0f} /s{error:8.2%} wrong"
            f"{peak:6.2f} GB   {seconds / ours:.2f} times our time",
            flush=True,
        )


def whole_process():
    import cases

    with tempfile.TemporaryDirectory() as folder:
        cells, out = Path(folder, "cells.csv"), Path(folder, "out.csv")
        cases.detections(cases.load("worm_a")).to_csv(cells, index=False)
        ours, theirs = (
            ["-m", "jaxtrack", "track", cells, "-o", out],
            ["-c", SCRIPT, cells, Path(folder, "laptrack.csv")],
        )
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, "cache"))}
        commands = [("jaxtrack, first run", ours), *[("jaxtrack", ours), ("laptrack script", theirs)] * 3]
        for name, command in [*commands, ("jaxtrack --help", ["-m", "jaxtrack", "--help"])]:
            start = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, capture_output=True, env=environment)
            print(f"{name:30}{time.perf_counter() - start:6.2f} s", flush=True)


PARTS = {
    "real": ["worm_a", "myoblasts", "bacteria"],
    "large": ["30000x6", "30000x6 undividing"],
    "scale": ["2000x10", "20000x10", "100000x10"],
    "long": ["10500x100", "10500x1000"],
}

if __name__ == "__main__":
    if sys.argv[1:2] in (["write"], ["measure"]):
        globals()[sys.argv[1]](*sys.argv[2:])
        sys.exit()
    for part in sys.argv[1:] or ["real", "large", "process"]:
        if part == "process":
            whole_process()
        for each in PARTS.get(part, ()):
            with tempfile.TemporaryDirectory() as folder:
                compare(each, Path(folder, "movie.pickle"))
