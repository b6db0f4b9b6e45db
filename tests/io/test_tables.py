"""Tables as people save them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxtrack as jt

HEADER = "frame,x,y,area,note\n"
ROWS = "0,1234.5,20.25,1500,café\n0,-30.125,2040.5,80,b\n1,1236.75,21.5,1510,None\n"
CLEAN = HEADER + ROWS
TABLE = pd.DataFrame(
    {
        "frame": [0, 0, 1],
        "x": [1234.5, -30.125, 1236.75],
        "y": [20.25, 2040.5, 21.5],
        "area": [1500, 80, 1510],
        "note": ["café", "b", "None"],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "latin-1", "utf-16", "utf-16-be")},
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "numpy's header": "# " + CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t").encode("utf-16"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "thousands points": GERMAN.replace("1234", "1.234").replace("1500", "1.500"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1500", '"1,500"'),
    "typography": CLEAN.replace("-", "\u2212").replace("80", "\uff18\uff10").replace("é", "e\u0301"),
    "whole numbers with a point": CLEAN.replace("\n0,", "\n0.0,"),
    "capitals": "FRAME ,X,Y,Area,note\n" + ROWS,
    "other spellings": "Frame No,Centroid_X,Centroid_Y,area,note\n" + ROWS,
    "units": ("frame,x (µm),y [µm],area_µm²,note\n" + ROWS).encode("latin-1"),
    "row of units": HEADER + ",µm,µm,µm²,\n" + ROWS,
    "title": "Cells, x and y,,,,\n,,,,\n# saved: 2024-01-02; by me\n" + CLEAN,
    "title of two lines": '"Cells of\nthe 5"" dish",,\n\n' + CLEAN,
    "old mac, blank rows": ("\n,,,,\n" + CLEAN.replace("\n", "\n,,,,\n")).replace("\n", "\r"),
    "groups above": "Time,Place,,Size,\n" + CLEAN,
    "excel's separator line": "sep=;\n" + GERMAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "trailing separators": HEADER + ROWS.replace("\n", ",\n"),
    "totals": CLEAN + "Total,2441.125,2082.25,3090,\n",
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_table(read, way):
    table = read(SAVED[way])
    assert_frame_equal(table, TABLE, check_dtype=False)
    assert table["frame"].dtype == np.int64
    if "units" in way:
        assert table.attrs["units"] == {"x": "µm", "y": "µm", "area": "µm²"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("word", ["µ", "°±²", "Допе", "細胞", "👨‍🔧 ✅", "37 ℃ № 11", "Ã", "Müller", "ÄÖÜ"])
def test_unicode_text_is_never_taken_for_latin_1(read, word, encoding):
    for rows in (1, 5, 40):
        text = "frame,x,y,note\n" + "".join(f"{row},{row / 7},2,{word}\n" for row in range(rows))
        assert read(text.encode(encoding))["note"][0] == word


def test_what_first_appears_far_down_is_read_as_at_the_top(read):
    table = read(("frame;x;y;note\n" + "0;1;2;a\n" * 5000 + "1;1,5;2;é\n").encode("latin-1"))
    assert table.iloc[-1].tolist() == [1, 1.5, 2, "é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        (CLEAN.replace("-30.125", "NaN"), "'x' is blank in row 2"),
        (CLEAN.replace("21.5", "high"), "'y' holds 'high' in row 3"),
        (GERMAN.replace("21,5", "high"), "'y' holds 'high' in row 3"),
        (CLEAN.replace("80", "small"), "'area' holds 'small' in row 2"),
        ("frame,x,y\nnil,nil,nil\n0,1,2\n", "holds 'nil' in row 1"),
        ("frame,x,y\n0,1,2\n1,3", "'y' is blank in row 2"),
        ("frame,x,y\n0.5,1,2\n", "no frame number"),
        ("frame,x,y\n0,1,5,2,5\n", "more fields than the header"),
        ("frame,x,y\n" + "0,1,2\n" * 300 + "0,1,2,3\n", "line 302"),
        ("frame\tx\ty\n0\t1,234\t2\n", "--decimal"),
        ("frame,x [px],x [um],y\n0,1,2,3\n", "could both be 'x'"),
        ("frame,x,x,y\n0,1,2,3\n", "two columns are named 'x'"),
        ("frame,a,b\n0,1,2\n", "no column of x positions among 'frame', 'a', 'b'"),
        ("x,y\n0,1\n", "no column 'frame' or 't'"),
        ("frame,x [um],y [um],z [slice]\n0,1,2,3\n0,1,2,4\n", "give the voxel size"),
        (b"\x89HDF\r\n\x1a\n", "no format"),
        (b"PK\3\4 cut short", "no readable workbook"),
        ("frame,x,y" + ",c" * 20_000, "limit"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_tables_are_refused_alike_by_function_and_command(read, command, tmp_path, content, message):
    with pytest.raises(jt.InputError, match=message):
        read(content)
    status, printed = command("convert", tmp_path / "cells.csv", "-o", tmp_path / "out.csv")
    assert status == 1
    assert message in printed
    assert printed.count("\n") == 1
    assert not (tmp_path / "out.csv").exists()


def test_the_decimal_mark_can_be_given(read):
    assert read("frame\tx\ty\n0\t1,234\t2\n", decimal=",")["x"][0] == 1.234
    assert read("frame\tx\ty\n0\t1,234\t2\n", decimal=".")["x"][0] == 1234


def test_other_columns_come_back_as_they_were(read):
    table = read('id,frame,x,y,well,x_min,list,area\nc1,7,1,2,007,5,"1,2",NA\nc2,10,1,2,010,6,"3,4",0\n')
    assert table.iloc[1].tolist() == ["c2", 10, 1, 2, "010", 6, "3,4", 0]
    np.testing.assert_array_equal(table["area"], [np.nan, 0])


def test_columns_can_be_named(read):
    table = read("Run 4\nBild;links;oben;x\n0;1;2;9\n", columns={"frame": "bild", "x": "links", "y": "oben"})
    assert table.to_dict("list") == {"frame": [0], "x": [1], "y": [2], "input_x": [9]}
    with pytest.raises(jt.InputError, match="did you mean 'frame'"):
        read(CLEAN, columns={"fram": "frame"})
    with pytest.raises(jt.InputError, match="did you mean 'area'"):
        read(CLEAN, columns={"x": "aera"})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("frame,centroid-0,centroid-1,orientation\n0,1,2,0.5", {"x": 2, "y": 1, "angle": np.pi / 2 - 0.5}),
        ("frame,centroid-0,centroid-1,centroid-2,area\n0,1,2,3,4", {"x": 3, "y": 2, "z": 1, "volume": 4}),
        (" ,X,Y,Major,Minor,Angle,Slice\n1,2,3,5,4,30,6", {"frame": 6, "length": 5, "angle": -np.pi / 6}),
        ("index,axis-0,axis-1,axis-2\n0,1,2,3", {"frame": 1, "y": 2, "x": 3}),
        ("frame,x,y,angle (deg)\n0,1,2,90", {"angle": np.pi / 2}),
        ("Time (min),x [um],y [um],z [nm]\n5,1,2,3000", {"t": 5, "z": 3}),
        ("time,x,y\n0:01:30,1,2", {"t": 90}),
        ("time,x,y\n2024-01-02 10:01:00,1,2\n2024-01-02 10:00:00,1,2", {"t": 60}),
    ],
)
def test_other_programs_conventions(read, content, expected):
    assert read(content).iloc[0][list(expected)].tolist() == pytest.approx(list(expected.values()))


def test_voxel_size_and_interval(read):
    table = read("t,x,y,z,volume\n3,1,2,3,10\n", voxel_size="0.5,0.5,3 µm", interval="5min")
    assert table.to_dict("records") == [{"t": 15, "x": 0.5, "y": 1, "z": 9, "volume": 7.5, "frame": 3}]
    assert table.attrs["units"] == {"x": "µm", "y": "µm", "z": "µm", "volume": "µm³", "t": "min"}
    assert read("t,x,y,z\n3,1,2,3\n", voxel_size={"z": 6})["z"][0] == 18
    for options, message in [
        ({"voxel_size": 2}, "in um already"),
        ({"voxel_size": "0,5"}, "decimal point"),
        ({"voxel_size": "1 min"}, "no unit of space"),
        ({"interval": -1}, "above zero"),
        ({"interval": 2}, "no frame numbers"),
    ]:
        with pytest.raises(jt.InputError, match=message):
            read("t [s],x [um],y [um]\n3,1,2\n", **options)


def test_a_dataframe_is_read_and_left_alone():
    given = pd.DataFrame({"Frame": [0, 1], "Y": [1.0, 2.0], "X": [3, 4], "particle": 7}).set_index("Frame")
    before = given.copy()
    table = jt.read(given, interval=2)
    assert table[["frame", "t", "x", "track", "parent"]].to_numpy().tolist() == [
        [0, 0, 3, 7, -1],
        [1, 2, 4, 7, 0],
    ]
    assert_frame_equal(given, before)
    assert given.attrs == {}


def test_each_sheet_is_a_condition(tmp_path):
    path = tmp_path / "book.xlsx"
    cells = pd.DataFrame(
        {"Track n": [1, None, 1], "Slice n": [1, None, 2], "X": [1, None, "2,5"], "Y": [1, None, 2]}
    )
    with pd.ExcelWriter(path) as book:
        cells.to_excel(book, sheet_name="control", index=False, startrow=2, startcol=1)
        pd.DataFrame({"remark": ["by hand"]}).to_excel(book, sheet_name="notes")
        cells.to_excel(book, sheet_name="drug", index=False)
    table = jt.read(path)
    assert table["condition"].tolist() == ["control", "control", "drug", "drug"]
    assert table["parent"].tolist() == [-1, 0, -1, 2]
    assert jt.read(path, sheet="Drug")["x"].tolist() == [1, 2.5]
    with pytest.raises(jt.InputError, match="did you mean 'drug'"):
        jt.read(path, sheet="drag")


def test_a_workbook_with_a_stray_far_cell_is_refused_before_it_fills_memory(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="xlsxwriter") as book:
        TABLE.to_excel(book)
        book.sheets["Sheet1"].write(1_000_000, 16_000, "x")
    with pytest.raises(jt.InputError, match="limit"):
        jt.read(tmp_path / "book.xlsx")


@pytest.mark.parametrize("separator", ",;\t ")
def test_a_table_without_positions(tmp_path, separator):
    (tmp_path / "pins.csv").write_text(
        "My pins\n\nID,Parent,PIN\n5,3.0,link\n\n7,-1,never\n".replace(",", separator)
    )
    pins = jt.io.read_plain(tmp_path / "pins.csv")
    assert pins.to_dict("list") == {"id": [5, 7], "parent": [3, -1], "pin": ["link", "never"]}


def test_a_plain_csv_imports_no_other_formats_library(tmp_path):
    (tmp_path / "cells.csv").write_text(CLEAN, encoding="utf-8")
    script = "import sys, jaxtrack as jt; jt.write(jt.read('cells.csv'), 'out.csv'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not {"jax", "scipy", "tifffile", "geff", "networkx", "python_calamine"} & set(loaded)
