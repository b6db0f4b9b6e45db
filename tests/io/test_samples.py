"""Other programs' real files, against answers worked out without any reader of tracks."""

import json
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage.table import positions

REFUSED = {
    "airyscan_tracks.csv": "track 25 stands twice at frame 274",
    "embryos_no_location.csv": "no positions",
}


def figures(table, expected):
    graph = jt.io.to_networkx(table)
    children, parents = (
        np.array([degree for _, degree in each]) for each in (graph.out_degree, graph.in_degree)
    )
    time = table["frame" if "frame" in table else "t"]
    found = {
        "rows": len(table),
        "points": len(table),
        "dims": positions(table).shape[1],
        "time_range": [time.min(), time.max()],
        "links": len(graph.edges),
        "divisions": (children > 1).sum(),
        "max_children": children.max(),
        "merges": (parents > 1).sum(),
        "unlinked_points": (children + parents == 0).sum(),
    }
    if "points" in expected:
        found["lineages"] = sum(len(piece) > 1 for piece in nx.weakly_connected_components(graph))
        if not expected["merges"]:
            found["tracklets"] = table["track"].nunique() - found["unlinked_points"]
    else:
        # A TRACK_ID of TrackMate's is a family.
        sizes = table["lineage" if "QUALITY" in table else "track"].value_counts()
        found["tracks"] = len(sizes) - expected["untracked_rows"]
        found["points_per_track"] = [sizes.min(), sizes.max()]
    return found


def test_every_sample_gives_its_answer(data):
    answers = json.loads((data / "formats" / "expected.json").read_text(encoding="utf-8"))
    for name, expected in answers.items():
        path = data / "formats" / name
        if path.name in REFUSED:
            with pytest.raises(jt.InputError, match=REFUSED[path.name]):
                jt.read(path)
            continue
        table = jt.read(path, keep_hidden=True)
        found = {key: value for key, value in figures(table, expected).items() if key in expected}
        assert found == {key: expected[key] for key in found}, name
        first = expected.get("first_row") or expected["first_point"]
        for axis, spelling in (
            ("x", r"(?i)(.*[_ ])?x( .*)?|.*object_0"),
            ("y", r"(?i)(.*[_ ])?y( .*)?|.*object_1"),
        ):
            (value,) = (value for key, value in first.items() if re.fullmatch(spelling, key))
            assert table[axis][0] == pytest.approx(value, rel=1e-14), name


def test_what_trackmate_hides_is_left_out_aloud(data, caplog):
    path = data / "formats" / "trackmate_model_xml" / "faketracks.xml"
    table = jt.read(path)
    assert "23 of 107" in caplog.text
    exported = jt.read(data / "formats" / "geff" / "faketracks.geff")
    columns = ["id", "parent", "frame", "x", "y", "area"]
    pd.testing.assert_frame_equal(
        *(each[columns].sort_values("id", ignore_index=True) for each in (table, exported))
    )
    assert table.attrs["units"]["x"] == exported.attrs["units"]["x"] == "micrometer"
    assert len(jt.read(path, tracks=False)) == 106


def test_the_bacteria_masks_give_the_reference_table(data):
    folder = data / "masks" / "bacteria"
    table = jt.read(folder, images=folder / "images_last3")
    truth = pd.read_csv(data / "lineages" / "bacteria.csv")
    table, truth = (
        each.round({"x": 4}).sort_values(["frame", "area", "x"], ignore_index=True) for each in (table, truth)
    )
    columns = ["frame", "x", "y", "area", "length", "width"]
    np.testing.assert_allclose(table[columns], truth[columns], atol=1e-3)
    np.testing.assert_allclose(np.sin(table["angle"] - truth["angle"]), 0, atol=1e-3)
    np.testing.assert_array_equal(*map(jt.lineage.numbering.parent_rows, (table, truth)))
    assert set(table.dropna()["frame"]) == {50, 51, 52}
