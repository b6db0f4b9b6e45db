import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import jaxtrack as jt


def by_definition(points):
    """The matrices, read straight from the paper: in float64, with eigenvalues and all pairs of points."""
    count, dim = len(points) - 1, points.shape[1]
    names = ["confinement", "asphericity", "outreach", "displacement", "prolateness"][: dim + 2]
    matrices = np.full((len(names), count, count), np.nan)
    for m in range(count):
        for n in range(m, count):
            part = points[m : n + 2] - points[m]
            length = np.linalg.norm(np.diff(part, axis=0), axis=1).sum()
            if length > 0:
                distance, widest = np.linalg.norm(part[-1]), pdist(part).max()
                radii = np.linalg.eigvalsh(np.cov(part.T, bias=True))
                off = (radii - radii.mean()) / radii.mean()
                asphericity, prolateness = (off**2).sum() / (dim * (dim - 1)), 4 / 9 * (off.prod() + 1 / 4)
                values = [distance / length, asphericity, widest / length, distance / widest, prolateness]
                matrices[:, n, m] = matrices[:, m, n] = values[: len(names)]
    return dict(zip(names, matrices, strict=True))


@pytest.fixture(scope="session")
def brute():
    return by_definition


@pytest.fixture(scope="session")
def wander():
    """Tracks that rest for about a third of their steps."""

    def wander(size, dim, seed=0):
        rng = np.random.default_rng(seed)
        moves = rng.random((size, 1)) > 0.3
        moves[-1] = True
        return np.cumsum(rng.normal(0.2, 1, (size, dim)) * moves, axis=0)

    return wander


@pytest.fixture(scope="session")
def as_table():
    def as_table(tracks):
        parts = [
            pd.DataFrame(dict(zip("xyz", np.transpose(points), strict=False))).assign(
                track=number, t=range(len(points))
            )
            for number, points in enumerate(tracks)
        ]
        return pd.concat(parts, ignore_index=True)

    return as_table


@pytest.fixture(scope="session")
def walks():
    return jt.simulate.walks()


@pytest.fixture(scope="session")
def measures(walks):
    return jt.measure(walks)
