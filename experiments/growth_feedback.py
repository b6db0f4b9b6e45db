"""Track, fit a growth model, feed it back, and track again: the loop of Gor et al. 2005, Figure 1.

    python experiments/growth_feedback.py [--seeds N]

The real bacteria need JAXTRACK_DATA.
"""

import argparse
import os
from pathlib import Path

import pandas as pd

import jaxtrack as jt


def loop(truth, step):
    truth = jt.lineage.subsample(truth, step)
    first = jt.track(truth[["id", "frame", "x", "y", "area", "length", "width", "angle"]])
    fit = jt.lineage.fit_growth(first.table)
    second = jt.track(fit.cells, energy=fit.energy())
    before, after = jt.score(first, truth), jt.score(second, truth)
    true_rate = truth[truth.id.isin(truth.parent)].get("true_growth_rate", pd.Series(dtype=float)).mean()
    return {
        "true rate": true_rate,
        "fitted rate": fit.parameters["rate"] / step,
        "parents": before.n,
        "wrong before": before.wrong,
        "wrong after": after.wrong,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    seeds = range(100, 100 + parser.parse_args().seeds)  # None of them was trained or tuned on.
    rows = []
    for name, spread in (("one rate", 0.0), ("inherited rates", 0.3)):
        for seed in seeds:
            truth = jt.simulate.colony(frames=37, cells=350, rate_spread=spread, seed=seed)
            rows += [{"movie": name, "step": step, "seed": seed, **loop(truth, step)} for step in (2, 3)]
    if data := os.environ.get("JAXTRACK_DATA"):
        truth = pd.read_csv(Path(data, "lineages", "bacteria.csv"))
        rows += [{"movie": "real bacteria", "step": step, **loop(truth, step)} for step in (2, 3)]
    table = pd.DataFrame(rows)
    table["rate off (%)"] = 100 * (table["fitted rate"] / table["true rate"] - 1).abs()
    print(table.round(4).to_string(index=False), end="\n\n")
    totals = {"rate off (%)": "max", "parents": "sum", "wrong before": "sum", "wrong after": "sum"}
    print(table.groupby(["movie", "step"], sort=False).agg(totals).round(2).to_string())


if __name__ == "__main__":
    main()
