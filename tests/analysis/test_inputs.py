from pathlib import Path

import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.analysis.inputs import read_inputs
from jaxtrack.analysis.labels import match_pattern

KEYS = ["condition", "replicate", "movie"]


def list_movies(inputs, samples=None, pattern=None):
    return read_inputs(inputs, samples, pattern, (), {}).table[KEYS].drop_duplicates().to_numpy().tolist()


@pytest.fixture
def tree(tmp_path, culture, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("0.10/a/pos1", "0.10/b/pos1", "0.1/a/pos1"):
        jt.write(culture(frames=3), f"plate/{name}.csv")
    return Path("plate")


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{condition}/{replicate}/{movie}", "x/0.5uM/d1/pos1.csv", ["0.5uM", "d1", "pos1"]),
        ("{condition}_day{replicate}_*", "no_drug_day2_pos1.csv.gz", ["no_drug", "2"]),
        ("{replicate}/*/{condition}.csv", "r1/tracks/a+b.csv", ["r1", "a+b"]),
    ],
)
def test_patterns_match_the_end_of_the_path(pattern, path, expected):
    assert list(match_pattern(pattern, Path(path)).values()) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{condition}_{replicate}", "both as"),
        ("{conditon}", "did you mean"),
        ("day{replicate}", "does not match"),
    ],
)
def test_bad_patterns_are_refused(pattern, message):
    with pytest.raises(jt.InputError, match=message):
        match_pattern(pattern, Path("no_drug_1.csv"))


def test_sample_sheet_pattern_and_columns_agree(tree):
    expected = sorted(list_movies(tree, pattern="{condition}/{replicate}/*"))
    assert expected == [
        ["0.1", "a", "0.1/a/pos1"],
        ["0.10", "a", "0.10/a/pos1"],
        ["0.10", "b", "0.10/b/pos1"],
    ]
    sheet = tree / "samples.csv"
    sheet.write_text(
        "Path;Condition;Replicate\n0.10/a/pos1.csv;0.10;a\n0.10\\b;0.10;b\n0.1/a/pos1.csv;0.1;a\n"
    )
    assert sorted(list_movies(tree, sheet)) == sorted(list_movies(None, sheet)) == expected
    tables = [jt.read(tree / f"{row[2]}.csv").assign(**dict(zip(KEYS, row, strict=True))) for row in expected]
    assert list_movies(pd.concat(tables)) == list_movies(tables) == expected


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["0.10"], "no row for"),
        (["0.10", "0.1", "0.2"], "lists 0.2"),
        (["0.10", "0.1", "0.1"], "rows 2 and 3"),
    ],
)
def test_sample_sheet_must_match_the_inputs(tree, paths, message):
    with pytest.raises(jt.InputError, match=message):
        list_movies(tree, pd.DataFrame({"path": paths, "condition": range(len(paths))}))


def test_movies_with_equal_labels_stay_apart(tree):
    found = list_movies([tree, tree / "0.1/a/pos1.csv"], pattern="{condition}/*/{movie}")
    assert sorted(row[2] for row in found) == ["0.10/a/pos1", "0.10/b/pos1", "pos1"]


def test_units_are_converted_or_refused(culture):
    table = culture(frames=3)
    other = table.assign(t=table["t"] * 60, x=table["x"] * 1e3, y=table["y"] * 1e3, area=table["area"] * 1e6)
    other.attrs["units"] = {"t": "s", "x": "nm", "y": "nm", "area": "nm²"}
    combined = read_inputs([table, other], None, None, (), {}).table
    first, second = (rows[["t", "x", "area"]].reset_index(drop=True) for _, rows in combined.groupby("movie"))
    pd.testing.assert_frame_equal(first, second)
    other.attrs["units"] = {"t": "s", "x": "pixel", "y": "pixel"}
    for movie, message in (
        (other, "x is in pixel in 2 but in µm in 1"),
        (table.drop(columns="t"), "1 has the axis t"),
        (table.assign(z=table["x"]), "2 has the axis z"),
        (table.drop(columns="parent"), "track it first"),
    ):
        with pytest.raises(jt.InputError, match=message):
            list_movies([table, movie])
