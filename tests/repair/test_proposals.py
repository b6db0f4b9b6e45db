import numpy as np
import pytest

from jaxtrack.repair.proposals import get_mahalanobis


@pytest.mark.parametrize("dim", [2, 3])
def test_mahalanobis_lengths_equal_those_by_the_inverse(dim):
    rng = np.random.default_rng(0)
    offset, factor = rng.normal(size=(50, dim)), rng.normal(size=(50, dim, dim + 1))
    expected = np.einsum("ni,nij,nj->n", offset, np.linalg.inv(factor @ factor.mT), offset)
    np.testing.assert_allclose(get_mahalanobis(offset, factor @ factor.mT), expected)
