"""Other programs' conventions for time, movies and links."""

import datetime
from io import StringIO

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage.numbering import parent_rows
from jaxtrack.lineage.table import movies


@pytest.fixture
def two_cells():
    """Two cells in each of frames 0 to 3."""
    return pd.DataFrame({"frame": np.repeat(range(4), 2), "x": np.arange(8) / 2, "y": [0.0, 50] * 4})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Metadata_Well", ["A01", "A02"]),
        ("Image_Metadata_Treatment", ["dmso", "drug"]),
        ("Well ID", ["1E1", "10"]),
        ("site", [1, 2]),
        ("Position_n", ["Position_1", "Position_2"]),
        ("FOV", ["1.1", "1.10"]),
        ("filename", ["a.tif", "b.tif"]),
        ("movie", ["1", "01"]),
        ("replicate", ["1.1", "1.10"]),
    ],
)
def test_columns_that_name_movies_separate_them(read, two_cells, tmp_path, name, values):
    parts = [two_cells.assign(**{name: value}, track=[1, 2] * 4) for value in values]
    table = read(pd.concat(parts).to_csv(index=False))
    assert movies(table).tolist() == [0] * 8 + [1] * 8
    assert (table["parent"] == -1).sum() == 4
    for ending in ("csv", "xlsx"):
        jt.write(table, tmp_path / f"out.{ending}")
        pd.testing.assert_frame_equal(jt.read(tmp_path / f"out.{ending}"), table, check_dtype=False)


def test_several_columns_are_combined_into_the_movie(two_cells):
    parts = [two_cells.assign(movie=site, Well=well, Plate=1) for well in "AB" for site in (1, 2)]
    assert jt.read(pd.concat(parts))["movie"].unique().tolist() == ["1_A", "2_A", "1_B", "2_B"]
    assert jt.read(pd.concat(parts), columns={"movie": "Well"})["movie"].nunique() == 2
    assert "movie" not in jt.read(pd.concat(parts), columns={"movie": None})
    plate = [two_cells.assign(Row=row, Column=column) for row in (1, 2) for column in (1, 2)]
    assert jt.read(pd.concat(plate))["movie"].nunique() == 4


@pytest.mark.parametrize(
    "columns",
    [
        {"filename": np.repeat(["t0.tif", "t1.tif", "t2.tif", "t3.tif"], 2)},
        {"file": np.repeat(["part1.tif", "part2.tif"], 4)},
        {"position": [0.5, 1.5] * 4},
        {"position": list("abbaabba"), "track": [1, 2] * 4},
    ],
)
def test_columns_that_name_frames_or_cells_are_no_movies(two_cells, columns):
    assert "movie" not in jt.read(two_cells.assign(**columns))


@pytest.mark.parametrize("header", ["movie", "track", "id"])
def test_names_that_differ_only_past_the_first_rows_stay_distinct(read, header):
    rows = "".join(f"1.1,{frame},0,0\n" for frame in range(300)) + "1.10,300,0,0\n"
    table = read(f"{header},frame,x,y\n{rows}", tracks=False)
    assert table[header].iloc[[0, -1]].tolist() == ["1.1", "1.10"]


def make_cellprofiler_table(wells, times):
    """One object in each image, numbered in the order of the file names as text. Its x is its time's rank."""
    images = [(well, time, times.index(time)) for well in wells for time in sorted(times, key=str)]
    table = pd.DataFrame(images, columns=["Metadata_Well", "time", "Location_Center_X"])
    return table.assign(
        ImageNumber=table.index + 1, ObjectNumber=1, Location_Center_Y=0, Metadata_Frame=0, Metadata_Series=0
    )


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("Metadata_T", list(range(1, 13))),
        ("Metadata_Timepoint", [f"t{index}" for index in range(12)]),
        ("Metadata_Time", [15 * index for index in range(12)]),
        ("Metadata_Time", [f"00d{index:02}h30m" for index in range(12)]),
    ],
)
@pytest.mark.parametrize("separate_image_table", [False, True])
def test_cellprofiler_time_comes_from_metadata(read, tmp_path, header, times, separate_image_table):
    table = make_cellprofiler_table(["A01", "A02"], times).rename(columns={"time": header})
    if separate_image_table:
        table.filter(regex="Metadata|ImageNumber").to_csv(tmp_path / "Run_Image.csv", index=False)
        table = table.drop(columns=table.filter(like="Metadata").columns)
    table = read(table.to_csv(index=False), "Run_Nuclei.csv")
    for _, movie in table.groupby("movie"):
        data = jt.io.to_napari(movie)[0]
        assert sorted(data[:, 1]) == list(range(12))
        np.testing.assert_array_equal(data[:, 1], data[:, 3])


@pytest.mark.parametrize("names_parent_image", [False, True])
def test_cellprofiler_frames_restart_in_each_well(names_parent_image):
    table = make_cellprofiler_table(["A01", "A02"], [0, 1, 2]).drop(columns="time")
    table["TrackObjects_ParentObjectNumber_50"] = [0, 1, 1] * 2
    if names_parent_image:
        table["TrackObjects_ParentImageNumber_50"] = [0, 1, 2, 0, 4, 5]
    table = jt.read(table)
    assert table["frame"].tolist() == [1, 2, 3] * 2
    assert table["parent"].tolist() == [-1, 0, 1, -1, 3, 4]


def test_cellprofiler_images_of_one_time_need_a_movie_column():
    table = make_cellprofiler_table("AB", [0, 1]).rename(columns={"time": "Metadata_T"})
    with pytest.raises(jt.InputError, match="same 'Metadata_T'"):
        jt.read(table.drop(columns="Metadata_Well"))


@pytest.mark.parametrize(
    ("labels", "parents"),
    [([7, 8, 7, 8, 8, 7], [-1, -1, 0, 1, 3, 2]), ([7, np.nan, 7, 7, 7, 7], [-1, -1, 0, 0, 3, 2])],
)
def test_cellprofiler_labels_alone_give_tracks(labels, parents):
    table = {
        "ImageNumber": [1, 1, 2, 2, 3, 3],
        "ObjectNumber": [1, 2] * 3,
        "Location_Center_X": [5, 90, 0, 10, 11, 1],
        "Location_Center_Y": 0,
        "TrackObjects_Label_50": labels,
    }
    assert parent_rows(jt.read(table)).tolist() == parents


def test_time_stamps_within_a_frame_get_one_frame(drifting):
    cells = drifting().rename(columns={"cell": "track"})
    stamps = 60 * cells["frame"] + np.random.default_rng(0).uniform(0, 2, len(cells))
    assert jt.read(cells.drop(columns="frame").assign(t=stamps))["frame"].equals(cells["frame"])


@pytest.mark.parametrize(
    ("content", "indices"),
    [
        ("frame,x,y\n1,0,0\n2,0,0", [0, 1]),
        ("frame,x,y\n3,0,0\n5,0,0", [3, 5]),
        ("frame,x,y\n-2,0,0\n0,0,0", [0, 2]),
        ("Track n°,Slice n°,X,Y\n1,3,0,0\n1,5,0,0", [2, 4]),
        ("ID,QUALITY,POSITION_X,POSITION_Y,FRAME\n1,1,0,0,1\n2,1,0,0,2", [1, 2]),
        ("track_id,t,y,x,id,parent_track_id,parent_id\n1,1,0,0,7,-1,-1\n1,4,0,0,8,-1,7", [1, 4]),
        (
            "ID t x y z parent root state generation dummy\n1 1 0 0 0 1 1 5 0 0 7\n1 4 0 0 0 1 1 5 0 0 7",
            [1, 4],
        ),
        ("time (s),x,y\n60,0,0\n120,0,0", [0, 1]),
    ],
)
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_exports_count_images_from_zero(read, tmp_path, content, indices, ending):
    import geff

    original = read(content)
    jt.write(original, tmp_path / f"stored.{ending}")
    table = jt.read(tmp_path / f"stored.{ending}")
    assert jt.io.to_napari(table)[0][:, 1].tolist() == indices
    jt.write(table, tmp_path / "out.xml")
    assert all(f'<SpotsInFrame frame="{index}"' in (tmp_path / "out.xml").read_text() for index in indices)
    if "frame" in table and ending == "csv":
        jt.write(table, tmp_path / "out.geff")
        assert [frame for _, frame in geff.read(tmp_path / "out.geff")[0].nodes("frame")] == indices
        for name in ("out.xml", "out.geff"):
            again = jt.read(tmp_path / name)
            assert again["frame"].equals(original["frame"])
            assert jt.io.to_napari(again)[0][:, 1].tolist() == indices


def test_irregular_image_numbers_survive_trackmate_xml(tmp_path):
    table = pd.DataFrame({"frame": [1, 10, 20, 22], "x": 0.0, "y": 0.0})
    table.attrs = {"first_frame": 1, "frame_step": 10}
    jt.write(table, tmp_path / "out.xml")
    assert '<SpotsInFrame frame="3"' in (tmp_path / "out.xml").read_text()
    assert jt.read(tmp_path / "out.xml")["frame"].equals(table["frame"])


@pytest.mark.parametrize("marker", ["ø", "None", "?", "null", "-"])
def test_untracked_markers_are_no_track(read, marker):
    table = read(f"ID,TRACK_ID,X,Y,FRAME\n1,0,1,1,0\n2,0,2,1,1\n3,{marker},50,1,0\n4,{marker},900,1,1\n")
    assert table["parent"].tolist() == [-1, 1, -1, -1]
    assert table["track"].tolist() == [0, 0, 1, 2]


def test_trackmate_export_of_our_xml_uses_the_corrected_tracks(read):
    table = read(
        "LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,FRAME,AREA,label,area,track,jaxtrack_status\n"
        "ID1,1,0,1,0,0,0,9,5,8,1,0\nID2,2,1,1,9,0,0,9,6,8,2,0\nID3,3,1,1,8,0,1,9,5,8,1,3\nID4,4,0,1,1,0,1,9,6,8,2,0"
    )
    assert table["parent"].tolist() == [-1, -1, 2, 1]
    assert table.loc[2, ["name", "label", "input_track", "status"]].tolist() == ["ID3", 5, 1, "merged"]


@pytest.mark.parametrize(("mother", "none"), [(39, -1), (0, -1), (0, None), (39, 0), (39, 39), ("a", None)])
def test_mother_that_keeps_her_number_divides(mother, none):
    rows = [(mother, frame, none) for frame in range(8)]
    rows += [(93, frame, mother) for frame in range(3, 8)] + [(94, frame, mother) for frame in (6, 7)]
    table = pd.DataFrame(rows, columns=["track_id", "frame", "parent_track_id"]).assign(x=0, y=0)
    assert parent_rows(jt.read(table))[[0, 3, 8, 6, 13]].tolist() == [-1, 2, 2, 5, 5]


def test_zero_means_no_mother_if_nothing_else_does(read):
    table = read("track,frame,x,y,parent_track\n0,0,0,0,0\n0,1,0,0,0\n0,2,0,0,0\n1,1,5,5,0\n")
    assert table["parent"].tolist() == [-1, 0, 1, -1]


def test_btrack_placeholders_are_no_detections(read):
    rows = [(1, 0, 1, 0), (1, 1, 1, 1), (1, 2, 1, 0), (1, 3, 1, 1), (2, 4, 1, 0), (3, 4, 1, 0)]
    content = pd.DataFrame(rows, columns=["ID", "t", "parent", "dummy"]).assign(x=0, y=0).to_csv(index=False)
    assert read(content)[["frame", "parent"]].values.tolist() == [[0, -1], [2, 0], [4, 1], [4, 1]]
    assert len(read(content, tracks=False)) == 4
    assert len(read(content, keep_hidden=True)) == 6


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet", "geff", "xml"])
def test_blank_parents_and_statuses_survive_every_format(tmp_path, ending):
    table = pd.read_csv(
        StringIO(
            "id,frame,x,y,parent,status,part_of\n5,0,0,0,-1,cell,-1\n6,1,0,0,5,merged,-1\n"
            "7,1,1,1,-1,fragment,6\n8,1,9,9,-1,false,-1\n9,2,5,5,,cell,-1"
        )
    )
    jt.write(table, tmp_path / f"out.{ending}")
    again = jt.read(tmp_path / f"out.{ending}")
    assert again["parent"].isna().tolist() == [False] * 4 + [True]
    pd.testing.assert_frame_equal(again[["status", "part_of"]], table[["status", "part_of"]])


def test_blank_is_no_parent_only_in_the_first_frame(read):
    assert read("id,frame,x,y,parent\n1,0,0,0,\n2,1,0,0,1\n3,1,5,5,\n")["parent"].tolist() == [-1, 1, pd.NA]


def test_references_follow_renumbered_ids():
    result = pd.DataFrame({"id": [5, 6, 7], "frame": [0, 1, 1], "x": 0, "y": 0, "parent": [-1, 5, -1]})
    result = result.assign(part_of=[-1, -1, 6], runner_up=[-1, -1, 5])
    table = jt.read(pd.concat([result.assign(movie="a"), result.assign(movie="b")]))
    assert table[["part_of", "runner_up"]].values.tolist()[2::3] == [[1, 0], [4, 3]]


def test_cell_acdc_buds_and_times(read):
    table = read(
        "frame_i,time_seconds,Cell_ID,time_minutes,time_hours,relative_ID,relationship,is_cell_excluded,"
        "x_centroid,y_centroid,cell_area_pxl\n"
        "0,0,1,0,0,-1,mother,0,5,5,90\n0,0,3,0,0,-1,mother,1,50,5,90\n"
        "1,180,1,3,0.05,2,mother,0,5,5,90\n1,180,2,3,0.05,1,bud,0,9,5,10\n"
        "2,360,1,6,0.1,2,mother,0,5,5,90\n2,360,2,6,0.1,1,bud,0,9,5,20\n"
    )
    assert table["parent"].tolist() == [-1, 0, 0, 1, 2]
    assert table.iloc[-1][["frame", "t", "area"]].tolist() == [2, 360, 20]
    assert table.attrs["units"]["t"] == "seconds"


@pytest.mark.parametrize("number_format", ["[h]:mm:ss", "h:mm:ss"])
def test_excel_durations_past_24_hours(tmp_path, number_format):
    import xlsxwriter

    hours = [0, 12, 24, 25.5, 50, 1700]
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": number_format})
        sheet.write_row(0, 0, ["Time", "X", "Y"])
        for row, hour in enumerate(hours, start=1):
            sheet.write_datetime(row, 0, datetime.timedelta(hours=hour), style)
            sheet.write_row(row, 1, [row, 0])
    assert (jt.read(tmp_path / "book.xlsx")["t"] / 3600).tolist() == pytest.approx(hours)


@pytest.mark.parametrize("has_frames", [False, True])
def test_times_of_day_pass_midnight(has_frames):
    table = pd.DataFrame({"clock": ["23:50:00", "23:55:00", "0:00:00", "0:05:00"], "x": range(4), "y": 0})
    table = table.assign(frame=range(4)) if has_frames else table
    assert jt.read(table, columns={"t": "clock"})["t"].diff().tolist()[1:] == [300] * 3


def test_hidden_sheets_are_left_out(two_cells, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="xlsxwriter") as book:
        for name in ("control", "backup"):
            two_cells.to_excel(book, sheet_name=name, index=False)
        book.sheets["backup"].hide()
    options = ({}, {"sheet": "backup"}, {"keep_hidden": True})
    assert [len(jt.read(tmp_path / "book.xlsx", **each)) for each in options] == [8, 8, 16]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(np.zeros((1, 16_385))), "16,384 columns"),
        (pd.DataFrame({"note": ["a" * 32_768]}), "'note'"),
    ],
)
def test_excel_output_refuses_to_truncate(tmp_path, table, message):
    with pytest.raises(jt.InputError, match=message):
        jt.write(table, tmp_path / "out.xlsx")


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet", "geff", "xml"])
def test_z_in_slices_survives_every_format(two_cells, tmp_path, ending):
    table = two_cells.assign(z=np.arange(8.0), volume=2.0)
    table.attrs["units"] = {"x": "µm", "y": "µm", "z": "slice", "volume": "µm²·slice"}
    jt.write(table, tmp_path / f"out.{ending}")
    assert jt.read(tmp_path / f"out.{ending}").attrs["units"] == table.attrs["units"]
    scaled = jt.read(tmp_path / f"out.{ending}", voxel_size="0.5,0.5,3 µm")
    assert scaled.loc[1, ["x", "z", "volume"]].tolist() == [0.5, 3, 6]
