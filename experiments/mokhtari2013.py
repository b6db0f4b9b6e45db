"""Reproduce Mokhtari et al. 2013, PLoS ONE 8(12): e80808.

    python experiments/mokhtari2013.py

Tables 1 and S1 and Figures 2 to 7 come from the paper's simulated population, over 20 seeds. Its
neutrophils are not public, so Tables 2 to 4 and Figures 8 to 12 are made for the T cells, B cells and
neutrophils of celltrackR, if JAXTRACK_DATA names a folder with tracks/TCells.csv and so on.
Figures and tables go to experiments/output/mokhtari2013.
"""

import argparse
import os
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxtrack as jt
from jaxtrack import motility, plot

OUTPUT = Path(__file__).parent / "output" / "mokhtari2013"
KINDS = ["straight", "random", "confined"]  # the paper's types 1, 3 and 2, and our clusters 1, 2 and 3
RATIOS = ["confinement", "asphericity", "outreach", "displacement"]
TABLE_1 = pd.DataFrame(
    [[0.86, 0.86, 0.86, 0.99, 0.81], [0.39, 0.50, 0.44, 0.83, 0.41], [0.13, 0.34, 0.18, 0.71, 0.28]],
    KINDS,
    [*RATIOS, "prolateness"],
)


def show(title, table, name):
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}")
    table.to_csv(OUTPUT / f"{name}.csv")


def panels(rows, columns, width=5.2):
    figure = Figure((width * columns, 3.4 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def save(figure, name):
    figure.savefig(OUTPUT / f"{name}.png", dpi=90)


def accuracies(labels, truth):
    """Overall, and by class as in Table S1: (TP + TN) / all."""
    by_class = {kind: ((labels == k) == (truth == k)).mean() for k, kind in enumerate(KINDS, 1)}
    return {"overall": (labels == truth).mean(), **by_class}


def simulated(seeds):
    means, scores, found = [], [], []
    for seed in range(seeds):
        table = jt.simulate.walks(seed=seed)
        measures = jt.measure(table)
        kind = table.groupby("track")["behaviour"].first().to_numpy()
        truth = pd.Index(KINDS).get_indexer(kind) + 1
        means.append(measures[TABLE_1.columns].groupby(kind).mean())
        linear = motility.linear_measures(table).groupby("track")[RATIOS].mean()  # Eq. 23
        for form, values in {"staggered": measures, "linear": linear}.items():
            for using in ("CA", "CAOD"):
                labels = jt.classify(values, 3, using=using).labels
                scores.append({"measures": f"{form} {using}", **accuracies(labels, truth)})
        for kinds in (kinds for size in (1, 2, 3) for kinds in combinations(KINDS, size)):
            right = jt.classify(measures[np.isin(kind, kinds)]).clusters == len(kinds)
            found.append({"population": " + ".join(kinds), "right": right})

    mean = pd.concat(means).groupby(level=0).mean().loc[KINDS]
    show(f"Table 1: population means over {seeds} seeds", mean, "table1")
    worst = max((each - TABLE_1).abs().max(axis=None) for each in means)
    difference = (mean - TABLE_1).abs().max(axis=None)
    print(f"Largest difference from the paper: {difference:.3f}; on any single seed, {worst:.3f}")
    spread = pd.DataFrame(scores).groupby("measures", sort=False).agg(["min", "median"])
    show("Table S1: accuracy when cut at three", spread, "tableS1")
    unaided = pd.DataFrame(found).groupby("population", sort=False)["right"].agg(right="sum", seeds="size")
    show("The number of classes, found unaided", unaided, "number_of_classes")


def simulated_figures():
    table = jt.simulate.walks()
    by_kind = motility.summary(table, "behaviour").set_index("behaviour")
    overall = motility.summary(table).set_axis(["all"])
    show(
        "Figure 2, in numbers (the paper's M: random 13.5, confined 0.9, all 32.7)",
        pd.concat([by_kind, overall]),
        "figure2",
    )
    figure, (a, b, c, d) = panels(2, 2)
    plot.speeds(table, ax=a)
    plot.turning_angles(table, ax=b)
    plot.displacement_curve(table, ax=c)
    plot.displacement_curve(table, "behaviour", ax=d)
    save(figure, "figure2")

    classes = jt.classify(jt.measure(table), 3, using="CA", whole_tracks=True)
    examples = table[table["track"].isin(typical(classes, 1))]
    for name, rows in {"figure3": table, "figure5": examples}.items():
        figure, axes = panels(2, 2)
        for measure, ax in zip(RATIOS, axes, strict=True):
            plot.linear_curve(rows, "behaviour", measure=measure, ax=ax)
        save(figure, name)
    figure, (ax,) = panels(1, 1)
    plot.class_map(examples, classes, centred=True, ax=ax)
    save(figure, "figure4")
    figure, axes = panels(3, 4, width=4)
    for row, (kind, track) in enumerate(examples.groupby("behaviour", observed=True)):
        for measure, ax in zip(RATIOS, axes[4 * row :], strict=False):
            plot.staggered_map(track, measure, ax=ax).set_title(kind)
    save(figure, "figure6")
    figure, (a, b) = panels(1, 2)
    plot.measure_space(classes, ax=a)
    plot.dendrogram(classes, ax=b)
    save(figure, "figure7")


def typical(classes, count):
    """The tracks nearest to each cluster's mean."""
    table = classes.table[classes.labels > 0]
    values = table[list(classes.using)]
    distance = ((values - values.groupby(table["cluster"]).transform("mean")) ** 2).sum(axis=1)
    return table.loc[distance.sort_values().index].groupby("cluster").head(count)["track"]


def real(path):
    name, table = path.stem, jt.read(path)
    table.attrs["units"] = {"x": "µm", "y": "µm", "t": "s"}
    subsets = motility.compare_subsets(jt.measure(table), 3, whole_tracks=True)
    for size in (2, 3, 4):
        parts = {}
        for initials, classes in subsets.classes.items():
            if len(initials) == size:
                summary, part = classes.summary, classes.summary[["tracks"]].copy()
                for column in [*classes.using, "path_length", "points"]:
                    digits = 2 if column in RATIOS else 0
                    pairs = zip(summary[column], summary[f"{column}_sd"], strict=True)
                    part[column] = [f"{mean:.{digits}f} ± {sd:.{digits}f}" for mean, sd in pairs]
                parts[initials] = part.assign(largest_p=f"{classes.tests['p'].max():.1g}")
        joined = pd.concat(parts, names=["subset"])[["tracks", *RATIOS, "path_length", "points", "largest_p"]]
        show(f"Table {size}: {name}, clustered by {size} measures", joined.fillna(""), f"{name}_table{size}")
    show(f"{name}: tracks that switch class against CAOD", subsets.summary, f"{name}_switched")

    figure, (a, b, c, d) = panels(2, 2)
    plot.speeds(table, ax=a)
    plot.turning_angles(table, ax=b)
    plot.displacement_curve(table, ax=c)
    plot.tracks_alive(table, aligned=True, ax=d)
    save(figure, f"{name}_figure8")
    switched = subsets.switched("CA", "CAOD")
    figure, (a, b) = panels(1, 2)
    plot.measure_space(subsets["CA"], ax=a).set_title("ringed: in another class by CAOD")
    a.scatter(switched["confinement"], switched["asphericity"], 40, "none", edgecolors="black", lw=0.5)
    plot.dendrogram(subsets["CA"], ax=b)
    save(figure, f"{name}_figure9")
    figure, (first, *others) = panels(2, 2)
    plot.dendrogram(subsets["CAOD"], ax=first)
    examples = subsets["CAOD"].label(table[table["track"].isin(typical(subsets["CAOD"], 8))])
    for ax, (cluster, rows) in zip(others, examples.groupby("cluster"), strict=True):
        plot.class_map(rows, subsets["CAOD"], centred=True, ax=ax).set_title(f"cluster {cluster}")
    save(figure, f"{name}_figure10")
    longest = switched.nlargest(2, "points")
    if len(longest) < 2:
        print(f"Figures 11 and 12 each show a track that switches between CA and CAOD; {len(longest)} do.")
    for number, (_, row) in enumerate(longest.iterrows(), 11):
        track = table[table["track"] == row["track"]]
        figure, (first, *others) = panels(1, 5, width=4.2)
        plot.local_map(track, ax=first)
        figure.suptitle(f"track {row['track']}: cluster {row['CA']} by CA, {row['CAOD']} by CAOD")
        for measure, ax in zip(RATIOS, others, strict=True):
            plot.staggered_map(track, measure, ax=ax)
        save(figure, f"{name}_figure{number}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    simulated(parser.parse_args().seeds)
    simulated_figures()
    if folder := os.environ.get("JAXTRACK_DATA"):
        for cells in ("TCells", "BCells", "Neutrophils"):
            real(Path(folder, "tracks", f"{cells}.csv"))
    else:
        print("\nSkipped the real tracks: JAXTRACK_DATA names no folder of data (see docs/motility.md).")
    print(f"\nFigures and tables are in {OUTPUT}")
