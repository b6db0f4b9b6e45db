"""Time `jt.read` and `jt.write` on CSV beside plain pandas: python experiments/read_tables.py [ROWS]"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxtrack as jt

OUTPUT = Path(__file__).parent / "output" / "read_tables"


def best(*calls, repeats=3):
    """The least CPU time of each call, taken in turns."""
    times = np.empty((repeats, len(calls)))
    for repeat, (index, call) in ((repeat, each) for repeat in range(repeats) for each in enumerate(calls)):
        start = time.process_time()
        call()
        times[repeat, index] = time.process_time() - start
    return times.min(axis=0)


def tables(rows):
    """Random walks of 100 frames, listed frame by frame, with and without their links."""
    random, cells = np.random.default_rng(0), rows // 100
    points = (random.uniform(0, 1000, (cells, 2)) + random.normal(size=(100, cells, 2)).cumsum(0)).reshape(
        -1, 2
    )
    ids = np.arange(len(points))
    plain = pd.DataFrame({"frame": ids // cells, "x": points[:, 0], "y": points[:, 1]})
    plain = plain.assign(area=random.uniform(50, 200, len(ids))).round(4)
    yield "detections", plain, {}
    yield "semicolons, decimal commas", plain, {"sep": ";", "decimal": ","}
    yield "with a column of text", plain.assign(condition=np.where(ids % 2, "control", "drug")), {}
    yield "with track", plain.assign(track=ids % cells), {}
    yield "with id and parent", plain.assign(id=ids, parent=np.maximum(ids - cells, -1)), {}


def main(rows):
    OUTPUT.mkdir(parents=True, exist_ok=True)
    path = OUTPUT / "cells.csv"
    print(f"| {rows:,} rows | pandas, s | jaxtrack, s | ratio |\n|---|---|---|---|")
    for name, table, style in tables(rows):
        table.to_csv(path, index=False, **style)
        theirs, ours = best(lambda style=style: pd.read_csv(path, **style), lambda: jt.read(path))
        print(f"| read: {name} | {theirs:.3f} | {ours:.3f} | {ours / theirs:.2f} |", flush=True)
    table = table.iloc[: rows // 10]
    theirs, ours = best(lambda: table.to_csv(path, index=False), lambda: jt.write(table, path), repeats=1)
    print(f"| write: a tenth of the last | {theirs:.3f} | {ours:.3f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
