"""Every way of saying who follows whom gives the same lineage."""

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage.numbering import parent_rows

PLACE = ["frame", "x", "y"]


def mother_tracks(lineage):
    track = lineage["track"].to_numpy()
    parent = parent_rows(lineage)
    born = (parent >= 0) & (track[parent] != track)
    return pd.Series(track[parent[born]], track[born])


def test_ids_and_parents_of_any_kind(lineage):
    named = lineage[PLACE].assign(
        id="c" + lineage["id"].astype(str), parent=("c" + lineage["parent"].astype(str)).replace("c-1", None)
    )
    floats = lineage[[*PLACE, "id", "parent"]].astype(float).replace({"parent": {-1: np.nan}})
    zero = lineage.replace({"parent": {-1: 0}})
    for given in (named, floats, zero):
        table = jt.read(given)
        np.testing.assert_array_equal(parent_rows(table), parent_rows(lineage))
        assert table["track"].equals(lineage["track"])
        assert table["parent"].min() == -1
    assert jt.read(named)["input_id"].equals(named["id"])


def test_ids_that_start_anew_in_each_movie(lineage):
    table = jt.read(pd.concat([lineage.assign(movie="a"), lineage.assign(movie="b")]))
    parent = parent_rows(lineage)
    np.testing.assert_array_equal(
        parent_rows(table), [*parent, *np.where(parent < 0, -1, parent + len(parent))]
    )
    assert table["track"].tolist() == 2 * lineage["track"].tolist()


@pytest.mark.parametrize("names", [("track_id", "parent_track_id"), ("ID", "parent"), ("track", "parent")])
def test_tracks_with_their_mothers(lineage, names):
    mother = lineage["track"].map(mother_tracks(lineage)).fillna(lineage["track"] if "ID" in names else 0)
    table = jt.read(lineage[PLACE].assign(**dict(zip(names, (lineage["track"], mother), strict=True))))
    np.testing.assert_array_equal(parent_rows(table), parent_rows(lineage))
    assert table["track"].equals(lineage["track"])


def test_cellprofilers_numbers_in_earlier_images(lineage):
    number = lineage.groupby("frame").cumcount().to_numpy() + 1
    parent = parent_rows(lineage)
    given = {
        "ImageNumber": lineage["frame"] + 1,
        "ObjectNumber": number,
        "Location_Center_X": lineage["x"],
        "Location_Center_Y": lineage["y"],
        "TrackObjects_ParentImageNumber_50": np.where(
            parent < 0, 0.0, lineage["frame"].to_numpy()[parent] + 1
        ),
        "TrackObjects_ParentObjectNumber_50": np.where(parent < 0, 0, number[parent]),
    }
    np.testing.assert_array_equal(parent_rows(jt.read(given)), parent)


def test_a_table_of_edges_is_found_from_either_side(lineage, tmp_path):
    lineage[["id", *PLACE]].assign(TRACK_ID=lineage["lineage"]).to_csv(tmp_path / "a_spots.csv", index=False)
    with pytest.raises(jt.InputError, match="table of edges"):
        jt.read(tmp_path / "a_spots.csv")
    edges = lineage.query("parent >= 0")[["id", "parent"]].set_axis(
        ["SPOT_SOURCE_ID", "SPOT_TARGET_ID"], axis=1
    )
    assert jt.read(tmp_path / "a_spots.csv", links=edges)["parent"].equals(lineage["parent"])
    edges.to_csv(tmp_path / "a_edges.csv", index=False)
    for name in ("a_spots.csv", "a_edges.csv"):
        assert jt.read(tmp_path / name)["parent"].equals(lineage["parent"])
    with pytest.raises(jt.InputError, match="not among the spots"):
        jt.read(tmp_path / "a_spots.csv", links=edges + 10**6)


def test_laptracks_tables(lineage):
    splits = mother_tracks(lineage).rename_axis("child_track_id").reset_index(name="parent_track_id")
    table = jt.read(lineage[PLACE].assign(track_id=lineage["track"]).set_index("frame"), links=splits)
    np.testing.assert_array_equal(parent_rows(table), parent_rows(lineage))


def test_labels_reused_in_each_frame_are_no_tracks(read):
    assert "track" not in read("frame,id,x,y\n0,1,0,0\n0,2,5,5\n1,1,5,5\n1,2,0,0\n")
    assert read("ID,t,y,x\n1,0,0,0\n2,0,5,5\n1,1,0,0\n2,1,5,5\n")["track"].tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("mark", ["-1", ""])
def test_untracked_rows_stand_alone(read, mark):
    table = read(f"frame,x,y,track\n0,0,0,4\n0,1,1,{mark}\n1,0,0,4\n1,1,1,{mark}\n")
    assert table["track"].tolist() == [4, 5, 4, 6]
    assert table["parent"].tolist() == [-1, -1, 0, -1]


def test_a_merge_keeps_the_other_predecessor(tmp_path, caplog):
    spots = {"id": [1, 2, 3], "frame": [0, 0, 1], "x": [0, 9, 8], "y": [0, 0, 0]}
    table = jt.read(spots, links={"source": [1, 2], "target": [3, 3]})
    assert "merge" in caplog.text
    for ending in ("csv", "xml"):
        jt.write(table, tmp_path / f"merge.{ending}")
        again = jt.read(tmp_path / f"merge.{ending}")
        assert again["parent"].tolist() == [-1, -1, 2]
        assert set(jt.io.to_networkx(again).edges) == {(1, 3), (2, 3)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("frame,x,y,track\n0,0,0,a\n0,1,1,a\n", "track a stands twice at frame 0, in rows 1 and 2"),
        ("frame,x,y,id,parent\n0,0,0,1,2\n1,1,1,2,1\n", "the parent of row 1 is row 2, which is not earlier"),
        ("frame,x,y,parent\n0,0,0,7\n", "no 'id' or 'track'"),
    ],
)
def test_contradictions_are_named_and_can_be_ignored(read, content, message):
    with pytest.raises(jt.InputError, match=message):
        read(content)
    assert list(read(content, tracks=False)) == content.split()[0].split(",")


def test_a_parent_that_the_file_lacks_is_reported_and_kept(read, caplog):
    table = read("id,frame,x,y,parent\n1,3,0,0,77\n")
    assert (table["parent"][0], table["input_parent"][0]) == (-1, 77)
    assert "77" in caplog.text


@pytest.mark.parametrize(
    ("content", "parents"),
    [
        ("id,parent,frame,x,y\n9007199254740993,,0,0,0\n9007199254740995,9007199254740993,1,0,0", [-1, 0]),
        ("track,frame,x,y\n1.1,0,0,0\n1.10,0,0,0\n1.10,1,0,0", [-1, -1, 1]),
        ("track,frame,x,y\nMoritz,0,0,0\nMax,0,0,0", [-1, -1]),
        ("cell_id,frame,x,y\n1,0,0,0\n1,1,0,0\n2,0,0,0\n2,1,0,0", [-1, 0, -1, 2]),
        ("cell_id,parent_id,frame,x,y\n5,-1,0,0,0\n6,5,1,0,0\n7,6,2,0,0", [-1, 0, 1]),
        ("label,parent,frame,x,y\n1,0,0,0,0\n2,0,0,0,0\n1,2,1,0,0\n2,1,1,0,0", [-1, -1, 1, 0]),
    ],
)
def test_names_that_could_be_mistaken(read, content, parents):
    assert parent_rows(read(content)).tolist() == parents
