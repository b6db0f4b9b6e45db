import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.tracking.pin_tables import drop_superseded_pins, locate_pins, resolve_pins


@pytest.fixture
def cells(drifting):
    table = drifting(9, 4)
    return table.assign(label=table["cell"] + 1, area=12.0, name=table["id"])


PINS = pd.DataFrame(
    [(22, 13, "link", None), (23, -1, "link", None), (15, None, "division", None), (30, None, "cells", 2)],
    columns=["id", "parent", "pin", "count"],
)


def renumber(table, labels=False):
    table = table.reset_index(drop=True).assign(id=np.arange(len(table)))
    return table.assign(label=table.groupby("frame").cumcount() + 1) if labels else table


def get_names(pins, table):
    """The pins with each id replaced by the cell's name, which no edit changes."""
    resolved, names = resolve_pins(pins, table), dict(zip(table["id"], table["name"], strict=True)) | {-1: -1}
    return [(names[row.id], names[row.parent], row.pin, row.count) for row in resolved.itertuples()]


EXPECTED = [(22, 13, "link", 0), (23, -1, "link", 0), (15, -1, "division", 0), (30, -1, "cells", 2)]


@pytest.mark.parametrize("dropped", [[], ["label"], ["area"], ["label", "area"]])
@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e3])
def test_saved_pins_follow_their_cells_after_an_edit(cells, tmp_path, dropped, labels, scale):
    cells[["x", "y", "area"]] *= [scale, scale, scale**2]
    locate_pins(PINS, cells.drop(columns=dropped)).to_csv(tmp_path / "pins.csv", index=False)
    edited = renumber(cells.query("name not in (2, 10, 19)"), labels).drop(columns=dropped)
    assert get_names(jt.io.read_plain(tmp_path / "pins.csv"), edited) == EXPECTED


@pytest.mark.parametrize("dropped", [[], ["label"], ["label", "area"]])
@pytest.mark.parametrize("name", [22, 13, 15, 30])
def test_pin_of_a_deleted_cell_is_refused(cells, dropped, name):
    pins = locate_pins(PINS, cells.drop(columns=dropped))
    edited = renumber(cells[cells["name"] != name], labels=True).drop(columns=dropped)
    with pytest.raises(jt.InputError, match="no cell matches"):
        resolve_pins(pins, edited)


def test_repainted_mask_keeps_its_pin_and_a_reused_label_does_not(cells):
    pins = locate_pins(PINS, cells)
    cells.loc[22, "x"] += 1.2
    assert get_names(pins, cells) == EXPECTED
    cells.loc[22, "x"] += 50
    with pytest.raises(jt.InputError, match="pin 1 names the cell with frame 2, label 5"):
        resolve_pins(pins, cells)


def test_typed_labels_and_rounded_positions(cells):
    by_label = pd.DataFrame(
        {"Frame": ["2", 2], "Label": [5.0, 6], "Parent frame": [1, None], "Parent label": ["5", -1]}
    )
    assert get_names(by_label, cells) == EXPECTED[:2]
    by_position = locate_pins(PINS, cells).drop(columns=["id", "label", "parent_label"]).round(0)
    assert get_names(by_position, cells) == EXPECTED


def test_times_instead_of_frames(cells):
    cells = cells.assign(t=cells["frame"] * 0.1).drop(columns="frame")
    assert get_names(locate_pins(PINS, cells), renumber(cells.iloc[1:])) == EXPECTED


def test_movie_selects_among_equal_labels(cells):
    both = renumber(pd.concat([cells.assign(movie="1.1"), cells.assign(movie="1.10")]))
    pins = pd.DataFrame({"frame": [2], "label": [5], "parent_frame": [1], "parent_label": [5]})
    assert resolve_pins(pins.assign(movie="1.10"), both).loc[0, ["id", "parent"]].tolist() == [58, 49]
    with pytest.raises(jt.InputError, match="2 cells match"):
        resolve_pins(pins, both)


def test_rows_of_an_earlier_result_never_apply_to_other_cells(cells):
    result = cells.assign(parent=np.maximum(cells["id"] - 9, -1))
    edited = renumber(cells.drop(index=3))
    family = result.query("cell == 4")
    assert get_names(family, edited) == [(row.id, row.parent, "link", 0) for row in family.itertuples()]
    with pytest.raises(jt.InputError, match="ids have changed"):
        resolve_pins(family.tail(1), edited)


def test_coincident_cells_are_told_apart_by_id(cells):
    cells = cells.drop(columns="label")
    cells.loc[21, ["x", "y"]] = cells.loc[22, ["x", "y"]]
    assert get_names(locate_pins(PINS, cells), cells) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(10, None, "cells", None)], "expected an integer"),
        ([(10, None, "cells", 1.5)], "expected an integer"),
        ([(10, None, "cells", 2), (10, None, False, None)], "pins 1 and 2"),
        ([(10, None, "false", None), (19, 10, "link", None)], "pin 2 links it"),
    ],
)
def test_invalid_cell_counts_are_refused(cells, rows, message):
    with pytest.raises(jt.InputError, match=message):
        resolve_pins(pd.DataFrame(rows, columns=PINS.columns), cells)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(20, 11, "link"), (20, 12, "link")], [1]),
        ([(20, 11, "link"), (20, 11, "no link"), (20, 12, "no link")], [1, 2]),
        ([(20, 11, "link"), (21, 11, "link"), (22, 11, "link")], [1, 2]),
        ([(20, 11, "link"), (21, 11, "link"), (11, -1, "no division")], [1, 2]),
        ([(11, -1, "no division"), (20, 11, "link"), (21, 11, "link")], [1, 2]),
        ([(20, 11, "link"), (11, 2, "link"), (12, 3, "link"), (11, -1, "false")], [2, 3]),
        ([(11, -1, "false"), (11, -1, "division"), (11, -1, "division")], [2]),
    ],
)
def test_later_pins_supersede_those_that_they_contradict(rows, expected):
    pins = pd.DataFrame(rows, columns=["id", "parent", "pin"]).assign(count=0)
    assert drop_superseded_pins(pins).equals(pins.loc[expected].reset_index(drop=True))
