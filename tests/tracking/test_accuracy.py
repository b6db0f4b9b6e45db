"""The accuracy guard: real movies must be tracked as well as recorded, within noise."""

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt

RECORDED = {  # (movie, frame step): wrong parents, division F1
    ("ascidian_07", 4): (0, 1.000),
    ("bacteria", 1): (4, 1.000),
    ("bacteria", 2): (10, 0.993),
    ("bacteria", 3): (10, 0.983),
    ("bacteria_noisy", 1): (13, 0.999),
    ("epidermis_1", 1): (173, 0.833),
    ("meristem_01", 1): (2, 0.997),
    ("meristem_04", 1): (38, 0.967),
    ("migration", 1): (10, 0.954),
    ("migration", 4): (69, 0.780),
    ("myoblasts", 20): (194, 0.817),
    ("worm_a", 1): (10, 0.994),
    ("worm_a", 3): (80, 0.881),
    ("worm_a_noisy", 1): (98, 0.946),
    ("yeast_04", 1): (46, 1.000),
}


def load_movie(data, movie, step=1):
    truth = pd.read_csv(data / "lineages" / f"{movie}.csv")
    truth = jt.lineage.subsample(truth, step) if step > 1 else truth
    return truth.drop(columns=["track", "lineage"], errors="ignore").reset_index(drop=True)


@pytest.mark.parametrize(("movie", "step"), RECORDED)
def test_accuracy_is_no_worse_than_recorded(data, movie, step):
    truth, (wrong, division_f1) = load_movie(data, movie, step), RECORDED[movie, step]
    score = jt.score(jt.track(truth.drop(columns="parent"), divisions=not movie.startswith("yeast")), truth)
    # Errors come in pairs, so their count has about twice a Poisson variance.
    assert score.wrong <= wrong + 1.5 * np.sqrt(2 * wrong) + 2
    f1_noise = np.sqrt((1 - division_f1) / max(2 * score.divisions_true, 1))
    assert score.division_f1 >= division_f1 - max(1.5 * f1_noise, 0.02)


@pytest.mark.parametrize(("pixel", "slice_thickness"), [(0.08651, 0.5), (1.0, 0.1)])
def test_z_in_slices_is_tracked_like_calibrated_z(data, pixel, slice_thickness):
    truth = load_movie(data, "worm_a")
    cells = truth.assign(x=truth["x"] / pixel, y=truth["y"] / pixel, z=(truth["z"] / slice_thickness).round())
    result = jt.track(cells.drop(columns="parent"))
    assert jt.score(result, truth).wrong <= 20 and "z was scaled" in result.summary()
    assert result.z_scale == pytest.approx(slice_thickness / pixel, rel=0.4)


def test_term_order_zero_weights_and_zero_costs_change_no_link(data):
    class Free(jt.Term):
        def move(self, cell, successor):
            return 0.0

    cells, energy = load_movie(data, "bacteria", 2).drop(columns="parent"), jt.default_energy()
    changed = jt.Energy(energy.terms[::-1], weights=energy.weights[::-1]).without("Size") + Free()
    expected = jt.track(cells, energy=energy.weighted(Size=0)).table["parent"]
    assert jt.track(cells, energy=changed).table["parent"].equals(expected)
