"""Compare the three methods, their published forms and tuned laptrack, as Gor et al. 2005 do in section 6.

    python experiments/methods.py [CASE ...] [--seeds N] [--no-peer]

The real movies need JAXTRACK_DATA, and are set beside the recorded peers. Simulated ones have 5% missed and 2%
false cells, summed over the seeds, and laptrack is tuned on each.
Seconds follow a warm-up on five frames. Eq. 5 compiles for each movie, which its first row includes.
Errors by frame go to experiments/output/.
"""

import argparse
import time
from functools import partial

import cases
import numpy as np
import pandas as pd
import peers

import jaxtrack as jt
from jaxtrack import presets

METHODS = ("joint", "pairwise", "sequential")
REAL = ("bacteria_noisy", "worm_a_noisy", "bacteria", "meristem_04")
SIMULATED = {
    "colony": partial(jt.simulate.colony, frames=40, cells=150),
    "tissue": partial(jt.simulate.tissue, frames=15, cells=120),
    "nuclei": partial(jt.simulate.nuclei, frames=20, cells=150),
}
PRICE = 3.0
FIRST_SEED = 9000  # Far from the seeds of any movie that the learned term was trained on.


def lineages(cells):
    """Each way of tracking by name, with its table and its seconds."""
    found, seconds = {}, {}

    def run(name, function, *arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds[name] = time.perf_counter() - start
        found[name] = getattr(result, "table", result)

    published = {"leave_one_out": False}
    settings = {method: {"method": method} for method in METHODS} | {
        "Eq. 1-2": published | {"method": "sequential", "map": "affine", "energy": presets.sequential()},
        "Eq. 3": published | {"method": "pairwise", "energy": presets.pairwise()},
    }
    for name, options in settings.items():
        jt.track(cells[cells["frame"] < cells["frame"].min() + 5], **options)
        run(name, jt.track, cells, **options)
    run("consensus", jt.consensus, [found[method] for method in METHODS])
    for name, price in (("Eq. 5", 0.0), ("Eq. 5, priced", PRICE)):
        run(name, presets.track_whole_movie, cells, presets.TrackEnergy(price=price), start=found["Eq. 3"])
    return found, seconds


def counts(table, truth):
    """Sums, so that seeds add up."""
    score, frame = jt.score(table, truth), table["frame"]
    true_tracks = jt.lineage.number_tracks(truth)["track"].nunique()
    return {
        **{name: getattr(score, name) for name in ("wrong", "n", "sister_wrong", "sister_n")},
        "pieces": score.pieces * true_tracks,
        "true tracks": true_tracks,
        "orphans": ((table["parent"] < 0) & (frame > frame.min())).sum(),
        "deaths": (~table["id"].isin(table["parent"]) & (frame < frame.max())).sum(),
        "tracks": table["track"].nunique(),
        "rows": len(table),
    }


def compare(truth, peer):
    """The counts of each tracker, and for each detection which trackers give it a wrong parent."""
    cells = cases.detections(truth)
    found, seconds = lineages(cells)
    if peer:
        _, (link, split, gaps, size) = peers.tuned_laptrack(cells, truth)
        start = time.perf_counter()
        table = peers.laptrack(cells, peers.coordinates(cells, size), link, split, gaps)
        seconds["tuned laptrack"] = time.perf_counter() - start
        found["tuned laptrack"] = jt.lineage.number_tracks(table)
    wrong = pd.DataFrame({name: table["parent"] != truth["parent"] for name, table in found.items()})
    found["reference"] = jt.lineage.number_tracks(truth)
    sums = pd.DataFrame.from_dict(
        {name: counts(table, truth) for name, table in found.items()}, orient="index"
    )
    return sums.assign(seconds=pd.Series(seconds)), wrong.set_axis(truth["frame"])


def report(case, sums, wrong):
    table = pd.DataFrame(
        {
            "wrong": sums["wrong"],
            "%": 100 * sums["wrong"] / sums["n"],
            "same cell %": 100 * (sums["wrong"] - sums["sister_wrong"]) / (sums["n"] - sums["sister_n"]),
            "sibling %": 100 * sums["sister_wrong"] / sums["sister_n"],
            "pieces": sums["pieces"] / sums["true tracks"],
            **{name: sums[name] for name in ("orphans", "deaths", "tracks")},
            "mean length": sums["rows"] / sums["tracks"],
            "seconds": sums["seconds"],
        }
    )
    print(f"\n## {case}: {sums['n'].iloc[0]:,} parents\n\n{table.round(2).to_string(na_rep='')}")
    if case in REAL:
        recorded = cases.recorded_peers().query("movie == @case and step == 1").nsmallest(1, "wrong")
        for peer in recorded.itertuples():
            print(f"The best recorded peer, {peer.peer}, has {peer.wrong} wrong.")

    wrong = wrong[wrong.index > wrong.index.min()]
    by_part = wrong.groupby(pd.cut(wrong.index, 5, precision=0), observed=True).mean()
    print(f"\nWrong parents by frame, %\n{(100 * by_part.T).round(2).to_string()}")
    mistakes = wrong[[*METHODS, "Eq. 1-2", "Eq. 3"]].astype(np.int64)
    print(f"\nWrong parents that two have in common\n{(mistakes.T @ mistakes).to_string()}", flush=True)
    cases.OUTPUT.mkdir(exist_ok=True)
    wrong.groupby(level=0).mean().to_csv(cases.OUTPUT / f"methods_{case}_by_frame.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*SIMULATED, *REAL], help=", ".join([*SIMULATED, *REAL]))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="skip laptrack, whose tuning is slow")
    arguments = parser.parse_args()
    for case in arguments.cases:
        if case in SIMULATED:
            truths = [
                jt.simulate.mistakes(SIMULATED[case](seed=seed), missed=0.05, false=0.02, seed=seed)
                for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds)
            ]
        else:
            truths = [cases.load(case)]
        sums, wrong = zip(
            *(
                compare(each.reset_index(drop=True), case in SIMULATED and not arguments.no_peer)
                for each in truths
            ),
            strict=True,
        )
        report(case, sum(sums[1:], sums[0]), pd.concat(wrong))


if __name__ == "__main__":
    main()
