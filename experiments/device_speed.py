"""Warm `track` and `measure` on JAX's default device. Run it again with JAX_PLATFORMS=cpu to compare."""

import timeit

import jax
import numpy as np
import pandas as pd

import jaxtrack as jt


def time_track(cell_count, frame_count):
    truth = jt.simulate.nuclei(cells=cell_count, frames=frame_count, seed=11)
    cells, results = truth[["id", "frame", "x", "y", "area"]], []
    first, *warm = timeit.repeat(lambda: results.append(jt.track(cells).table["parent"]), number=1, repeat=3)
    print(
        f"track, {len(cells):,} rows: first {first:.1f} s, warm {min(warm):.2f} s,",
        f"{(results[0] != truth['parent']).mean():.2%} wrong,",
        f"{max((each != results[0]).sum() for each in results)} links differ between runs",
        flush=True,
    )


def time_measure(track_count, point_count):
    points = np.random.default_rng(0).normal(size=(track_count, point_count, 3)).cumsum(axis=1)
    track, frame = np.indices((track_count, point_count)).reshape(2, -1)
    table = pd.DataFrame(points.reshape(-1, 3), columns=["x", "y", "z"]).assign(track=track, frame=frame)
    seconds = min(timeit.repeat(lambda: jt.measure(table), number=1, repeat=3))
    rate = track_count * point_count**2 / 2 / seconds
    print(
        f"measure, {track_count:,} x {point_count:,}: {seconds:.2f} s, {rate:.1e} segments a second",
        flush=True,
    )


if __name__ == "__main__":
    print(jax.devices()[0].device_kind)
    for shape in ((300, 1000), (2000, 2000), (100_000, 100)):
        time_measure(*shape)
    for shape in ((10_000, 10), (100_000, 10)):
        time_track(*shape)
