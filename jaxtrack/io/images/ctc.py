"""Cell Tracking Challenge directories: a mask for each frame, and a line for each label."""

from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from jaxtrack.errors import InputError
from jaxtrack.io.images.relabelling import RelabelledMovie, open_table_movie
from jaxtrack.io.images.tiff_writer import COMPRESSION
from jaxtrack.io.safety import note
from jaxtrack.io.tables.delimited import open_text
from jaxtrack.io.tables.links import graph_of, integer_names
from jaxtrack.lineage.numbering import roots
from jaxtrack.lineage.status import is_real_cell

MAX_LABEL = 2**16 - 1


def add_tracks(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return the measured masks with each label as a `track`, and its `parent_track` from the list at `path`."""
    with open_text(path) as file:
        text = file.readlines()
    lines = []
    for number, line in enumerate(text, start=1):
        fields = line.replace(",", " ").split()
        if fields and not (
            len(fields) == 4 and all(field.isdecimal() and len(field) < 19 for field in fields)
        ):
            raise InputError(f"line {number} of {path.name} is not label, first frame, last frame, parent")
        lines += [list(map(int, fields))] if fields else []
    listed = pd.DataFrame(lines, columns=["label", "first", "last", "parent"]).set_index("label")
    if not listed.index.is_unique:
        raise InputError(f"{path.name} lists label {listed.index[listed.index.duplicated()][0]} twice")
    own = listed.reindex(table["label"]).set_axis(table.index)
    outside = ~table["frame"].between(own["first"], own["last"])
    if outside.any():
        row = table[outside].iloc[0]
        raise InputError(
            f"label {row['label']:.0f} is in the mask of frame {row['frame']:.0f}, where {path.name} "
            "does not list it; --ignore-tracks (tracks=False) reads the masks alone"
        )
    return table.assign(track=table["label"], parent_track=own["parent"].astype(np.int64))


def write(table: pd.DataFrame, path: Path) -> None:
    """Write `res_track.txt` and `mask000.tif` onwards.

    A label must be in every mask of its range, so a track takes a new label after each gap,
    with the piece before the gap as its parent.
    """
    table, parent = graph_of(table)
    with open_table_movie(table) as movie:
        frames = RelabelledMovie(table, movie)
        frame_index = frames.row_indices
        track = integer_names(table, "track", 1, MAX_LABEL)
        within = (parent >= 0) & (track[parent] == track)
        resumes = within & (frame_index - frame_index[parent] > 1)
        first = roots(np.where(within & ~resumes, parent, -1))
        label = np.where(resumes, track.max() + np.cumsum(resumes), track)[first]
        if label.max() > MAX_LABEL:
            label = pd.factorize(label, sort=True)[0] + 1
        if label.max() > MAX_LABEL:
            note(f"{label.max():,} labels do not fit the challenge's 16 bits, so the masks have 32.")
        path.mkdir()
        digit_count = max(3, len(str(frames.shape[0])))
        for index, frame in enumerate(frames.paint_frames(label)):
            tifffile.imwrite(path / f"mask{index:0{digit_count}d}.tif", frame, **COMPRESSION)
    mother = np.where(parent < 0, 0, label[parent])[first]
    pieces = pd.DataFrame({"index": frame_index, "mother": mother, "label": label})
    pieces = pieces[is_real_cell(table)].groupby("label")
    lines = pieces.agg(first=("index", "min"), last=("index", "max"), parent=("mother", "first"))
    lines.to_csv(path / "res_track.txt", sep=" ", header=False, lineterminator="\n")
