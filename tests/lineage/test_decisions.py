import numpy as np
import pandas as pd
import pytest

from jaxtrack.lineage.decisions import rank_decisions


@pytest.fixture
def table(drifting):
    """9 certain tracks over 5 frames; the cell with the id k has the parent k - 9."""
    cells = drifting(9, 5)
    return cells.assign(
        parent=np.maximum(cells["id"] - 9, -1), probability=1.0, runner_up=-1, runner_up_probability=0.0
    )


def set_alternative(table, cell, parent, probability):
    table.loc[cell, ["probability", "runner_up", "runner_up_probability"]] = (
        1 - probability,
        parent,
        probability,
    )


def test_certain_lineage_has_an_empty_queue(table):
    queue = rank_decisions(table)
    assert queue.empty and list(queue.columns[:4]) == ["id", "parent", "kind", "probability"]


def test_possible_swap_is_one_entry_that_outranks_a_less_probable_link(table):
    set_alternative(table, 20, 12, 0.3)
    set_alternative(table, 21, 11, 0.3)
    set_alternative(table, 40, -1, 0.4)
    queue = rank_decisions(table.sample(frac=1, random_state=0))
    assert queue["id"].tolist() in ([20, 40], [21, 40])
    assert queue["expected_errors"].tolist() == pytest.approx([0.6, 0.4])
    assert queue["probability"].tolist() == pytest.approx([0.7, 0.6])


def test_candidates_replace_the_runner_up(table):
    table.loc[[20, 21], "probability"] = 0.7
    candidates = pd.DataFrame({"id": [20, 21, 20], "parent": [12, 11, 11], "probability": [0.3, 0.3, 0.7]})
    assert len(rank_decisions(table)) == 2 and len(rank_decisions(table, candidates)) == 1


def test_each_division_start_and_end_is_queued_once(table):
    table.loc[[20, 30], "parent"] = 10, -1
    queue = rank_decisions(table)
    assert sorted(zip(queue["kind"], queue["parent"], strict=True)) == [
        ("division", 10),
        ("end", 2),
        ("end", 12),
        ("start", -1),
    ]
    set_alternative(table, 30, 21, 0.2)
    assert rank_decisions(table).query("kind == 'end'")["id"].tolist() == [11]


def test_pins_settle_decisions_and_corrections_raise_their_neighbours(table):
    initial_parents = table["parent"].to_numpy().copy()
    table.loc[[20, 21], "parent"] = 12, 11
    table.loc[20, "probability"] = 0.5
    pins = pd.DataFrame({"id": [20], "parent": [12], "pin": ["link"]})
    assert rank_decisions(table, pins=pins).empty
    assert rank_decisions(table, pins=pins, initial_parents=initial_parents)["id"].tolist()[:2] == [21, 29]


def test_repair_over_several_frames_is_one_entry(table):
    table = table.assign(status="cell", status_probability=1.0, part_of=-1)
    table.loc[[10, 19, 28], "status"] = "merged"
    table.loc[[10, 19, 28], "status_probability"] = [0.9, 0.7, 0.9]
    fragments = table.loc[[12, 21]].assign(id=[50, 51], parent=-1, status="fragment", part_of=[12, 21])
    table = pd.concat([table, fragments.assign(status_probability=[0.8, 0.9])])
    queue = rank_decisions(table)
    assert queue[["id", "kind"]].to_numpy().tolist() == [[19, "merged"], [50, "fragment"]]
    assert queue["expected_errors"].tolist() == pytest.approx([0.5, 0.3])
    pins = pd.DataFrame({"id": [10], "parent": [-1], "pin": ["cells"]})
    assert rank_decisions(table, pins=pins)["id"].tolist() == [50]
