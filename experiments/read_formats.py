"""Time the readers of track formats beside each format's own library: python experiments/read_formats.py

It needs btrack, lxml and pycellin.
"""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pycellin
from btrack.btypes import PyTrackObject, Tracklet
from btrack.constants import Fates
from btrack.io import HDF5FileHandler
from read_tables import best, tables

import jaxtrack as jt

OUTPUT = Path(__file__).parent / "output" / "read_formats"


def generate_text_cases():
    """Yield a name, the library's call and ours, for tables of 500,000 detections."""
    table = next(tables(500_000))[1]
    for ending in ("gz", "bz2", "zip"):
        table.to_csv(path := OUTPUT / f"cells.csv.{ending}", index=False)
        yield f"CSV, {ending}", partial(pd.read_csv, path), partial(jt.read, path)
    table.to_csv(path := OUTPUT / "headerless.txt", sep=" ", index=False, header=False)
    ours = partial(jt.read, path, columns={"frame": 1, "x": 2, "y": 3})
    yield "no header", partial(pd.read_csv, path, sep=r"\s+", header=None), ours
    table.set_axis(table.index + 1).to_csv(path := OUTPUT / "r.txt", sep=" ", index_label=False)
    yield "R's write.table", partial(pd.read_csv, path, sep=r"\s+"), partial(jt.read, path)


def read_btrack(path):
    with HDF5FileHandler(path, "r") as handler:
        return handler.tracks


def generate_track_cases():
    """The same for 500 tracks of 100 points, and for 5,000 outlines."""
    points = np.random.default_rng(0).uniform(0, 1000, (500, 100, 2)).tolist()
    tracks = "".join(
        f'<track id="{index}">'
        + "".join(f'<detection t="{t}" type="1" x="{x}" y="{y}" z="0"/>' for t, (x, y) in enumerate(track))
        + "</track>"
        for index, track in enumerate(points)
    )
    (path := OUTPUT / "icy.xml").write_text(f"<root><trackgroup>{tracks}</trackgroup></root>")
    yield "Icy XML", partial(pd.read_xml, path, xpath="//detection"), partial(jt.read, path)

    tracklets = []
    for index, track in enumerate(points, start=1):
        objects = [PyTrackObject.from_dict({"t": t, "x": x, "y": y}) for t, (x, y) in enumerate(track)]
        tracklets.append(Tracklet(index, objects, parent=index, fate=Fates.UNDEFINED))
        tracklets[-1].root = index
    with HDF5FileHandler(path := OUTPUT / "btrack.h5", "w") as handler:
        handler.write_tracks(tracklets)
    yield "btrack HDF5", partial(read_btrack, path), partial(jt.read, path)

    y, x = np.indices((200, 200))
    discs = np.where(np.hypot(y % 20 - 10, x % 20 - 10) < 7, 1 + y // 20 * 10 + x // 20, 0)
    cells = jt.read(np.stack([np.roll(discs, frame % 2, axis=1) for frame in range(50)]))
    columns = ["id", "frame", "label", "x", "y"]
    jt.write(cells[columns].assign(parent=cells["overlap_id_1"]), path := OUTPUT / "outlines.xml")
    yield "TrackMate XML with outlines", partial(pycellin.load_TrackMate_XML, path), partial(jt.read, path)


def main():
    logging.disable(logging.WARNING)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    print("| Format | Library, s | jaxtrack, s | Ratio |\n|---|---|---|---|")
    for generate in (generate_text_cases, generate_track_cases):
        for name, library_call, our_call in generate():
            theirs, ours = best(library_call, our_call)
            print(f"| {name} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
