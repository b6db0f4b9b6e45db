"""What the learned term buys, and whether `probability` can be trusted, on kinds of movie it never saw.

    python experiments/reliability.py

Needs `python experiments/train.py --left-out`. Draws experiments/output/reliability.png.
"""

import cases
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from train import left_out

import jaxtrack as jt

MOVIES = [
    *(
        ("bacteria", 3),
        ("bacteria", 4),
        ("worm_a", 3),
        ("worm_d", 4),
        ("worm_a_noisy", 1),
        ("ascidian_02", 8),
    ),
    *(("ascidian_07", 12), ("myoblasts", 15), ("myoblasts", 20), ("yeast_04", 1), ("yeast_05", 2)),
    *(("epidermis_1", 1), ("meristem_01", 1), ("meristem_04", 1)),
]
EDGES = [0, 0.5, 0.7, 0.9, 0.97, 0.99, 0.999, 1.001]


def measured(movie, step):
    truth, energy = cases.load(movie, step), left_out(cases.kind(movie))
    found, plain = (
        jt.track(cases.detections(truth), energy=each, divisions=cases.divides(movie)).table
        for each in (energy, energy.weighted(Learned=0.0))
    )
    later = truth.frame > 0
    right, chance = (found.parent == truth.parent)[later], found.probability[later]
    least_sure = chance.rank(method="first") <= len(chance) / 10
    row = {
        "movie": f"{movie}/{step}",
        "kind": cases.kind(movie),
        "without": jt.score(plain, truth).wrong,
        "wrong": (~right).sum(),
        "% wrong": 100 * (~right).mean(),
        "above 0.99": (chance > 0.99).mean(),
        "of them right": right[chance > 0.99].mean(),
        "mean - accuracy": chance.mean() - right.mean(),
        "errors in least sure tenth": (~right & least_sure).sum() / max((~right).sum(), 1),
    }
    bins = pd.DataFrame({"chance": chance, "right": right}).groupby(pd.cut(chance, EDGES), observed=True)
    return row, bins.mean()[bins.size() >= 10]


if __name__ == "__main__":
    rows, curves = zip(*(measured(*each) for each in MOVIES), strict=True)
    rows = pd.DataFrame(rows)
    print(rows.drop(columns="kind").round(4).to_string(index=False))
    kinds = rows.groupby("kind")[["without", "wrong"]].sum()
    kinds["fewer"] = 1 - kinds.wrong / kinds.without
    print(f"\n{kinds.round(3)}\nmean reduction by the learned term: {kinds.fewer.mean():.1%}")
    middling = rows[rows["% wrong"].between(1, 5)]
    print(f"\nwhere 1 to 5% are wrong:\n{middling.iloc[:, 5:].agg(['min', 'median', 'max']).round(4)}")

    figure, axes = plt.subplots(2, 7, figsize=(17, 5.5), sharex=True, sharey=True, layout="constrained")
    for ax, name, curve in zip(axes.ravel(), rows.movie, curves, strict=True):
        ax.plot([1e-4, 1], [1e-4, 1], color="grey", linewidth=1)
        ax.loglog(*np.maximum(1 - curve.to_numpy().T, 1e-4), "o-")
        ax.set_title(name)
    figure.supxlabel("stated chance of being wrong")
    figure.supylabel("share that is wrong")
    cases.OUTPUT.mkdir(exist_ok=True)
    figure.savefig(cases.OUTPUT / "reliability.png", dpi=100)
