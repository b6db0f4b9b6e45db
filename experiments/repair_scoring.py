"""Scores of a tracked segmentation against a reference, by py-ctcmetrics."""

import contextlib
import io

import numpy as np
import pandas as pd
from ctc_metrics.scripts.evaluate import calculate_metrics

from jaxtrack.lineage.numbering import child_counts, parent_rows, roots


def match_rows(markers, reference, masks, table):
    """For each row of `reference`, the row of `table` whose mask covers over half of its marker, or -1."""
    pairs = []
    for frame, (marker, mask) in enumerate(zip(markers, masks, strict=True)):
        is_marked = marker > 0
        codes, counts = np.unique(
            marker[is_marked].astype(np.int64) << 32 | mask[is_marked], return_counts=True
        )
        codes = codes[2 * counts > np.bincount(marker[is_marked])[codes >> 32]]
        pairs.append(np.stack([np.full(len(codes), frame), codes >> 32, codes & 0xFFFFFFFF]))
    frame, marker, label = np.concatenate(pairs, axis=1)

    def find_rows(rows, labels):
        return pd.MultiIndex.from_frame(rows[["frame", "label"]]).get_indexer(
            pd.MultiIndex.from_arrays([frame, labels])
        )

    matches, found = np.full(len(reference), -1), find_rows(reference, marker)
    matches[found[found >= 0]] = find_rows(table, label)[found >= 0]
    return matches


def _convert_tracks(table):
    """The challenge's label for each row, and its track list."""
    parent, frame = parent_rows(table), table["frame"].to_numpy()
    continues = (parent >= 0) & (child_counts(parent)[parent] == 1) & (frame - frame[parent] == 1)
    first = roots(np.where(continues, parent, -1))
    label = pd.factorize(first, sort=True)[0] + 1
    rows = pd.DataFrame(
        {"label": label, "frame": frame, "parent": np.where(parent < 0, 0, label[parent])[first]}
    )
    tracks = rows.groupby("label").agg(a=("frame", "min"), b=("frame", "max"), c=("parent", "first"))
    return label, tracks.reset_index().to_numpy()


def get_median_cycle(table):
    """The median number of frames from a division to the next."""
    parent, frame = parent_rows(table), table["frame"].to_numpy()
    divides = child_counts(parent) == 2
    first = roots(np.where((parent >= 0) & ~divides[parent], parent, -1))
    is_complete = divides & (parent[first] >= 0)
    return np.median((frame - frame[parent[first]])[is_complete]) if is_complete.any() else np.nan


def score_tracks(table, reference, matches):
    """AOGM, BIO, division precision and median cycle. `matches` is the result of `match_rows`."""
    (label, tracks), (reference_label, reference_tracks) = _convert_tracks(table), _convert_tracks(reference)
    frames = range(reference["frame"].max() + 1)
    rows, reference_rows = (
        [np.flatnonzero(each["frame"] == f) for f in frames] for each in (table, reference)
    )
    matched = [each[matches[each] >= 0] for each in reference_rows]
    trajectories = {
        "labels_ref": [sorted(reference_label[each].tolist()) for each in reference_rows],
        "labels_comp": [sorted(label[each].tolist()) for each in rows],
        "mapped_ref": [reference_label[each].tolist() for each in matched],
        "mapped_comp": [label[matches[each]].tolist() for each in matched],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        metrics = ["TRA", "CT", "TF", "BC", "CCA"]
        found = calculate_metrics(tracks, reference_tracks, trajectories, {}, metrics, is_valid=True)
    return {
        "aogm": float(found["AOGM"]),
        "bio": np.mean([found[name] for name in ("CT", "TF", "BC(1)", "CCA") if found[name] is not None]),
        "precision": found["tp_div(1)"] / max(found["tp_div(1)"] + found["fp_div(1)"], 1),
        "cycle": get_median_cycle(table),
        **{name: found[name] for name in ("CT", "TF", "BC(1)", "CCA", "tp_div(1)", "fp_div(1)", "fn_div(1)")},
        **{name: int(found[f"AOGM_{name}"]) for name in ("NS", "FN", "FP", "ED", "EA")},
    }


def score_perfect_repair(reference, matches):
    """The scores of every reference cell that has a mask, with the right links, and of nothing else."""
    from jaxtrack.lineage import keep_rows

    has_mask = matches >= 0
    return score_tracks(
        keep_rows(reference, has_mask), reference, np.where(has_mask, np.cumsum(has_mask) - 1, -1)
    )
