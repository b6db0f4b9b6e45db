"""Check the statistics of `jaxtrack analyze` against known answers, and time it on a large plate.

    python experiments/experiment_statistics.py [real] [null] [short] [classes] [scale]

`real` needs JAXTRACK_DATA to name a directory with experiment/CONDITION/REPLICATE/POSITION.csv.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxtrack as jt

PATTERN = "{condition}/{replicate}/{movie}"


def run_command(*arguments):
    """Run `jaxtrack`, and return its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "jaxtrack", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def get_cycle_times(summary):
    return summary[summary["quantity"] == "cycle_time"].set_index(["condition", "replicate"])["value"]


def check_real_experiment(directory):
    """Two commands, from detections without links to cycle times."""
    source = Path(os.environ["JAXTRACK_DATA"]) / "experiment"
    for path in source.rglob("*.csv"):
        jt.write(pd.read_csv(path).drop(columns="parent"), directory / "cells" / path.relative_to(source))
    run_command("track", directory / "cells", "-o", directory / "tracks")
    run_command("analyze", directory / "tracks", "-o", directory / "analysis", "--pattern", PATTERN)
    tracked = get_cycle_times(pd.read_csv(directory / "analysis" / "summary.csv"))
    reference = get_cycle_times(jt.experiment(source, pattern=PATTERN).summary)
    print(
        pd.DataFrame(
            {"tracked": tracked, "reference": reference, "error (%)": 100 * (tracked / reference - 1)}
        )
    )


def check_null_experiments(_, trial_count=200, effect=1.0):
    """Three days shift the speed of all conditions, and each dish varies too. `drug` adds `effect` µm/min."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(trial_count):
        movies, day_effects = {}, rng.normal(0, 0.8, 6)
        for condition, first_day in {
            "control": 0,
            "placebo": 0,
            "drug": 0,
            "later placebo": 3,
            "later drug": 3,
        }.items():
            for day in range(first_day, first_day + 3):
                table = jt.simulate.walks(cells=15, frames=12, dim=2, seed=rng.integers(2**31))
                speed = 5 + day_effects[day] + rng.normal(0, 0.3) + effect * condition.endswith("drug")
                movies[f"{condition}/{day}/1"] = table.assign(
                    x=table["x"] * speed / 5, y=table["y"] * speed / 5
                )
        rows.append(jt.experiment(movies, pattern=PATTERN, clusters=1).comparisons)
    found = pd.concat(rows).dropna(subset="p_value")
    is_null, speeds = found["condition"].str.endswith("placebo"), found["quantity"] == "speed"
    truth = effect * (speeds & ~is_null)
    found = found.assign(
        significant=found["p_value"] < 0.05, covered=(found["ci_low"] < truth) & (truth < found["ci_high"])
    )
    print(found[speeds].groupby(["test", "condition"])[["significant", "covered"]].mean())
    print("All quantities without an effect:", found[is_null].groupby("test")["significant"].mean().to_dict())


def check_short_movies(_):
    """The median cycle is 30 frames, and the movies last 45."""
    for seed in range(5):
        found = jt.experiment(jt.simulate.nuclei(frames=45, cycle=30, cells=400, seed=seed))
        median, completed = get_cycle_times(found.summary).item(), found.cycles["cycle_time"]
        print(
            f"Kaplan-Meier {median:.2f}; the {completed.count()} completed cycles alone {completed.mean():.2f}"
        )


def simulate_ragged(lengths, strides, seed, **options):
    """A movie for each of `strides`, with walks of `lengths` points that are seen every so many minutes."""
    movies = []
    for stride in strides:
        table = jt.simulate.walks(
            cells=len(lengths), frames=max(lengths) * stride, seed=10 * seed + stride, **options
        )
        is_seen = (table["frame"] % stride == 0) & (table["frame"] < stride * lengths[table["track"] - 1])
        movies.append(table[is_seen].assign(movie=stride))
    return pd.concat(movies)


def check_classes(_):
    rng, counts = np.random.default_rng(0), {True: [], False: []}
    for seed, (behaviour, choices, strides, dim) in enumerate(
        itertools.product(
            ["straight", "random", "confined"],
            [(8, 120), (4, 100), range(4, 201), (100,)],
            [(1,), (1, 3), (2, 3), (1, 2, 5)],
            [2, 3],
        )
    ):
        measures = jt.measure(
            simulate_ragged(rng.choice(choices, 200), strides, seed, mix={behaviour: 1}, dim=dim)
        )
        for whole_tracks, found in counts.items():
            found.append(jt.classify(measures, whole_tracks=whole_tracks).clusters)
    print(
        f"One class in {counts[False].count(1)} of {seed + 1} mixes; by whole tracks, in {counts[True].count(1)}"
    )
    scores = []
    for seed in range(20):
        measures = jt.measure(simulate_ragged(rng.integers(20, 201, 500), (1,), seed))
        labels = (jt.classify(measures, whole_tracks=each).labels for each in (False, True))
        scores.append([(each == np.repeat([1, 2, 3], [100, 300, 100])).mean() for each in labels])
    print("Three behaviours, 20 to 200 points, number of classes not given:")
    print(pd.DataFrame(scores, columns=["windows", "whole tracks"]).agg(["min", "median"]))


def time_plates(directory):
    """Copies of one tracked movie, as 4 conditions with 3 replicates each."""
    table = jt.track(
        jt.simulate.nuclei(frames=50, cells=130, cycle=30, intensity=True).drop(
            columns=["parent", "track", "lineage"]
        )
    ).table
    jt.write(table, directory / "movie.csv")
    for count in (24, 96, 384):
        for index in range(count):
            path = directory / str(count) / f"c{index % 4}" / f"day{index // 4 % 3}" / f"pos{index}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            os.link(directory / "movie.csv", path)
        seconds = run_command(
            "analyze", directory / str(count), "-o", directory / f"out{count}", "--pattern", PATTERN
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{count} movies of {len(table):,} rows: {seconds:.0f} CPU seconds, {peak:.2f} GB")


CHECKS = {
    "real": check_real_experiment,
    "null": check_null_experiments,
    "short": check_short_movies,
    "classes": check_classes,
    "scale": time_plates,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", choices=list(CHECKS), help="by default, all")
    for name in parser.parse_args().checks or CHECKS:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as temporary:
            CHECKS[name](Path(temporary))
