"""Movies whose motion misleads a nearest neighbour: channels, rotation, and static debris."""

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.tracking.populations import find_static_rows
from jaxtrack.tracking.tables import NO_PINS


def get_error_rate(truth):
    return (jt.track(truth.drop(columns="parent")).table["parent"] != truth["parent"]).mean()


@pytest.mark.parametrize(
    ("cell_count", "growth_rate", "rotation"), [(6, 0.14, 0.0), (6, 0.1, np.pi), (60, 0.14, 0.6)]
)
def test_rods_in_channels_keep_their_order(cell_count, growth_rate, rotation):
    truth = jt.simulate.mother_machine(frames=40, cells=cell_count, growth_rate=growth_rate, seed=2)
    points = (truth["x"] + 1j * truth["y"]).to_numpy() * np.exp(1j * rotation)
    assert get_error_rate(truth.assign(x=points.real, y=points.imag, angle=truth["angle"] + rotation)) < 0.02


def test_rotating_ring_has_no_wrong_parent():
    rng, index = np.random.default_rng(1), np.arange(14 * 15)
    phase = np.arange(14) + rng.uniform(-0.25, 0.25, 14) - 0.65 * np.arange(15)[:, None]
    points = 50 * np.exp(2j * np.pi * phase.ravel() / 14) + rng.normal(0, 0.2, len(index))
    columns = {"frame": index // 14, "x": points.real, "y": points.imag, "parent": np.maximum(index - 14, -1)}
    assert get_error_rate(pd.DataFrame({"id": index, **columns})) == 0


@pytest.fixture(scope="module")
def dusty():
    """A colony, followed by the rows of 80 specks that are each detected in 90% of the frames."""
    colony, rng = jt.simulate.colony(frames=16, cells=30, seed=3), np.random.default_rng(0)
    sites = rng.uniform(colony[["x", "y"]].min(), colony[["x", "y"]].max(), (80, 2))
    specks = pd.DataFrame(np.tile(sites, (16, 1)) + rng.normal(0, 0.1, (16 * 80, 2)), columns=["x", "y"])
    specks = specks.assign(frame=specks.index // 80, area=10.0, id=specks.index + 10_000, parent=-1)
    return pd.concat([colony, specks.sample(frac=0.9, random_state=0)], ignore_index=True), len(colony)


def test_static_debris_is_tracked_apart_and_accepts_pins(dusty):
    table, cell_count = dusty
    result = jt.track(table)
    assert (result.table["parent"] != table["parent"])[:cell_count].mean() < 0.03
    assert "static objects" in result.summary() and list(result.maps) == list(range(15))
    assert (result.table["parent"][cell_count:] >= 10_000).mean() > 0.8

    speck, cell = table["id"][table["frame"].eq(3)].iloc[-1], table["id"][table["frame"].eq(4)].iloc[0]
    corrected = result.apply_pins(pd.DataFrame({"id": [cell], "parent": [speck]}))
    assert corrected.table.set_index("id")["parent"][cell] == speck


def test_slow_cells_and_mothers_in_channels_are_not_static(drifting):
    for table in (drifting(40, 20, step=0.05), jt.simulate.mother_machine(frames=40, growth_rate=0.2)):
        assert not find_static_rows(table, NO_PINS).any()


def test_cost_of_nan_raises_rather_than_breaking_every_track(drifting):
    class Undefined(jt.Term):
        def costs(self, view):
            return self.padded(view, move=np.full(view.problem.link_shape, np.nan))

    with pytest.raises(jt.InputError, match="solution is NaN"):
        jt.track(drifting(), energy=Undefined(), map="none")


def test_clipped_markers_of_a_fixed_size_are_tracked_as_points():
    points = jt.simulate.nuclei(frames=12, cells=60, speed=8.0, seed=5)[["id", "frame", "x", "y"]]
    area = np.where(points["id"] % 20, 221.0, 221.0 - points["id"] % 17)
    found, expected = (jt.track(each, repair=False).table for each in (points.assign(area=area), points))
    assert found["probability"].equals(expected["probability"])


@pytest.mark.parametrize("angle", [0.0, 1.0])
def test_single_rotated_frame_among_shifted_ones_is_registered(angle):
    rng, index = np.random.default_rng(2), np.arange(12 * 80)
    cloud = np.sqrt(rng.random(80)) * np.exp(2j * np.pi * rng.random(80)) * 50
    frame = index // 80
    points = (
        np.tile(cloud, 12) * np.exp(1j * angle * (frame >= 6)) + 17 * frame + rng.normal(0, 0.3, len(index))
    )
    columns = {"frame": frame, "x": points.real, "y": points.imag, "parent": np.maximum(index - 80, -1)}
    assert get_error_rate(pd.DataFrame({"id": index, **columns})) < 0.01
