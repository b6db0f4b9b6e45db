"""How many errors does a simulated reviewer remove, who checks twice as many decisions as there are errors?

In each of four rounds the reviewer looks up the reference parent of the cells at the top of the queue, and pins it.
Also: how long does `apply_pins` take, and how well does it agree with tracking again?

python experiments/simulated_review.py
"""

import time

import cases
import numpy as np
import pandas as pd

import jaxtrack as jt

ROUND_COUNT = 4
HARD_CASES = [
    ("migration", 4),
    ("myoblasts", 20),
    ("epidermis_1", 1),
    ("yeast_04", 1),
    ("worm_a", 3),
    ("worm_a_noisy", 1),
    ("meristem_04", 1),
]


def rank_by_probability(result):
    return result.table[~result.table["id"].isin(result.pins["id"])].sort_values("probability")


def count_errors(result, truth):
    return int((result.table["parent"] != truth["parent"]).sum())


def look_up_parents(truth, queue):
    """Pins from the reference. At a larger frame step a cell can have three descendants, which no pins can express."""
    is_expressible = (truth["parent"] < 0) | (truth.groupby("parent").cumcount() < 2)
    return truth.loc[truth["id"].isin(queue["id"]) & is_expressible, ["id", "parent"]]


def simulate_review(result, truth, rank):
    """The fraction of the errors that is removed."""
    error_count = count_errors(result, truth)
    for count in np.diff(np.linspace(0, 2 * error_count, ROUND_COUNT + 1).astype(int)):
        result = result.apply_pins(look_up_parents(truth, rank(result).head(count)))
    return 1 - count_errors(result, truth) / error_count


def measure_cpu_time(function):
    """The result, and the least CPU time of three calls, so that compilation is left out."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def measure_apply_pins():
    truth = cases.load("migration")
    cells = cases.detections(truth)
    result, track_seconds = measure_cpu_time(lambda: jt.track(cells))
    pins = look_up_parents(truth, result.rank_decisions().head(20))
    corrected, apply_seconds = measure_cpu_time(lambda: result.apply_pins(pins))
    agreement = (corrected.table["parent"] == jt.track(cells, pins=pins).table["parent"]).mean()
    print(
        f"{len(cells):,} rows: track {track_seconds:.2f} s, apply_pins {apply_seconds:.3f} s, agreement {agreement:.3%}"
    )


def main():
    measure_apply_pins()
    rows = []
    for movie, step in HARD_CASES:
        truth = cases.load(movie, step)
        result = jt.track(cases.detections(truth), divisions=cases.divides(movie))
        row = {"movie": movie, "step": step, "errors": count_errors(result, truth)}
        for name, rank in {"queue": jt.Result.rank_decisions, "probability": rank_by_probability}.items():
            row[f"removed, by {name}"] = simulate_review(result, truth, rank)
        rows.append(row)
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
