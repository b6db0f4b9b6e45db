"""The real movies of the benchmarks, from the folder that JAXTRACK_DATA names (see docs/benchmarks.md)."""

import os
import sys
from pathlib import Path

import pandas as pd

import jaxtrack as jt

OUTPUT = Path(__file__).parent / "output"
DETECTED = ["id", "frame", "x", "y", "z", "area", "volume", "length", "width", "angle"]


def folder():
    if not os.environ.get("JAXTRACK_DATA"):
        sys.exit("skipped: JAXTRACK_DATA does not name a folder of reference data (see docs/benchmarks.md)")
    return Path(os.environ["JAXTRACK_DATA"]) / "lineages"


def load(movie, step=1):
    """A movie with its reference lineage, at every `step`-th frame."""
    truth = pd.read_csv(folder() / f"{movie}.csv")
    return (jt.lineage.subsample(truth, step) if step > 1 else truth).reset_index(drop=True)


def detections(truth):
    """What a segmenter would have given: no lineage."""
    return truth[[column for column in DETECTED if column in truth]]


def kind(movie):
    return movie.split("_")[0]


def divides(movie):
    """Yeast buds count as appearances in the reference."""
    return kind(movie) != "yeast"


def recorded_peers():
    """Each peer at the best of a grid of settings, a row for each (movie, step, peer)."""
    return pd.read_csv(folder() / "peers.csv")
