import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from skimage.measure import regionprops_table
from typer.testing import CliRunner

from jaxtrack import InputError, simulate
from jaxtrack.cli import app
from jaxtrack.lineage import number_tracks
from jaxtrack.simulate import rods

SMALL = {
    "colony": lambda seed: simulate.colony(frames=12, cells=20, seed=seed),
    "tissue": lambda seed: simulate.tissue(frames=8, cells=40, shift=1, turn=20, seed=seed),
    "nuclei": lambda seed: simulate.nuclei(frames=20, cells=60, seed=seed),
    "nuclei in 3D": lambda seed: simulate.nuclei(frames=20, cells=60, dim=3, seed=seed),
}


def links(table):
    """A row per link, with the parent's columns suffixed `_before`, and how many children it has."""
    joined = table.merge(table, left_on="parent", right_on="id", suffixes=("", "_before"))
    return joined.assign(children=joined.groupby("parent").id.transform("size"))


def step_lengths(joined):
    return np.hypot(joined.x - joined.x_before, joined.y - joined.y_before)


@pytest.fixture(scope="module")
def colony():
    return simulate.colony(frames=30, cells=70, growth_rate=0.11, intensity=True)


@pytest.mark.parametrize("kind", SMALL)
def test_lineages_are_valid_seeded_and_shuffled(kind):
    table = SMALL[kind](0)
    joined = links(table)
    assert table.id.tolist() == list(range(len(table)))
    assert len(joined) == (table.parent >= 0).sum()
    assert (joined.frame == joined.frame_before + 1).all()
    assert joined.children.max() == 2
    assert table[["track", "lineage"]].equals(number_tracks(table)[["track", "lineage"]])
    assert not joined[joined.frame == joined.frame.max()].sort_values("id").parent.is_monotonic_increasing
    assert table.equals(SMALL[kind](0))
    assert not table.x[:5].equals(SMALL[kind](1).x[:5])


def test_rods_grow_at_the_stated_rate_and_halve(colony):
    joined = links(colony)
    growth = np.log(joined.groupby("parent").area.sum() / joined.groupby("parent").area_before.first())
    assert growth.mean() == pytest.approx(0.11, rel=0.02)
    assert 70 <= (colony.frame == 29).sum() < 90


def test_rods_do_not_overlap(colony):
    last = colony[colony.frame == 29].assign(frame=0)
    assert (simulate.render(last).labels > 0).sum() == pytest.approx(last.area.sum(), rel=0.02)


def test_growth_rates_differ_and_are_inherited():
    joined = links(simulate.colony(frames=12, cells=80, rate_spread=0.3, inheritance=0.8))
    born = np.log(joined[joined.children == 2][["true_growth_rate", "true_growth_rate_before"]])
    assert born.true_growth_rate.std() > 0.15
    assert 0.5 < born.corr().iloc[0, 1] < 0.95


def test_contact_derivatives_agree_with_finite_differences():
    pose = np.array([[0, 0, 0.1], [8, 19, -0.05], [60, 3, 1.0]])
    half, nudge = np.array([25.0, 30, 20]), 1e-6 * np.random.default_rng(0).normal(size=(3, 3))
    gap, opening, _ = rods._contacts(pose, half, 17)
    assert len(gap) >= 3
    np.testing.assert_allclose(
        rods._contacts(pose + nudge, half, 17)[0] - gap, opening @ nudge.ravel(), atol=1e-9
    )


def test_the_colony_is_as_hard_as_the_real_one(data):
    def figures(table):
        joined = links(table).query("children == 1")
        frames = [frame for _, frame in table.groupby("frame")]
        trees = [KDTree(frame[["x", "y"]]) for frame in frames]
        nearest = [
            a.id.to_numpy()[tree.query(b[["x", "y"]])[1]]
            for a, tree, b in zip(frames, trees, frames[1:], strict=False)
        ]
        wrong = np.mean(np.concatenate(nearest) != pd.concat(frames[1:]).parent)
        turns = np.abs(np.sin(joined.angle - joined.angle_before))
        growth = np.log(joined.area / joined.area_before)
        return [wrong, step_lengths(joined).median(), turns.median(), growth.median(), table.length.median()]

    real = figures(pd.read_csv(data / "lineages" / "bacteria.csv"))
    assert figures(simulate.colony(frames=53, cells=350)) == pytest.approx(real, rel=0.2)


def test_tissue_flows_outwards_and_shifts_and_turns_are_rigid():
    still, moved = (simulate.tissue(frames=6, shift=amount, turn=20 * amount) for amount in (0, 2))
    joined = links(still).query("children == 1")
    assert np.polyfit(joined.x_before, joined.x, 1)[0] == pytest.approx(np.exp(0.06), abs=0.02)
    assert step_lengths(links(moved)).median() > 5 * step_lengths(joined).median()
    last = [pdist(table[table.frame == 5][["x", "y", "z"]]) for table in (still, moved)]
    np.testing.assert_allclose(*last, atol=0.4)


def test_nuclei_are_awkward_in_the_stated_ways():
    table = simulate.nuclei(frames=40, cells=600)
    joined = links(table).assign(step=step_lengths)
    moves, births = joined.query("children == 1"), joined.query("children == 2")
    speeds = moves.groupby("track").step.mean()
    assert speeds.quantile(0.9) > 4 * speeds.quantile(0.1)
    assert births.step.median() > 3 * moves.step.median()
    assert (births.area / births.area_before).median() < 0.42
    assert ((table.parent < 0) & (table.frame > 0)).sum() > 50
    assert table.angle.isna().mean() == pytest.approx(0.03, abs=0.005)
    assert (table.frame == 39).sum() == pytest.approx(600, rel=0.15)
    assert links(simulate.nuclei(divisions=False)).children.max() == 1


@pytest.mark.parametrize("kind", SMALL)
def test_mistakes_keep_the_truth(kind):
    clean = SMALL[kind](0)
    faulty = simulate.mistakes(clean, missed=0.1, false=0.05, jitter=0.1, merged=0.05, split=0.05)
    real = faulty[faulty.true_x.notna()]
    parent, kept = dict(zip(clean.id, clean.parent, strict=True)), {*real.id, -1}
    for row in real.itertuples():
        ancestor = parent[row.id]
        while ancestor not in kept:
            ancestor = parent[ancestor]
        assert row.parent == ancestor
    assert real.true_x.tolist() == clean.x[real.id].tolist()
    invented = faulty[faulty.true_x.isna()]
    assert len(real) < len(clean) and len(invented) > 0.05 * len(clean)
    assert (invented.parent == -1).all() and not faulty.parent.isin(invented.id).any()
    assert faulty.id.is_unique and faulty.attrs == clean.attrs


@pytest.mark.parametrize("mistake", ["merged", "split"])
def test_merging_and_splitting_keep_each_frames_area_and_centre(colony, mistake):
    def totals(table):
        return table.assign(moment=table.area * table.x).groupby("frame")[["area", "moment"]].sum()

    faulty = simulate.mistakes(colony, **{mistake: 0.2})
    assert abs(len(faulty) - len(colony)) > 0.05 * len(colony)
    np.testing.assert_allclose(totals(faulty), totals(colony))


def test_images_measure_back_to_the_table(colony):
    last = colony[colony.frame == 29].assign(frame=0)
    labels, intensity = simulate.render(last, pixel=0.5)
    names = ["centroid", "area", "axis_major_length", "orientation", "intensity_mean"]
    found = pd.DataFrame(regionprops_table(labels[0], intensity[0], names, spacing=(0.5, 0.5)))
    np.testing.assert_allclose(found[["centroid-1", "centroid-0"]], last[["x", "y"]], atol=1.5)
    np.testing.assert_allclose(found[["area", "axis_major_length"]], last[["area", "length"]], rtol=0.06)
    np.testing.assert_allclose(np.cos(found.orientation + last.angle.to_numpy()), 0, atol=0.03)
    np.testing.assert_allclose(found.intensity_mean - 10, last.intensity, rtol=0.06)


def test_the_command_writes_a_table_and_matching_masks(tmp_path):
    import tifffile

    out, masks = tmp_path / "cells.csv", tmp_path / "masks.tif"
    arguments = f"simulate tissue --frames 3 --cells 20 --false 0.1 -o {out} --masks {masks}"
    assert CliRunner().invoke(app, arguments.split()).exit_code == 0
    assert (
        tifffile.imread(masks).max(axis=(1, 2, 3)).tolist()
        == pd.read_csv(out).groupby("frame").size().tolist()
    )
    assert "--turn does not apply" in str(
        CliRunner().invoke(app, f"simulate colony --turn 3 -o {out}".split()).exception
    )


@pytest.mark.parametrize(
    ("simulator", "settings", "message"),
    [
        (simulate.colony, {"frames": 500, "growth_rate": 0.1}, "limited to"),
        (simulate.tissue, {"frames": 0}, "at least one frame"),
        (simulate.nuclei, {"frames": 10**5, "cells": 10**5}, "over the limit"),
        (simulate.nuclei, {"death": 2}, "death must be between"),
    ],
)
def test_impossible_movies_are_refused(simulator, settings, message):
    with pytest.raises(InputError, match=message):
        simulator(**settings)


@pytest.mark.parametrize("simulator", [simulate.colony, simulate.tissue, simulate.nuclei])
@pytest.mark.parametrize(("frames", "cells"), [(1, 5), (30, 2)])
def test_tiny_movies(simulator, frames, cells):
    table = simulator(frames=frames, cells=cells)
    assert len(table) > 0 and table.frame.max() <= frames - 1 and np.isfinite(table.x).all()
