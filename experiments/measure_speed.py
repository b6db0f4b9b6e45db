"""Time `jaxtrack.measure` beside a fused parallel Numba loop, and measure and classify 100,000 tracks.

    python experiments/measure_speed.py

`measure` starts from the table, checks it, and returns a table that also holds speeds and angles. The loop
gives the five averages alone, and is timed twice: table in and table out, and bare, from a sorted array.
"""

import argparse
import functools
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd

import jaxtrack as jt

MEASURES = ["confinement", "asphericity", "outreach", "displacement", "prolateness"]


def numba_peer():
    """All five averages of 3D tracks in one pass over the segments: O(N^2) time, O(N) memory, float64."""
    import numba

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def averages(points, first, sizes):
        result = np.empty((len(first), 5))
        for i in numba.prange(len(first)):
            r, n = points[first[i] : first[i] + sizes[i]], sizes[i]
            step, widest, share = np.zeros(n), np.zeros(n), 1 / np.arange(1, n + 1)
            for k in range(1, n):
                x, y, z = r[k, 0] - r[k - 1, 0], r[k, 1] - r[k - 1, 1], r[k, 2] - r[k - 1, 2]
                step[k] = np.sqrt(x * x + y * y + z * z)
            C = A = Out = D = P = entries = 0.0
            for m in range(n - 2, -1, -1):
                sx = sy = sz = xx = yy = zz = xy = xz = yz = length = diameter = 0.0
                for k in range(m + 1, n):
                    x, y, z = r[k, 0] - r[m, 0], r[k, 1] - r[m, 1], r[k, 2] - r[m, 2]
                    sx, sy, sz = sx + x, sy + y, sz + z
                    xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
                    xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
                    length += step[k]
                    distance = np.sqrt(x * x + y * y + z * z)
                    diameter = widest[k] = max(diameter, widest[k], distance)
                    if length > 0:
                        q, weight = share[k - m], 1.0 if k == m + 1 else 2.0
                        a, b, c = xx - sx * sx * q, yy - sy * sy * q, zz - sz * sz * q
                        e, f, g = xy - sx * sy * q, xz - sx * sz * q, yz - sy * sz * q
                        mean = (a + b + c) / 3
                        a, b, c, over = a - mean, b - mean, c - mean, 1 / mean
                        both = weight / (length * diameter)
                        C += distance * diameter * both
                        Out += diameter * diameter * both
                        D += distance * length * both
                        A += (e * e + f * f + g * g + c * c - a * b) * over * over * weight
                        P += (a * (b * c - g * g) - e * (e * c - 2 * f * g) - b * f * f) * over**3 * weight
                        entries += weight
            result[i, 0], result[i, 1], result[i, 2] = C / entries, A / entries / 3, Out / entries
            result[i, 3], result[i, 4] = D / entries, 4 / 9 * (P / entries + 0.25)
        return result

    return averages


def cases():
    ragged = jt.simulate.walks(cells=300, frames=960)
    # As the paper's neutrophils: 24 to 960 points, and 358 on average.
    sizes = np.random.default_rng(0).permutation((24 + 936 * np.linspace(0, 1, 300) ** 1.8).round())
    yield "50,000 x 20", jt.simulate.walks(cells=50_000, frames=20)
    yield "10,000 x 100", jt.simulate.walks(cells=10_000, frames=100)
    yield "16 x 3,000", jt.simulate.walks(cells=16, frames=3000)
    yield "300 x 24 to 960", ragged[ragged["frame"] < sizes[ragged["track"] - 1]]


def time_call(clock, function, *arguments):
    time.sleep(0.1)  # The other's idle threads spin for a while.
    start = clock()
    function(*arguments)
    return clock() - start


def as_arrays(table):
    ordered = table[["track", "t", "x", "y", "z"]].sort_values(["track", "t"])
    sizes = ordered.groupby("track").size()
    points = np.ascontiguousarray(ordered[["x", "y", "z"]])
    return sizes.index, (points, (sizes.cumsum() - sizes).to_numpy(), sizes.to_numpy())


def compare(repeats, clock):
    timed = functools.partial(time_call, clock)
    loop, rows, firsts = numba_peer(), {}, None

    def peer(table):
        names, arrays = as_arrays(table)
        return pd.DataFrame(loop(*arrays), names, MEASURES)

    for name, table in cases():
        arrays = as_arrays(table)[1]
        firsts = firsts or (timed(jt.measure, table), timed(peer, table))
        runs = [(timed(jt.measure, table), timed(peer, table), timed(loop, *arrays)) for _ in range(repeats)]
        ours, theirs, bare = np.min(runs, axis=0)
        rows[name] = {
            "measure (s)": ours,
            "Numba (s)": theirs,
            "times as fast": theirs / ours,
            "bare loop (s)": bare,
            "times that": bare / ours,
            "million segments/s": (arrays[2] * (arrays[2] - 1) / 2).sum() / ours / 1e6,
            "largest difference": np.abs(jt.measure(table)[MEASURES] - peer(table).to_numpy()).max(axis=None),
        }
    print(pd.DataFrame(rows).T.rename_axis("tracks x points").to_string(float_format="{:.3g}".format))
    print(f"First call, with compilation: measure {firsts[0]:.1f} s, Numba {firsts[1]:.1f} s")


def large():
    table = jt.simulate.walks(cells=100_000, frames=100)
    start = time.perf_counter()
    measures = jt.measure(table)
    middle = time.perf_counter()
    classes = jt.classify(measures)
    seconds = time.perf_counter() - middle
    right = (classes.labels == table["behaviour"].cat.codes[::100] + 1).mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )
    print(
        f"100,000 x 100: measured in {middle - start:.1f} s and classified in {seconds:.1f} s "
        f"({classes.clusters} clusters, accuracy {right:.4f}); peak memory {peak:.2f} GB, the table included"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5, help="the best of these runs counts")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--cpu-time", action="store_true", help="time by CPU seconds, as on a busy machine")
    options = parser.parse_args()
    if options.only == "memory":
        large()
    else:
        if options.only is None:  # in a process of its own, so that the peak is its alone
            subprocess.run([sys.executable, __file__, "--only", "memory"], check=True)
        compare(options.repeats, time.process_time if options.cpu_time else time.perf_counter)
