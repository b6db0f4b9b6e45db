import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.review import ReviewSession, load_session, save_session
from jaxtrack.review.choices import DecisionBuilder


@pytest.fixture
def labels():
    """4 frames of 12 discs, labelled 1 to 12, that move 1 pixel per frame."""
    y, x = np.mgrid[:100, :130]
    stack = np.zeros((4, 100, 130), np.uint16)
    for frame, index in np.ndindex(4, 12):
        stack[frame][np.hypot(y - 20 - 30 * (index // 4), x - 15 - 30 * (index % 4) - frame) <= 8] = index + 1
    return stack


def answer(session, cell_id, key):
    decision = session.state.builder.build_decision(cell_id)
    (choice,) = [each for each in decision.choices if each.key == key]
    session.apply_choice(decision, choice.pins)
    return choice


def test_answers_are_solved_replaced_undone_and_survive_edits_and_saving(labels, tmp_path):
    session = ReviewSession.track(jt.read(labels, voxel_size="0.5 um", interval="5 min"))
    answer(session, 29, "N")
    assert session.state.table["parent"][29] == -1
    answer(session, 29, "1")
    assert session.state.pins[["id", "parent"]].to_numpy().tolist() == [[29, 17]]
    session.undo()
    answer(session, 14, "A")

    edited = labels.copy()
    edited[1][edited[1] == 3] = 0
    assert session.retrack(jt.read(edited, voxel_size="0.5 um", interval="5 min")) == 1
    assert session.state.pins[["id", "parent"]].to_numpy().tolist() == [[28, -1]]

    (tmp_path / "first").mkdir()
    save_session(session, tmp_path / "first" / "lineage.csv")
    reopened = load_session((tmp_path / "first").rename(tmp_path / "moved") / "lineage.csv")
    pd.testing.assert_frame_equal(reopened.state.cells, session.state.cells)
    assert reopened.state.table["parent"].equals(session.state.table["parent"])
    answer(reopened, 40, "N")
    assert reopened.state.table["parent"][[28, 40]].tolist() == [-1, -1]


def test_choices_of_a_division_and_of_an_end(drifting):
    table = drifting(9, 3)
    table = jt.lineage.number_tracks(table.assign(parent=np.maximum(table["id"] - 9, -1).replace({4: 3})))
    builder = DecisionBuilder(table)
    pins = {each.key: [pin[:3] for pin in each.pins] for each in builder.build_decision(13).choices}
    assert pins["A"] == [("link", 13, 3), ("link", 12, 3)] and pins["R"] == [("no division", 3, -1)]
    assert pins["1"] == [("link", 13, 4)]
    accept, successor, *_ = builder.build_decision(4, "end").choices
    assert successor.pins[0][:3] == ("link", 13, 4) and ("no link", 13, 4, 0) in accept.pins
