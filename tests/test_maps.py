import jax
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.spatial.transform import Rotation

from jaxtrack import maps

fitted = jax.jit(lambda map, *data: map.fit(*data))


def clouds(dim):
    rng = np.random.default_rng(dim)
    points = rng.uniform(-3, 5, (20, dim))
    return (
        points,
        points + np.sin(points[:, ::-1]) + 1,
        rng.uniform(0.5, 2, 20),
        rng.uniform(-3, 5, (20, dim)),
    )


@pytest.mark.parametrize("smoothing", [0.0, 2.0])
@pytest.mark.parametrize(("dim", "kernel"), [(2, "thin_plate_spline"), (3, "linear")])
def test_the_thin_plate_is_scipys(dim, kernel, smoothing):
    points, targets, weights, new = clouds(dim)
    precision = smoothing * (np.arange(20) > dim)
    map = fitted(maps.ThinPlate.over(points), points, targets, weights, precision)
    exact = RBFInterpolator(points, targets, kernel=kernel, degree=1, smoothing=smoothing / weights)
    np.testing.assert_allclose(map(new), exact(new), atol=0.02)


@pytest.mark.parametrize("dim", [2, 3])
def test_the_affine_map_is_least_squares(dim):
    points, targets, weights, new = clouds(dim)
    root, design = np.sqrt(weights)[:, None], np.column_stack([np.ones(20), points])
    exact = np.linalg.lstsq(root * design, root * targets)[0]
    map = fitted(maps.Affine.over(points), points, targets, weights)
    np.testing.assert_allclose(map(new), exact[0] + new @ exact[1:], atol=1e-3)


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_rigid_map_is_procrustes_and_never_mirrors(mirrored):
    points, targets, weights, new = clouds(3)
    targets = Rotation.from_rotvec([1, 2, 0.5]).apply(targets) * [1, 1, -1 if mirrored else 1]
    before, after = (np.average(each, axis=0, weights=weights) for each in (points, targets))
    turn = Rotation.align_vectors(targets - after, points - before, weights)[0]
    map = fitted(maps.Rigid.over(points), points, targets, weights)
    np.testing.assert_allclose(map(new), turn.apply(new - before) + after, atol=1e-3)


@pytest.mark.parametrize("kind", [maps.Affine, maps.Rigid, maps.ThinPlate])
@pytest.mark.parametrize("spread", [[1, 0, 0], [1, 1, 0], [0, 0, 0]], ids=["line", "plane", "point"])
def test_degenerate_cells_still_give_their_shift(kind, spread):
    points, _, weights, _ = clouds(3)
    points = Rotation.from_rotvec([1, 2, 0.5]).apply(points * spread)
    map = fitted(kind.over(points), points, points + 1, weights)
    np.testing.assert_allclose(map(points + 0.5), points + 1.5, atol=0.1)


def test_a_rigid_map_has_a_gradient_on_a_square():
    """The cells spread equally in x and y, where the singular vectors have no derivative."""
    square = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    turn = jax.jit(jax.grad(lambda targets: maps.Rigid.over(square).fit(square, targets).coefficients[1, 1]))
    np.testing.assert_allclose(turn(square), square[:, ::-1] * [-1, 1] / 8, atol=1e-5)
