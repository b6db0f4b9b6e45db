"""Headerless and compressed tables, Icy XML, btrack HDF5, foreign GEFF and TrackMate's outlines."""

import gzip
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage.numbering import parent_rows

CELLS = pd.DataFrame({"track": [1, 1, 2], "frame": [0, 1, 1], "x": [1.5, 2.5, 30.25], "y": [4.5, 5.0, 6.5]})
NUMBERS = {"track": 1, "frame": 2, "x": "3", "y": 4}


@pytest.mark.parametrize(
    ("separator", "decimal"), [*((each, ".") for each in ", \t"), *((each, ",") for each in "; \t")]
)
@pytest.mark.parametrize("title", ["", "Dish 4\n"])
def test_table_without_header(read, separator, decimal, title):
    content = title + CELLS.to_csv(sep=separator, decimal=decimal, header=False, index=False)
    pd.testing.assert_frame_equal(read(content, columns=NUMBERS)[CELLS.columns], CELLS)
    with pytest.raises(jt.InputError, match="no header"):
        read(content)


def test_column_numbers_with_a_header_or_in_a_workbook(read, tmp_path):
    CELLS.to_excel(tmp_path / "book.xlsx", header=False, index=False)
    renamed = CELLS.set_axis(list("abcd"), axis=1).to_csv(index=False)
    for table in (jt.read(tmp_path / "book.xlsx", columns=NUMBERS), read(renamed, columns=NUMBERS)):
        pd.testing.assert_frame_equal(table[CELLS.columns], CELLS)


@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("separator", " \t,")
def test_r_write_table(read, separator, quote):
    content = '"track" "frame" "x" "y" "area"\n"1" 1 0 1.5 4.5 NA\n"2" 1 1 2.5 5 7\n"5" 2 1 30.25 6.5 8\n'
    table = read(content.replace(" ", separator).replace('"', quote))
    pd.testing.assert_frame_equal(table[CELLS.columns], CELLS)


def test_decimal_comma_is_not_taken_for_row_names(read):
    with pytest.raises(jt.InputError, match="more fields"):
        read("frame,x,y\n1,1,2,5\n2,1,3,5\n")


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_compressed_table(tmp_path, ending):
    path = tmp_path / f"cells.csv.{ending}"
    CELLS.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-16")
    pd.testing.assert_frame_equal(jt.read(path)[CELLS.columns], CELLS)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(jt.InputError):
        jt.read(path)


def test_compressed_table_past_the_limit_is_refused(read):
    with pytest.raises(jt.InputError, match="limit of 200 times"):
        read(gzip.compress(b"0,0,0\n" * 200_000) * 5000)


def format_icy_track(name, frames, virtual=()):
    detections = "".join(
        f'<detection classname="a" color="-1" t="{frame}" type="{1 + (frame in virtual)}" x="{frame}" y="1" z="0"/>'
        for frame in frames
    )
    return f'<track id="{name}">{detections}</track>'


def test_icy_links_and_virtual_detections(read):
    tracks = format_icy_track(-77, [1, 2, 3], [2]) + format_icy_track(5, [4, 5]) + format_icy_track(6, [4])
    content = (
        f'<root><trackfile version="1"/><trackgroup>{tracks}</trackgroup><linklist>LINKS</linklist></root>'
    )
    table = read(content.replace("LINKS", '<link from="-77" to="5"/><link from="-77" to="6"/>'))
    assert table["parent"].tolist() == [-1, 0, 1, 2, 1]
    assert table["track"].tolist() == [-77, -77, 5, 5, 6]
    assert jt.io.to_napari(table)[0][:, 1].min() == 1
    assert len(read(content, keep_hidden=True)) == 6
    with pytest.raises(jt.InputError, match="names no track"):
        read(content.replace("LINKS", '<link from="1" to="5"/>'))


def test_icy_tracks_with_one_id_stay_separate(read):
    groups = f"<trackgroup>{format_icy_track(1, [0, 1])}</trackgroup>" * 2
    assert read(f"<root>{groups}</root>")["parent"].tolist() == [-1, 0, -1, 2]


@pytest.fixture
def btrack_path(tmp_path):
    """A file in btrack's layout: a mother with a gap, her daughters, and an object that the filter removed."""
    import h5py

    with h5py.File(tmp_path / "tracks.h5", "w") as file:
        objects, tracks = (file.create_group(f"{name}/obj_type_1") for name in ("objects", "tracks"))
        objects["coords"] = np.float32([[frame, row, 2, 0, 0] for row, frame in enumerate([0, 0, 2, 3, 3])])
        objects["properties/area"] = np.float32([3, 50, 60, 30, 30])
        tracks["tracks"], tracks["map"] = [0, -1, 1, 2, 3], [[0, 3], [3, 4], [4, 5]]
        tracks["LBEPR"] = [[1, 0, 2, 1, 1, 0], [2, 3, 3, 1, 1, 1], [3, 3, 3, 1, 1, 1]]
        tracks.attrs["f_expr"] = "area>10"
    return tmp_path / "tracks.h5"


def test_btrack_hdf5(btrack_path):
    table = jt.read(btrack_path)
    assert parent_rows(table).tolist() == [-1, -1, 1, 2, 2]
    assert table.loc[2, ["frame", "x", "y", "area"]].tolist() == [2, 2, 2, 60]
    assert "track" not in jt.read(btrack_path, tracks=False)


@pytest.mark.parametrize("message", ["limit", "another file"])
def test_btrack_hdf5_past_the_limits_is_refused(btrack_path, message):
    import h5py

    with h5py.File(btrack_path, "a") as file:
        if message == "limit":
            file.create_dataset("objects/obj_type_2/coords", (10**10, 5), "f4", chunks=(1000, 5))
        else:
            file["objects/obj_type_2"] = h5py.ExternalLink("other.h5", "/")
    with pytest.raises(jt.InputError, match=message):
        jt.read(btrack_path)


def test_geff_scale_hints_and_absent_edges(tmp_path):
    import geff
    import networkx as nx
    from geff_spec import DisplayHint

    graph = nx.DiGraph()
    for node in (0, 1):
        graph.add_node(node, frame=node, a=2.0, b=6.0, area=8.0, r=4.0, track_id=1)
    metadata = geff.GeffMetadata(
        directed=True,
        node_props_metadata={},
        edge_props_metadata={},
        sphere="r",
        axes=[
            {"name": "frame", "type": "time", "scale": 5, "scaled_unit": "minute"},
            *({"name": name, "type": "space", "scale": 0.5, "scaled_unit": "micrometer"} for name in "ab"),
        ],
        display_hints=DisplayHint(display_horizontal="a", display_vertical="b"),
    )
    geff.write(graph, tmp_path / "in.geff", metadata=metadata)
    table = jt.read(tmp_path / "in.geff")
    assert table.loc[1, ["frame", "t", "x", "y", "area", "radius", "parent"]].tolist() == [
        1,
        5,
        1,
        3,
        2,
        2,
        -1,
    ]
    assert table.attrs["units"]["area"] == "micrometer²"


def test_geff_keeps_properties_that_another_program_added(tmp_path):
    import geff

    jt.write(CELLS, tmp_path / "ours.geff")
    graph, metadata = geff.read(tmp_path / "ours.geff")
    for node in graph:
        graph.nodes[node]["phase"] = 10 + node
    graph.edges[0, 1]["cost"] = 0.5
    geff.write(graph, tmp_path / "edited.geff", metadata=metadata)
    table = jt.read(tmp_path / "edited.geff")
    assert table[["phase", "edge_cost"]].fillna(0).values.tolist() == [[10, 0], [11, 0.5], [12, 0]]


def test_trackmate_xml_keeps_features_that_trackmate_added(read, tmp_path):
    jt.write(CELLS, tmp_path / "ours.xml")
    content = (tmp_path / "ours.xml").read_text().replace("<Spot ", '<Spot SNR_CH1="2.5" ')
    assert read(content.replace("<Log>", "<Log>Loaded.\n"))["SNR_CH1"].tolist() == [2.5] * 3


def format_outlined_spot(spot_id, frame, x, vertices):
    text = " ".join(map(str, np.ravel(vertices)))
    return (
        f'<Spot ID="{spot_id}" QUALITY="1" FRAME="{frame}" POSITION_X="{x}" POSITION_Y="0" '
        f'ROI_N_POINTS="{len(vertices)}">{text}</Spot>'
    )


def test_trackmate_outlines_give_shape_and_overlap(read):
    square = [[-2, -2], [2, -2], [2, 2], [-2, 2]]
    phase = np.linspace(0, 2 * np.pi, 500, endpoint=False)
    ellipse = (6 * np.cos(phase) - 2j * np.sin(phase)) * np.exp(0.5j)
    spots = [
        format_outlined_spot(10, 0, 0, square),
        format_outlined_spot(11, 0, 4, square),
        format_outlined_spot(12, 1, 3, square),
        format_outlined_spot(13, 1, 50, np.stack([ellipse.real, ellipse.imag], axis=1)),
        format_outlined_spot(14, 1, 90, []),
    ]
    table = read(f"<TrackMate>{''.join(spots)}</TrackMate>")
    overlaps = table.loc[2, ["overlap_id_1", "overlap_1", "overlap_id_2", "overlap_2", "overlap_id_3"]]
    assert overlaps.tolist() == [11, 0.75, 10, 0.25, -1]
    shape = table.loc[3, ["area", "length", "width", "angle"]].tolist()
    assert shape == pytest.approx([12 * np.pi, 12, 4, 0.5], rel=1e-3)
    assert table.loc[4, ["area", "overlap_1"]].isna().all()


def test_trackmate_outlines_agree_with_its_own_features(data):
    from jaxtrack.io.formats.polygons import measure_shapes

    table = jt.read(data / "formats" / "trackmate_model_xml" / "faketracks.xml")
    shapes = measure_shapes(table.attrs["outlines"].select(table))
    np.testing.assert_allclose(shapes["area"], table["area"], rtol=0.1)
    assert (table["overlap_id_1"] == table["parent"]).mean() > 0.8


@pytest.mark.parametrize(
    ("vertices", "count"),
    [(np.zeros((10_001, 2)), 1), ([[0, 0], [1, 0], [0, 1]], 800)],
    ids=["points", "pairs"],
)
def test_trackmate_outlines_past_the_limits_are_refused(read, vertices, count):
    spots = "".join(format_outlined_spot(index, index % 2, 0, vertices) for index in range(count))
    with pytest.raises(jt.InputError, match="limit"):
        read(f"<TrackMate>{spots}</TrackMate>")


@pytest.fixture
def mask_cells(tmp_path):
    """Two rectangles in each of two frames that are numbered from 1, with an intensity stack."""
    import tifffile

    labels = np.zeros((2, 30, 40), np.uint16)
    labels[:, 2:12, 4:24], labels[:, 20:26, 10:16] = 7, 3
    (tmp_path / "masks").mkdir()
    for index, frame in enumerate(labels):
        tifffile.imwrite(tmp_path / "masks" / f"t{index + 1}.tif", frame)
    tifffile.imwrite(tmp_path / "<raw> & gfp.tif", labels * 10, metadata={"axes": "TYX"})
    cells = jt.read(tmp_path / "masks", images=tmp_path / "<raw> & gfp.tif", voxel_size="0.5 µm")
    return cells.assign(parent=[-1, -1, 0, 1])[::-1]


def test_trackmate_xml_names_the_image_and_carries_outlines(mask_cells, tmp_path):
    import pycellin
    import shapely

    jt.write(mask_cells, tmp_path / "first.xml")
    jt.write(jt.read(tmp_path / "first.xml"), tmp_path / "second.xml")
    for name in ("first.xml", "second.xml"):
        root = ElementTree.parse(tmp_path / name)
        image = root.find("Settings/ImageData").attrib
        assert Path(image["folder"], image["filename"]) == tmp_path / "<raw> & gfp.tif"
        assert [image[key] for key in ("width", "height", "nframes", "pixelwidth")] == [
            "40",
            "30",
            "2",
            "0.5",
        ]
        assert {spot.get("FRAME") for spot in root.iter("Spot")} == {"0", "1"}
    lineages = pycellin.load_TrackMate_XML(tmp_path / "second.xml").get_cell_lineages()
    spot = next(lineage.nodes[0] for lineage in lineages if 0 in lineage)
    outline = shapely.Polygon(np.add(spot["ROI_coords"], [spot["cell_x"], spot["cell_y"]]))
    assert outline.bounds == pytest.approx((1.75, 0.75, 11.75, 5.75))
    assert outline.area == pytest.approx(50, rel=0.01)


def test_trackmate_xml_is_written_after_the_masks_were_removed(mask_cells, tmp_path, caplog):
    shutil.rmtree(tmp_path / "masks")
    jt.write(mask_cells, tmp_path / "out.xml")
    assert "no outlines" in caplog.text
    assert len(jt.read(tmp_path / "out.xml")) == 4


def test_trackmate_xml_takes_outlines_from_named_masks(mask_cells, tmp_path):
    table = pd.DataFrame(mask_cells.to_dict("list")).assign(frame=lambda cells: cells["frame"] - 1)
    jt.write(table, tmp_path / "out.xml", masks=tmp_path / "masks")
    spots = list(ElementTree.parse(tmp_path / "out.xml").iter("Spot"))
    assert [spot.get("FRAME") for spot in spots if spot.text] == ["0", "0", "1", "1"]
    assert np.abs(np.array(spots[0].text.split(), float)).max() == pytest.approx(1.5)
