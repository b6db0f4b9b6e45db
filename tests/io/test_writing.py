"""Round trips, the real readers of each format, and safe writing."""

import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxtrack as jt

UNITS = {"x": "µm", "y": "µm", "z": "µm", "volume": "µm³", "t": "min"}


def links(table):
    return set(table.query("parent >= 0")[["parent", "id"]].itertuples(index=False, name=None))


@pytest.fixture
def rich(lineage):
    """A 3D lineage with units and awkward columns."""
    rows = np.arange(len(lineage))
    table = lineage.assign(
        z=rows / 7,
        t=lineage["frame"] * 2.5,
        volume=np.where(rows % 3, 1.5 + rows, np.nan),
        name=np.resize(["=cmd()", '<b>"é"&', "'+1", "@x", "{=A1}", "two\nlines"], len(rows)),
        flag=rows % 2 == 0,
        **{"GFP/RFP (a.u.)": rows * 1e-9, "big": rows + 2**40},
    )
    table.attrs["units"] = dict(UNITS)
    return table


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "parquet", "geff", "xml"])
def test_round_trip(rich, tmp_path, ending):
    if ending == "parquet":
        pytest.importorskip("pyarrow")
    jt.write(rich, tmp_path / f"out.{ending}")
    again = jt.read(tmp_path / f"out.{ending}")
    assert again.attrs["units"] == UNITS
    if ending == "xml":  # Spots are listed by frame, and truth values are numbers.
        again = again.set_index("id").loc[rich["id"]].reset_index().astype({"flag": bool})
    assert_frame_equal(again, rich, check_like=True, check_dtype=False, rtol=1e-13, atol=0)


@pytest.mark.parametrize("ending", ["csv", "geff", "xml"])
def test_bare_detections_stay_bare(tmp_path, ending):
    jt.write(pd.DataFrame({"t": [0.5, 1.5], "x": [1.0, 2], "y": [3.0, 4]}), tmp_path / f"out.{ending}")
    assert jt.read(tmp_path / f"out.{ending}").drop(columns="id", errors="ignore").to_numpy().tolist() == [
        [0.5, 1, 3],
        [1.5, 2, 4],
    ]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_codes_stay_text(tmp_path, ending):
    jt.write(pd.DataFrame({"frame": 0, "x": 1, "y": 2, "well": ["007", "7"]}), tmp_path / f"out.{ending}")
    assert jt.read(tmp_path / f"out.{ending}")["well"].tolist() == ["007", "7"]


def test_text_is_no_formula_in_a_spreadsheet(tmp_path):
    table = pd.DataFrame({"frame": [0, 1], "x": -1.5, "y": 0, "track": "=cmd()", "+sum": ["-1", "-2+3"]})
    jt.write(table, tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["frame,x,y,track,'+sum", "0,-1.5,0,'=cmd(),-1", "1,-1.5,0,'=cmd(),'-2+3"]
    assert_frame_equal(jt.read(tmp_path / "out.csv")[table.columns], table)


@pytest.mark.parametrize("names", ["own", "text"])
def test_geff_passes_every_validator(rich, tmp_path, names):
    import geff
    from geff.validate.data import ValidationConfig

    table = rich.assign(embedding=list(np.eye(len(rich), 4)))
    if names == "text":
        table["track"] = "cell " + table["track"].astype(str)
    jt.write(table, tmp_path / "out.geff")
    geff.validate_structure(tmp_path / "out.geff")
    everything = ValidationConfig(**dict.fromkeys(ValidationConfig.model_fields, True))
    graph, metadata = geff.read(tmp_path / "out.geff", data_validation=everything)
    assert set(graph.edges) == links(rich)
    assert set(metadata.track_node_props) == {"tracklet", "lineage"}
    axes = [(axis.name, axis.type, axis.unit) for axis in metadata.axes]
    assert axes == [("frame", "time", "frame"), *((name, "space", "micrometer") for name in "zyx")]
    again = jt.read(tmp_path / "out.geff")
    assert again["track"].tolist() == table["track"].tolist()
    np.testing.assert_array_equal(np.stack(again["embedding"]), np.eye(len(rich), 4))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_foreign_geff_is_read_by_its_axes(tmp_path, zarr_format):
    import geff
    import networkx as nx

    graph = nx.Graph()
    graph.add_nodes_from([(8, {"when": 1, "a": 1.0, "b": 2.0}), (4, {"when": 0, "a": 3.0, "b": 4.0})])
    graph.add_edge(8, 4)
    geff.write(
        graph,
        tmp_path / "store.zarr" / "tracks",
        axis_names=["when", "a", "b"],
        axis_types=["time", "space", "space"],
        axis_units=["frame", "pixel", "pixel"],
        axis_scales=[5, 0.5, 0.5],
        scaled_units=["minute", "micrometer", "micrometer"],
        zarr_format=zarr_format,
    )
    table = jt.read(tmp_path / "store.zarr")
    assert table[["id", "parent", "frame", "t", "y", "x"]].to_numpy().tolist() == [
        [8, 4, 1, 5, 0.5, 1],
        [4, -1, 0, 0, 1.5, 2],
    ]
    assert table.attrs["units"] == {"t": "minute", "x": "micrometer", "y": "micrometer"}


def test_trackmate_xml_opens_in_pycellin_with_its_divisions(rich, tmp_path):
    import pycellin

    jt.write(rich, tmp_path / "out.xml")
    model = pycellin.load_TrackMate_XML(tmp_path / "out.xml")
    families = model.get_cell_lineages()
    assert {edge for family in families for edge in family.edges} == links(rich)
    mothers = rich.query("parent >= 0")["parent"].value_counts().loc[lambda children: children == 2]
    assert {cell for family in families for cell in family.get_divisions()} == set(mothers.index) != set()
    assert (model.get_space_unit(), model.get_time_unit()) == ("µm", "min")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><Tracks>&b;</Tracks>', "DOCTYPE"),
        ("<Tracks>" + "<a>" * 100, "nested deeper"),
        ('<Tracks><particle><detection t="0" x="1" y="2"/>', "cut short"),
        (
            '<Tracks><particle><detection t="0" x="far" y="2"/></particle></Tracks>',
            "'x' holds 'far' in row 1",
        ),
        ('<?xml version="1.0"?><svg/>', "neither TrackMate's"),
        ("MTrackJ 1.5.1 Data File\nTrack 1\nPoint 1 2 3 1 1 1\n", "cut short"),
        ("MTrackJ 1.5.1 Data File\nTrack 1\nPoint 1 2\n", "line 3"),
    ],
)
def test_unsafe_or_damaged_files_are_refused(read, content, message):
    with pytest.raises(jt.InputError, match=message):
        read(content)


def test_napari_and_networkx(rich):
    data, graph, features = jt.io.to_napari(rich)
    ordered = rich.sort_values(["track", "frame"])
    np.testing.assert_array_equal(data, ordered[["track", "frame", "z", "y", "x"]])
    assert features["id"].tolist() == ordered["id"].tolist()
    track = rich.set_index("id")["track"]
    assert graph == {track[b]: [track[a]] for a, b in links(rich) if track[a] != track[b]}
    network = jt.io.to_networkx(rich)
    assert set(network.edges) == links(rich)
    assert [network.nodes[node]["x"] for node in rich["id"]] == rich["x"].tolist()
    with pytest.raises(jt.InputError, match="one movie"):
        jt.io.to_napari(pd.concat([rich.assign(movie=1), rich.assign(movie=2)]))


TINY = pd.DataFrame({"frame": [0], "x": [1], "y": [2]})


@pytest.mark.parametrize("folder", [False, True])
def test_an_interrupted_write_leaves_the_earlier_output(tmp_path, folder):
    def put(path, text):
        if folder:
            path.mkdir()
        (path / "part" if folder else path).write_text(text)

    put(tmp_path / "out", "earlier")
    with pytest.raises(KeyboardInterrupt), jt.io.atomic(tmp_path / "out") as scratch:
        put(scratch, "half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["earlier"]
    with jt.io.atomic(tmp_path / "out") as scratch:
        put(scratch, "later")
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["later"]


def test_an_input_is_never_overwritten(tmp_path, command):
    source = tmp_path / "cells.csv"
    source.write_text("Frame;X;Y\n0;1;2\n")
    (tmp_path / "alias.csv").symlink_to(source)
    for output in (source, tmp_path / "alias.csv", tmp_path / "new" / ".." / "cells.csv"):
        with pytest.raises(jt.InputError, match="overwrite the input"):
            jt.write(jt.read(source), output)
        assert command("convert", source, "-o", output)[0] == 1
    assert source.read_text() == "Frame;X;Y\n0;1;2\n"


def test_only_an_earlier_output_folder_is_replaced(tmp_path):
    for _ in range(2):
        jt.write(TINY, tmp_path / "out.geff")
    (tmp_path / "out.geff" / "thesis.tex").write_text("mine")
    with pytest.raises(jt.InputError, match=r"thesis\.tex"):
        jt.write(TINY, tmp_path / "out.geff")


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.cvs", "unknown ending"), ("out", "label images"), ("out.geff", r"jaxtrack\[geff\]")],
)
def test_outputs_that_cannot_be_written_are_refused_beforehand(tmp_path, monkeypatch, name, message):
    monkeypatch.setitem(sys.modules, "geff", None)
    with pytest.raises(jt.InputError, match=message):
        jt.io.check_output(TINY, tmp_path / name)


def test_the_command_passes_its_options_on(tmp_path, command):
    (tmp_path / "in.csv").write_text("n\ta\ty\n2\t1,500\t4\n")
    options = [
        "--column",
        "frame=n",
        "--column",
        "x=a",
        "--decimal",
        ",",
        "--voxel-size",
        "2um",
        "--interval",
        "5s",
    ]
    assert command("convert", tmp_path / "in.csv", "-o", tmp_path / "out.csv", *options)[0] == 0
    assert (tmp_path / "out.csv").read_text() == "frame,x,y,t,space_unit,time_unit\n2,3.0,8.0,10.0,um,s\n"
