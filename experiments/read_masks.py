"""Time the measuring of label images beside scikit-image: python experiments/read_masks.py

Both measure position, size, the axes, the orientation in 2D, and the mean intensity, from arrays in memory.
jaxtrack adds the overlaps between frames. With JAXTRACK_DATA set, real masks are timed too.
"""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import tifffile
from read_tables import best
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels

import jaxtrack as jt

OUTPUT = Path(__file__).parent / "output" / "read_masks"
PROPERTIES = ["label", "centroid", "area", "axis_major_length", "axis_minor_length", "intensity_mean"]


def cells(frames, shape, count, radius):
    """Round cells that touch where they are close, drifting along x."""
    seeds = np.zeros(shape, np.uint16)
    seeds.flat[np.random.default_rng(0).choice(seeds.size, count, replace=False)] = np.arange(1, count + 1)
    first = expand_labels(seeds, radius)
    return np.stack([np.pad(first, [(0, 0)] * (len(shape) - 1) + [(t, frames - t)]) for t in range(frames)])


def movies():
    yield "2D, 20 large cells", cells(10, (1024, 1024), 20, 60)
    yield "2D, 2,000 small cells", cells(3, (1024, 1024), 2000, 8)
    yield "3D, 300 cells", cells(3, (48, 256, 256), 300, 8)
    if data := os.environ.get("JAXTRACK_DATA"):
        yield "bacteria", tifffile.imread(sorted(Path(data, "masks", "bacteria", "TRA").glob("*.tif")))


def compare(name, labels):
    images = np.random.default_rng(0).integers(0, 4096, labels.shape, dtype=np.uint16)
    properties = PROPERTIES + ["orientation"] * (labels.ndim == 3)
    theirs, ours = best(
        lambda: [
            regionprops_table(*frame, properties=properties) for frame in zip(labels, images, strict=True)
        ],
        lambda: jt.read(labels, images=images),
        repeats=2,
    )
    shape = " x ".join(map(str, labels.shape))
    print(f"| {name} | {shape} | {theirs:.2f} | {ours:.3f} | {theirs / ours:.1f} |", flush=True)


def main():
    print("| Movie | Shape | scikit-image, s | jaxtrack, s | times faster |\n|---|---|---|---|---|")
    for name, labels in movies():
        compare(name, labels)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    frame = cells(1, (1024, 1024), 200, 15)[0]
    for count in (10, 200):
        movie = np.broadcast_to(frame, (count, *frame.shape))
        tifffile.imwrite(
            OUTPUT / "stack.tif", iter(movie), shape=movie.shape, dtype=movie.dtype, compression="zstd"
        )
        tracemalloc.start()
        jt.read(OUTPUT / "stack.tif")
        peak = tracemalloc.get_traced_memory()[1]
        print(f"A stack of {movie.nbytes / 1e6:.0f} MB is read in {peak / 1e6:.0f} MB.")
        tracemalloc.stop()


if __name__ == "__main__":
    main()
