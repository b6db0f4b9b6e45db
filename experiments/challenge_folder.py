"""Track real masks into a Cell Tracking Challenge folder, and let the challenge's tools judge it.

    JAXTRACK_DATA=... python experiments/challenge_folder.py

The labels of the bacteria masks are shuffled in each frame first, as they are the true track numbers.
It fails unless py-ctcmetrics finds the folder valid and traccuracy's counts equal those of `jt.score`.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tifffile
from ctc_metrics.scripts.validate import validate_sequence
from traccuracy import EdgeFlag
from traccuracy.loaders import load_ctc_data
from traccuracy.matchers import CTCMatcher
from traccuracy.metrics import BasicMetrics, CTCMetrics, DivisionMetrics

import jaxtrack as jt

OUTPUT = Path(__file__).parent / "output" / "challenge_folder"


def shuffle_labels(source, target):
    random = np.random.default_rng(0)
    target.mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(sorted(source.glob("*.tif"))):
        labels = tifffile.imread(path)
        shuffled = np.append(0, random.permutation(labels.max()) + 1).astype(np.uint16)[labels]
        tifffile.imwrite(target / f"mask{index:03d}.tif", shuffled, compression="zstd")


def judge(result, truth):
    ours = jt.score(jt.read(result), jt.read(truth))
    valid = validate_sequence(str(result), threads=1)["Valid"]
    matched = CTCMatcher().compute_mapping(load_ctc_data(str(truth)), load_ctc_data(str(result)))
    BasicMetrics().compute(matched)
    divisions = DivisionMetrics().compute(matched).results["Frame Buffer 0"]
    links = CTCMetrics().compute(matched).results
    # A detection has a wrong parent if a false link leads to it, or a true one is missing.
    true_node = {found: true for true, found in matched.mapping}
    wrong = {true_node[end] for _, end in matched.pred_graph.get_edges_with_flag(EdgeFlag.FALSE_POS)}
    wrong |= {end for _, end in matched.gt_graph.get_edges_with_flag(EdgeFlag.FALSE_NEG)}
    rows = {
        "wrong parents": (ours.wrong, len(wrong)),
        "divisions right": (ours.divisions_right, divisions["True Positive Divisions"]),
        "divisions found": (ours.divisions_found, divisions["Total Predicted Divisions"]),
        "division F1": (round(ours.division_f1, 4), round(divisions["Division F1"], 4)),
    }
    print(f"\npy-ctcmetrics: valid = {valid}. traccuracy: LNK {links['LNK']:.4f}, TRA {links['TRA']:.4f}.")
    print(f"| {ours.n:,} detections scored | jt.score | traccuracy |\n|---|---|---|")
    for name, (our, their) in rows.items():
        print(f"| {name} | {our} | {their} |")
    return valid == 1 and all(our == their for our, their in rows.values())


def main():
    if not os.environ.get("JAXTRACK_DATA"):
        print("Skipped: JAXTRACK_DATA does not name a folder of reference data (see docs/benchmarks.md).")
        return
    truth = Path(os.environ["JAXTRACK_DATA"], "masks", "bacteria", "TRA")
    shuffle_labels(truth, OUTPUT / "masks")
    subprocess.run(
        [sys.executable, "-m", "jaxtrack", "track", OUTPUT / "masks", "-o", OUTPUT / "RES"], check=True
    )
    if not judge(OUTPUT / "RES", truth):
        sys.exit("The judges disagree.")


if __name__ == "__main__":
    main()
