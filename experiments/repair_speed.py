"""CPU time and peak memory from files to written masks, with and without repair.

Usage: python experiments/repair_speed.py [SCALE] [MOVIE]. The benchmark's MOVIE, by default `migration_watershed`, is
enlarged SCALE times in x and y. Each command runs three times, of which the first may compile.
If BYOTRACK_PYTHON is set, ByoTrack links the same pixels too, with no masks to write.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from repair_movies import load_benchmark_movie

scale = int(sys.argv[1]) if sys.argv[1:] else 2
movie = load_benchmark_movie(sys.argv[2] if sys.argv[2:] else "migration_watershed")
with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    for stem, stack in (("masks", movie.masks), ("images", movie.images)):
        stack = stack.repeat(scale, axis=1).repeat(scale, axis=2)
        tifffile.imwrite(directory / f"{stem}.tif", stack, compression="zlib", metadata={"axes": "TYX"})
    print(f"{stack.shape} pixels")
    if python := os.environ.get("BYOTRACK_PYTHON"):
        np.savez(
            directory / "movie",
            **{stem: tifffile.imread(directory / f"{stem}.tif") for stem in ("masks", "images")},
        )
        start, script = time.perf_counter(), Path(__file__).with_name("repair_byotrack.py").resolve()
        subprocess.run(
            [python, script, "movie.npz", "links.npz", "1"], cwd=directory, check=True, capture_output=True
        )
        print(f"ByoTrack: {time.perf_counter() - start:.1f} s")
    del movie, stack
    for run, options in enumerate([["--no-repair"], []] * 3):
        command = [
            "-m",
            "jaxtrack",
            "track",
            "masks.tif",
            "--images",
            "images.tif",
            "-o",
            f"tracks_{run}.tif",
        ]
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *command, *options], cwd=directory, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        print(
            options,
            f"status {status}, {time.perf_counter() - start:.1f} s,",
            f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1e3:.0f} MB",
        )
