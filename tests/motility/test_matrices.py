import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.motility import averages, linear

R_NAMES = {
    "straightness": "confinement",
    "asphericity": "asphericity",
    "pairwiseOutreach": "outreach",
    "pairwiseDisplacement": "displacement",
}


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e6), (1e-9, 0), (1e9, 0)])
def test_matrices_follow_the_definitions(brute, wander, dim, scale, shift):
    points = wander(24, dim)
    found = jt.staggered(points * scale + shift)
    for name, expected in brute(points).items():
        assert np.isnan(expected).any()
        np.testing.assert_allclose(found[name], expected, atol=1e-5)
    assert (found.prolateness is None) == (dim == 2)


def test_averages_and_linear_measures_are_those_of_the_matrices(brute, wander):
    points = wander(24, 3)
    mean, first = averages(points), linear(points)
    for name, matrix in brute(points).items():
        assert mean[name] == pytest.approx(np.nanmean(matrix), abs=1e-5)
        np.testing.assert_allclose(first[name], matrix[:, 0], atol=1e-5)
    assert np.isnan(averages(np.ones((5, 3))).confinement)


def test_gradients_match_finite_differences_and_survive_rest(brute, wander):
    def total(points):
        return sum(jax.tree.leaves(averages(points)))

    def truth(points):
        return sum(np.mean(matrix) for matrix in brute(points).values())

    rng = np.random.default_rng(1)
    moving, direction = rng.normal(size=(2, 6, 2))
    there_and_back = np.array([[0, 0], [1, 0], [0, 0], [0, 0], [0, 2], [0, 0]], float)
    batch = jnp.array([moving, wander(6, 2, seed=3), there_and_back, np.zeros((6, 2))])
    gradients = jax.jit(jax.vmap(jax.grad(total)))(batch)
    slope = (truth(moving + 1e-6 * direction) - truth(moving - 1e-6 * direction)) / 2e-6
    assert np.vdot(gradients[0], direction) == pytest.approx(slope, rel=1e-3)
    assert np.isfinite(gradients).all()


def test_a_measure_of_ones_own(wander, as_table):
    points = wander(12, 2)
    extra = {"rate": lambda segment: segment.gyration[0, 1] + segment.vector[1] / segment.steps}
    matrix = jt.staggered(points, extra)["rate"]
    assert matrix[9, 2] == pytest.approx(
        np.cov(points[2:11].T, bias=True)[0, 1] + (points[10, 1] - points[2, 1]) / 8, abs=1e-5
    )
    assert jt.measure(as_table([points]), extra=extra)["rate"][0] == pytest.approx(
        np.nanmean(matrix), abs=1e-5
    )


@pytest.mark.parametrize(
    ("points", "extra", "message"),
    [
        (np.zeros((1, 2)), None, "two or more rows"),
        (np.zeros((3, 50)), None, "2 or 3 coordinates"),
        ([[0, 0], [np.nan, 1], [2, 2]], None, "point 2"),
        (np.zeros((20_000, 2)), None, "limited to"),
        (np.eye(2), {"outreach": abs}, "built-in"),
        (np.eye(2), {"mine": lambda segment: segment.vector}, "one number"),
    ],
)
def test_bad_tracks_are_refused(points, extra, message):
    with pytest.raises(jt.InputError, match=message):
        jt.staggered(points, extra)


def read(data, name):
    return pd.read_csv(data / f"tracks/{name}.csv", dtype={"track": str})


def test_matrices_match_celltrackr(data):
    reference = read(data, "celltrackr_matrices")
    reference = reference[reference["measure"].isin(R_NAMES)]
    assert len(reference) > 4000
    for (name, track), rows in reference.groupby(["set", "track"]):
        table = read(data, name)
        found = jt.staggered(table[table["track"] == track].filter(["x", "y", "z"]))
        for measure, entries in rows.groupby("measure"):
            ours = np.asarray(found[R_NAMES[measure]])[entries["last_point"] - 1, entries["first_point"]]
            np.testing.assert_allclose(ours, entries["value"], atol=1e-5)


def test_averages_match_celltrackr(data):
    names = {f"eq22_mean.{theirs}": ours for theirs, ours in R_NAMES.items()}
    names |= {
        "whole.trackLength": "path_length",
        "whole.displacement": "net_distance",
        "whole.speed": "speed",
    }
    for name, rows in read(data, "celltrackr_reference").groupby("set"):
        expected = rows.pivot(index="track", columns="measure", values="value")
        found = jt.measure(read(data, name)).set_index("track").loc[expected.index]
        np.testing.assert_allclose(found[list(names.values())], expected[list(names)], rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(
            np.radians(found["turning_angle"]), expected["whole.meanTurningAngle"], atol=1e-5
        )


def test_masked_tracks_batch_under_vmap_and_grad(brute, wander):
    points = np.stack([wander(9, 2, seed) for seed in range(4)])
    mask = np.arange(9) < np.array([[9], [5], [9], [1]])
    mask[2, [0, 4]] = False
    padded = np.where(mask[..., None], points, np.nan)

    def get_confinement(points, mask):
        return jt.motility.averages(points, mask=mask).confinement

    means, gradients = jax.vmap(jax.value_and_grad(get_confinement))(padded, mask)
    assert np.isnan(means[3]) and np.isfinite(gradients).all() and not gradients[~mask].any()
    for index in range(3):
        expected = brute(points[index][mask[index]])["confinement"]
        assert means[index] == pytest.approx(np.nanmean(expected), abs=1e-5)
        matrix = jt.staggered(padded[index] + 1e6, mask=mask[index]).confinement
        padding = (0, 8 - len(expected))
        np.testing.assert_allclose(matrix, np.pad(expected, padding, constant_values=np.nan), atol=1e-5)
    unpadded = jax.grad(get_confinement)(points[2][mask[2]], None)
    np.testing.assert_allclose(gradients[2][mask[2]], unpadded, atol=1e-5)
    with pytest.raises(jt.InputError, match="mask must be 9 booleans"):
        jt.staggered(points[0], mask=mask[0, :5])
