"""Track a 20 GB OME-Zarr movie in under 2 GB of memory: python experiments/large_zarr.py

The movie is generated lazily with Dask and written by ngff-zarr. `jaxtrack track` then runs on a pseudo-terminal.
The script fails unless the peak resident memory is under the limit, a progress bar was drawn for each stage, and
the written labels are the true cells.
"""

import contextlib
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array
import ngff_zarr
import numpy as np
import zarr

SHAPE = (1200, 2048, 2048)  # of 32-bit labels
GRID_SIZE, CELL_RADIUS = 14, 20
MAX_BYTES = 2e9


def draw_frame(index):
    """Discs that circle their grid points, with labels that are shuffled in each frame."""
    frame = np.zeros(SHAPE[1:], np.uint32)
    disc = np.hypot(*np.mgrid[-CELL_RADIUS : CELL_RADIUS + 1, -CELL_RADIUS : CELL_RADIUS + 1]) <= CELL_RADIUS
    random = np.random.default_rng(index)
    for cell, label in enumerate(random.permutation(GRID_SIZE**2) + 1):
        angle = cell + 0.1 * index
        corner = 60 + 140 * np.array(divmod(cell, GRID_SIZE)) + 30 * np.array([np.sin(angle), np.cos(angle)])
        top, left = (corner + random.normal(size=2)).astype(int)
        frame[top : top + len(disc), left : left + len(disc)][disc] = label
    return frame


def write_movie(path):
    indices = dask.array.arange(SHAPE[0], chunks=1)
    movie = indices.map_blocks(
        lambda block: draw_frame(block[0])[None],
        new_axis=[1, 2],
        chunks=(1, *SHAPE[1:]),
        meta=np.zeros((0,) * 3, "u4"),
    )
    image = ngff_zarr.to_ngff_image(movie, dims=["t", "y", "x"])
    chunks = dict(zip("tyx", movie.chunksize, strict=True))
    multiscales = ngff_zarr.to_multiscales(image, scale_factors=[], chunks=chunks, cache=False)
    ngff_zarr.to_ngff_zarr(path, multiscales, version="0.5")
    return movie.nbytes


def run_on_terminal(command):
    """Return what `command` drew on the terminal, its peak resident bytes on Linux, and its CPU seconds."""
    controller, terminal = pty.openpty()
    # A child's peak memory includes its parent's at the fork, so a small intermediate process starts it.
    launcher = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime); sys.exit(status)"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", launcher, *command],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    output = bytearray()
    with (
        open(controller, "rb", buffering=0) as stream,
        contextlib.suppress(OSError),
    ):  # Linux ends it with EIO.
        while chunk := stream.read(65536):
            output += chunk
    report = process.communicate()[0].decode()
    assert process.returncode == 0, output[-2000:].decode(errors="replace")
    print(report.splitlines()[0])
    return output.decode(errors="replace"), *map(float, report.split()[-2:])


def main():
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "masks.ome.zarr"), Path(directory, "tracks.ome.zarr")
        byte_count = write_movie(source)
        text, peak_bytes, cpu_seconds = run_on_terminal(
            [sys.executable, "-m", "jaxtrack", "track", source, "-o", output]
        )
        print(
            f"{byte_count / 1e9:.1f} GB movie: peak {peak_bytes / 1e9:.2f} GB, {cpu_seconds:.0f} CPU seconds"
        )
        written = zarr.open(output / "0")
        for index in (0, SHAPE[0] - 1):
            np.testing.assert_array_equal(written[index] > 0, draw_frame(index) > 0)
        np.testing.assert_array_equal(np.unique(written[0]), np.unique(written[-1]))
    assert all(stage in text for stage in ("Measuring", "Tracking", "Writing masks"))
    assert peak_bytes < MAX_BYTES


if __name__ == "__main__":
    main()
