import numpy as np
import pytest

from jaxtrack import simulate
from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import child_counts, parent_rows


@pytest.fixture(scope="module")
def culture():
    return simulate.nuclei(frames=100, cells=400, blanks=0, speed=1.5)


def measure_errors(culture, faulty):
    count = faulty["true_cell_count"].to_numpy()
    merged = faulty[count > 1]
    tracks = merged.assign(track=culture["track"].to_numpy()[merged["id"]]).sort_values(["track", "frame"])
    episode = ((tracks["track"].diff() != 0) | (tracks["frame"].diff() != 1)).cumsum()
    duration = episode.value_counts()
    return {
        "merged": count[count > 1].sum() / len(culture),
        "median_frames": duration.median(),
        "long_frames": duration.quantile(0.9),
        "in_long_merges": duration[duration > 3].sum() / duration.sum(),
        "in_triples": count[count > 2].sum() / count[count > 1].sum(),
        "area_ratio": faulty["area"][count == 2].median() / faulty["area"][count == 1].median(),
        "missed": 1 - count.sum() / len(culture),
        "false": (count == 0).mean(),
    }


@pytest.mark.parametrize(
    ("like", "expected"),
    [
        (
            "fluorescence",
            [
                (0.04, 0.05),
                (2, 2),
                (7, 10),
                (0.66, 0.78),
                (0.02, 0.22),
                (1.55, 1.75),
                (0.06, 0.1),
                (0.025, 0.034),
            ],
        ),
        (
            "phase contrast",
            [
                (0.18, 0.22),
                (3, 3),
                (10, 14),
                (0.78, 0.87),
                (0.1, 0.22),
                (1.55, 1.75),
                (0.02, 0.03),
                (0.045, 0.06),
            ],
        ),
    ],
)
def test_errors_have_the_statistics_of_real_watersheds(culture, like, expected):
    measured = measure_errors(culture, simulate.mistakes(culture, like=like))
    for (name, value), (low, high) in zip(measured.items(), expected, strict=True):
        assert low <= value <= high, name


def test_unknown_profile_is_rejected(culture):
    with pytest.raises(InputError, match="phase contrast"):
        simulate.mistakes(culture, like="phase")


def test_bud_starts_small_at_the_edge_of_its_mother():
    table = simulate.budding(frames=20, cells=30)
    buds = table[table["true_bud"] & (table["frame"] > 0)]
    pairs = buds.merge(table[~table["true_bud"]], on="parent", suffixes=("", "_mother"))
    distance = np.hypot(pairs["x"] - pairs["x_mother"], pairs["y"] - pairs["y_mother"])
    assert len(pairs) == len(buds) > 8
    assert (pairs["area"] < 0.3 * pairs["area_mother"]).all()
    np.testing.assert_allclose(
        distance, np.sqrt(pairs[["area", "area_mother"]] / np.pi).sum(axis=1), rtol=0.2
    )


def test_cells_leave_a_mother_machine_only_at_the_open_end():
    table = simulate.mother_machine(frames=30, cells=30)
    parent = parent_rows(table)
    leaves = (child_counts(parent) == 0) & (table["frame"] < 29)
    assert leaves.sum() > 20 and (table["y"][leaves] > 0.85 * table["y"].max()).all()
    assert (parent[table["frame"] > 0] >= 0).all()
    assert np.abs(table["x"] - table["x"].to_numpy()[parent])[parent >= 0].max() < 10
