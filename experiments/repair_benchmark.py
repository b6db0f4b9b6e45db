"""Avoidable AOGM and BIO on segmented movies, beside laptrack and ByoTrack.

Usage: python experiments/repair_benchmark.py [MOVIE_PREFIX...]. ByoTrack runs if BYOTRACK_PYTHON names its Python.
The movies and the peers' scores are cached; see `repair_movies.CACHE`.
"""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from repair_movies import BENCHMARK, CACHE, load_benchmark_movie, load_cached
from repair_scoring import get_median_cycle, match_rows, score_perfect_repair, score_tracks

import jaxtrack as jt


def score_result(movie, table, masks):
    return score_tracks(table, movie.reference, match_rows(movie.markers, movie.reference, masks, table))


def score_laptrack(movie):
    """The scores of each setting of a grid."""
    cells = jt.read(movie.masks)
    matches = match_rows(movie.markers, movie.reference, movie.masks, cells)
    return [
        score_tracks(
            peers.laptrack(cells, peers.coordinates(cells, size_weight), link, ratio * link, gaps=True),
            movie.reference,
            matches,
        )
        for link, ratio, size_weight in itertools.product((0.7, 1.2, 2), (0.6, 1.2), (0, 0.7))
    ]


def score_byotrack(movie):
    """The scores with and without divisions."""
    source, target = CACHE / "byotrack_input.npz", CACHE / "byotrack_output.npz"
    np.savez(source, masks=movie.masks, images=movie.images)
    script = Path(__file__).with_name("repair_byotrack.py")
    subprocess.run([os.environ["BYOTRACK_PYTHON"], script, source, target], check=True, capture_output=True)
    with np.load(target) as file:
        tables = [pd.DataFrame(rows, columns=["frame", "label", "parent"]) for rows in file.values()]
    return [score_result(movie, table.assign(id=table.index), movie.masks) for table in tables]


def load_baselines(name, movie):
    """The scores of a perfect repair, and each peer's best AOGM and best BIO over its settings."""

    def score_perfect():
        matches = match_rows(movie.markers, movie.reference, movie.masks, jt.read(movie.masks))
        return score_perfect_repair(movie.reference, matches)

    baselines = {"perfect": load_cached(f"{name}_perfect", score_perfect)}
    scorers = {"laptrack": score_laptrack} | (
        {"byotrack": score_byotrack} if "BYOTRACK_PYTHON" in os.environ else {}
    )
    for peer, score in scorers.items():
        scores = pd.DataFrame(load_cached(f"{name}_{peer}", lambda score=score: score(movie)))
        baselines[peer] = {"aogm": scores["aogm"].min(), "bio": scores["bio"].max()}
    return baselines


def summarize_scores(name, movie, scores):
    """One row of the benchmark's table."""
    baselines = load_baselines(name, movie)
    perfect = baselines.pop("perfect")
    peer_aogm = min(each["aogm"] for each in baselines.values()) - perfect["aogm"]
    peer_bio = max(each["bio"] for each in baselines.values())
    return {
        "movie": name,
        **{peer: each["aogm"] - perfect["aogm"] for peer, each in baselines.items()},
        "jaxtrack": scores["aogm"] - perfect["aogm"],
        "ratio": (scores["aogm"] - perfect["aogm"]) / peer_aogm,
        "peer BIO": peer_bio,
        "BIO": scores["bio"],
        "perfect BIO": perfect["bio"],
        "closed": (scores["bio"] - peer_bio) / (perfect["bio"] - peer_bio),
        "precision": scores["precision"],
        "cycle": scores["cycle"] / get_median_cycle(movie.reference),
    }


def main(prefixes):
    rows = []
    for name in (name for name in BENCHMARK if name.startswith(prefixes)):
        movie = load_benchmark_movie(name)
        table = jt.track(jt.read(movie.masks, images=movie.images)).repaired
        with table.attrs["masks"].open() as repaired:
            masks = [repaired.read_labels(frame) for frame in repaired.frames]
        rows.append(summarize_scores(name, movie, score_result(movie, table, masks)))
        print(name, {key: round(float(value), 2) for key, value in list(rows[-1].items())[1:]}, flush=True)
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or "")
