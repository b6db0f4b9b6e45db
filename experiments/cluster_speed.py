"""`jaxtrack track` on two single-core Dask workers beside one, and its links beside those of one process.

    python experiments/cluster_speed.py [plate] [table] [masks] [--scale 1.0]

Needs Linux, the extra `dask` and at least two idle cores. Each worker is pinned to a core of its own, and the
command runs on the same cores. Times are of the whole command on warm workers, the best of two runs. `--scale`
multiplies the number of movies or frames.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from jaxtrack.batch.cluster import open_client


def write_input(case, directory, scale):
    import jaxtrack as jt
    from jaxtrack.cli.simulate import write_stack

    def simulate(frames, cells, seed=0):
        # With this cycle length, births make up for deaths.
        return jt.simulate.nuclei(frames=frames, cells=cells, cycle=330.0, speed=2.0, seed=seed)

    columns = ["id", "frame", "x", "y", "area"]
    if case == "plate":
        for seed in range(round(48 * scale)):
            jt.write(simulate(100, 500, seed)[columns], directory / f"plate/well{seed}.parquet")
        return directory / "plate"
    if case == "table":
        jt.write(simulate(round(2000 * scale), 1500)[columns], directory / "long.parquet")
        return directory / "long.parquet"
    masks = jt.simulate.render(simulate(round(1000 * scale), 500))[0]
    write_stack(directory / "long.tif", masks, 1.0, "um")
    return directory / "long.tif"


def pin_process(core):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


@contextmanager
def open_pinned_workers(cores):
    """The address of a scheduler with a worker on each of `cores`."""
    with open_client(2, None) as client:
        client.cluster.scale(len(cores))
        while len(workers := list(client.nthreads())) != len(cores):
            time.sleep(0.1)
        for worker, core in zip(workers, cores, strict=True):
            client.run(pin_process, core, workers=[worker])
        yield client.scheduler.address


def time_command(source, cores, *options):
    """The seconds of one run from scratch, and the `parent` of all its rows."""
    directory = source.with_name("results")
    shutil.rmtree(directory, ignore_errors=True)
    output = directory if source.is_dir() else directory / "lineage.parquet"
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "jaxtrack", "track", source]
    start = time.perf_counter()
    subprocess.run(
        [*command, "-o", output, "--ending", "parquet", *options], check=True, stdout=subprocess.DEVNULL
    )
    seconds = time.perf_counter() - start
    parents = [pd.read_parquet(path)["parent"] for path in sorted(directory.glob("*.parquet"))]
    return seconds, pd.concat(parents).to_numpy()


def measure_case(case, scale):
    cores = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as directory:
        source = write_input(case, Path(directory), scale)
        time_command(source, cores)  # Fills the cache of compiled code.
        process_seconds, expected = time_command(source, cores[:1])
        seconds = {}
        for count in (1, 2):
            with open_pinned_workers(cores[:count]) as address:
                runs = [time_command(source, cores[:count], "--scheduler", address) for _ in range(2)]
            seconds[count] = min(each[0] for each in runs)
    print(
        f"{case}: {len(expected):,} rows; one process {process_seconds:.1f} s, one worker {seconds[1]:.1f} s, "
        f"two workers {seconds[2]:.1f} s, speed-up {seconds[1] / seconds[2]:.2f}; "
        f"the same parent as one process in {(runs[-1][1] == expected).mean():.3%} of rows",
        flush=True,
    )


if __name__ == "__main__":
    from jaxtrack.cli.setup import set_cache_variables

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=["plate", "table", "masks"])
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    set_cache_variables()
    for name in arguments.cases or ["plate", "table", "masks"]:
        measure_case(name, arguments.scale)
