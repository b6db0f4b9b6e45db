import jax.numpy as jnp
import numpy as np
import pytest

from jaxtrack.energy.growth import GrowthModel, with_growth
from jaxtrack.energy.shape import SisterSizes, Size
from jaxtrack.energy.term import Energy
from jaxtrack.energy.view import Cell
from jaxtrack.lineage.growth import exponential, linear


def cell(area, **features):
    neutral = ["growth", "grew", "will_grow", "bulk", "born", "splits", "log_elapsed", "size_surprise"]
    known = dict.fromkeys(neutral, 0.0) | {"area": area, "log_size": jnp.log(area), "elapsed": 1.0} | features
    return Cell(known | {"size_spread": 0.3})


@pytest.mark.parametrize(
    ("function", "rate", "pace", "grown"),
    [(exponential, 0.02, 1.5, 100 * np.exp(0.15)), (linear, 4.0, 0.5, 110), (linear, 4.0, np.nan, 120)],
)
def test_the_cheapest_size_is_the_one_that_the_model_predicts(function, rate, pace, grown):
    model = GrowthModel(function, "area", {"rate": rate}, interval=5.0)
    move, _, divide = with_growth(Energy([Size(), SisterSizes()]), model).terms
    mother, factors = cell(100.0, pace_before=pace), [0.98, 1, 1.02]
    moves = [move.density(move.observe(mother, cell(grown * each))) for each in factors]
    halves = [cell(grown * each / 2) for each in factors]
    divisions = [divide.density(divide.observe(mother, half, half)) for half in halves]
    assert np.argmin(moves) == np.argmin(divisions) == 1
