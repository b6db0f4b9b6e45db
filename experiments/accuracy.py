"""Wrong parents on the real movies, with default settings, beside the peers at their best settings.

    python experiments/accuracy.py [--live] [--ablation]

The learned term is always one that never saw the kind of movie (`python experiments/train.py --left-out`).
--live runs laptrack here at its recorded best setting; --ablation shows what each term and stage buys.
"""

import argparse
import ast
import time

import cases
import numpy as np
import pandas as pd
import peers
from train import left_out

import jaxtrack as jt

MORE = [("meristem_13", 1), ("meristem_18", 1)]
GROUPS = {
    "the learned term": ["Learned"],
    "size": ["Size", "SizeConservation", "SisterSizes"],
    "the cycle length": ["Cycle"],
    "tempering": ["Tempering"],
    "orientation": ["Orientation", "DivisionAxis"],
    "sisters' distance": ["SisterDistance"],
    "lone daughters": ["LoneDaughter"],
}
STAGES = {
    "the Bethe barrier (plain entropy)": lambda energy: {"energy": energy.with_barrier(jt.energy.Entropy())},
    "calibration": lambda energy: {"energy": energy, "calibrate": False},
    "maps and search": lambda energy: {"energy": energy, "map": "none"},
    "joint gaps (pairwise)": lambda energy: {"energy": energy, "method": "pairwise"},
    "joint divisions (sequential)": lambda energy: {"energy": energy, "method": "sequential"},
}


def ours(movie, step, **options):
    truth = cases.load(movie, step)
    options = {"energy": left_out(cases.kind(movie)), "divisions": cases.divides(movie)} | options
    start = time.perf_counter()
    result = jt.track(cases.detections(truth), **options)
    seconds, table = time.perf_counter() - start, result.table
    is_sure = table["probability"] > 0.99
    reliability = {
        "expected": (1 - table["probability"]).sum(),
        "sure": (table["parent"] == truth["parent"])[is_sure].mean(),
    }
    return jt.score(result, truth), seconds, reliability


def live_laptrack(movie, step, setting):
    """The recorded setting does not say whether frames were centred, so the better of the two counts."""
    truth, (link, split, gaps, size) = cases.load(movie, step), ast.literal_eval(setting)
    cells, runs = cases.detections(truth), []
    for centred in (False, True):
        points, start = peers.coordinates(cells, size, centred), time.perf_counter()
        found = peers.laptrack(cells, points, link, split, gaps)
        runs.append((time.perf_counter() - start, jt.score(found, truth).wrong)[::-1])
    return min(runs)


def table(recorded, live):
    rows, groups = [], dict(list(recorded.groupby(["movie", "step"])))
    for movie, step in [*groups, *MORE]:
        score, _, reliability = ours(movie, step)
        row = {
            "movie": movie,
            "step": step,
            "wrong": score.wrong,
            "%": 100 * score.error,
            "F1": score.division_f1,
        } | reliability
        if (others := groups.get((movie, step))) is not None:
            row |= {"best peer": others.wrong.min(), "its F1": others.division_f1.max()}
            row["ratio"] = max(score.wrong, 0.5) / row["best peer"]
            if live:
                setting = others.set_index("peer").setting["laptrack"]
                row["laptrack"], row["laptrack s"] = live_laptrack(movie, step, setting)
        rows.append(row)
    rows = pd.DataFrame(rows)
    print(rows.round(3).to_string(index=False, na_rep=""))
    print(f"geometric mean of the ratios: {np.exp(np.log(rows.ratio).mean()):.3f}")
    return rows.dropna(subset="ratio")


def ablation(rows):
    """Each entry is wrong parents without the part. Terms are switched off by their weights."""
    print(f"\nwithout, and the geometric mean of wrong parents relative to the default; {list(rows.movie)}")
    changes = {
        name: lambda e, terms=terms: {"energy": e.weighted(**dict.fromkeys(terms, 0.0))}
        for name, terms in GROUPS.items()
    }
    for name, change in (changes | STAGES).items():
        wrong = [
            ours(row.movie, row.step, **change(left_out(cases.kind(row.movie))))[0].wrong
            for row in rows.itertuples()
        ]
        factor = np.exp(np.log(np.maximum(wrong, 0.5) / np.maximum(rows.wrong, 0.5)).mean())
        print(f"{name:36}{factor:6.2f}  {wrong}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--ablation", action="store_true")
    options = parser.parse_args()
    found = table(cases.recorded_peers(), options.live)
    if options.ablation:
        ablation(found)
