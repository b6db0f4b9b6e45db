"""Divisions found with and without intensity images, on hacat and on rendered nuclei. It needs JAXTRACK_DATA."""

import numpy as np
import pandas as pd
from repair_cultures import Culture, simulate_culture
from repair_imaging import Microscope, render_images
from repair_movies import DATA, read_stack

import jaxtrack as jt
from jaxtrack.lineage.numbering import child_counts, parent_rows

MAX_DISTANCE, MAX_DELAY = 20, 2  # Between a found and a true mother: in pixels, and in kept frames.


def get_mothers(table):
    return table[child_counts(parent_rows(table)) == 2]


def count_matched_divisions(found, truth):
    found, truth = get_mothers(found), get_mothers(truth)
    offset = truth[["frame", "x", "y"]].to_numpy()[:, None] - found[["frame", "x", "y"]].to_numpy()
    is_near = (np.abs(offset[..., 0]) <= MAX_DELAY) & (np.linalg.norm(offset[..., 1:], axis=2) < MAX_DISTANCE)
    return f"{is_near.any(axis=1).sum()} of {len(truth)} true divisions among {len(found)}"


def print_hacat():
    masks, images = (read_stack(DATA / "masks/hacat" / name) for name in ("masks", "images"))
    for step in (1, 2, 4):
        truth = jt.lineage.subsample(pd.read_csv(DATA / "masks/hacat/truth.csv"), step)
        for shown in (None, images[::step]):
            found = jt.track(jt.read(masks[::step], images=shown)).repaired
            print(f"hacat, step {step}, images={shown is not None}: {count_matched_divisions(found, truth)}")


def print_rendered_nuclei():
    for seed, step in enumerate((1, 2, 3)):
        rng = np.random.default_rng(seed)
        labels, truth = simulate_culture(Culture(frames=72, cells=150, speed=0.4), rng)
        images = render_images(labels, truth, Microscope(), rng)
        reference = jt.lineage.subsample(truth, step)[["id", "frame", "label", "parent"]]
        for shown in (None, images[::step]):
            cells = jt.read(labels[::step], images=shown)
            expected = cells.merge(reference, on=["frame", "label"], suffixes=("", "_true"))
            ids = expected.set_index("id_true")["id"]
            expected["parent"] = expected["parent"].map(ids).fillna(-1).astype(int)
            score = jt.score(jt.track(cells), expected)
            print(
                f"nuclei, step {step}, images={shown is not None}: "
                f"division F1 {score.division_f1:.3f}, {score.wrong} wrong parents"
            )


if __name__ == "__main__":
    print_hacat()
    print_rendered_nuclei()
