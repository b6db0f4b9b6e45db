"""Users' own terms, through `track`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.energy import SquaredDistance


class SameBrightness(jt.Term):
    scale: jax.Array

    def move(self, cell, successor):
        return (jnp.log(successor["intensity"] / cell["intensity"]) / self.scale) ** 2


@pytest.fixture
def crossing(drifting):
    """Cells 0 and 1 change places, which only their brightness shows. Cell 5 has a blank."""
    movie = drifting(12, 4)
    movie["intensity"] = np.where(movie["cell"] == 0, 400.0, 100.0)
    movie.loc[movie["cell"] == 1, ["x", "y"]] = movie.query("cell == 0")[["x", "y"]].add([0, 2]).to_numpy()
    movie.loc[[24, 25, 36, 37], ["x", "y"]] = movie.loc[[25, 24, 37, 36], ["x", "y"]].to_numpy()
    movie.loc[17, "intensity"] = np.nan
    return movie


def test_a_term_overturns_distance_and_new_values_do_not_recompile(crossing, compilations):
    def parents(scale, weight=1, movie=crossing):
        energy = jt.default_energy() + weight * SameBrightness(jnp.array(scale))
        return jt.track(movie, energy=energy).table["parent"]

    assert list(parents(100.0)[[24, 25]]) == [13, 12] and compilations
    compilations.clear()
    assert list(parents(0.2)[12:]) == list(range(36))
    assert list(parents(0.2, weight=0.0)[[24, 25]]) == [13, 12]
    assert list(parents(0.3, movie=crossing.head(36))[[24, 25]]) == [12, 13]
    assert not compilations


@pytest.mark.slow
def test_a_growing_colony_compiles_few_shapes(compilations):
    colony = jt.simulate.colony(frames=60, cells=360)
    sizes = colony.groupby("frame").size()
    assert sizes.max() > 50 * sizes.min()
    assert jt.score(jt.track(colony).table, colony).error < 0.01
    assert len(compilations) <= 14


class Normal(jt.Term):
    """A negative log likelihood, normaliser included, on a column of vectors."""

    log_scale: jt.Calibrated = jt.Calibrated(0.0, spread=2.0, floor=-4.0)
    columns = ("colour",)

    def move(self, cell, successor):
        change = (successor["colour"] - cell["colour"]) * jnp.exp(-self.log_scale.value)
        return jnp.sum(change**2 / 2 + self.log_scale.value)


@pytest.mark.parametrize(("noise", "expected"), [(0.3, 0.3), (3.0, 3.0), (0.0, np.exp(-4))])
def test_a_calibrated_parameter_finds_its_value(drifting, noise, expected):
    movie = drifting(100, 5)
    movie["colour"] = list(np.random.default_rng(0).normal(0, noise / np.sqrt(2), (len(movie), 3)))
    result = jt.track(
        movie, energy=SquaredDistance(sigma=0.15, theta=15.0) + Normal(), map="none", divisions=False
    )
    assert np.exp(result.energy["Normal"].log_scale.value) == pytest.approx(expected, rel=0.1)


class Huber(jt.Geometric):
    def loss(self, residual, cell, successor):
        return 20 * cell["weight"] * jnp.sqrt(jnp.sum(residual**2) + 1e-5) - 12


def test_a_geometric_term_steers_the_map_despite_outliers_and_blanks(drifting):
    movie = drifting(30, 2, step=0)
    movie.loc[30:, "x"] += np.where(np.arange(30) % 5 == 2, -1.5, 1.0)
    movie["weight"] = np.where(movie["cell"] == 3, np.nan, 1.0)
    result = jt.track(movie, energy=Huber(), map="affine", divisions=False)
    np.testing.assert_allclose(result.maps[0]([[25, 20]]), [[26, 20]], atol=0.15)  # The mean step is 0.5.
    assert result.table["probability"].notna().all()


class Rules(jt.Term):
    """Infinite costs, and every kind of hypothesis."""

    def move(self, cell, successor):
        return jnp.where(successor["fresh"] > 0, jnp.inf, 0.0)

    def divide(self, mother, first, second):
        return jnp.where(mother["ripe"] > 0, -20, 20)

    def appear(self, cell):
        return 1.0

    def vanish(self, cell):
        return jnp.where(cell["doomed"] > 0, -jnp.inf, 1.0)


def test_each_kind_of_hypothesis_has_its_method(drifting):
    movie = drifting(9, 2)
    movie = pd.concat([movie, movie.tail(1).assign(id=18, x=lambda table: table["x"] + 2)])
    movie = movie.assign(fresh=movie["id"] == 9, doomed=movie["id"] == 4, ripe=movie["id"] == 8)
    result = jt.track(movie, energy=SquaredDistance(sigma=0.2) + Rules(), map="none")
    assert list(result.table["parent"][9:]) == [-1, 1, 2, 3, -1, 5, 6, 7, 8, 8]
    assert result.table["probability"].notna().all()


class Misspelt(jt.Term):
    def move(self, cell, successor):
        return cell["intensty"]


class Undeclared(Misspelt):
    columns = ("intensty",)


class Vector(jt.Term):
    def move(self, cell, successor):
        return successor["position"] - cell["position"]


class Empty(jt.Term):
    def price(self, cell, successor):
        return 0.0


class VectorLoss(jt.Geometric):
    def loss(self, residual, cell, successor):
        return residual**2


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Misspelt, "did you mean 'intensity'"),
        (Undeclared, "did you mean 'intensity'"),
        (Vector, "Vector.move must return one number"),
        (VectorLoss, "VectorLoss.loss must return one number"),
        (Empty, "Empty defines none of"),
    ],
)
def test_a_faulty_term_is_named(crossing, term, message):
    with pytest.raises(jt.InputError, match=message):
        jt.track(crossing, energy=term())


def test_energies_combine_by_name():
    first, second = SquaredDistance(), SameBrightness(jnp.array(1.0))
    energy = (2 * (first + second * 3) + first).with_barrier(jt.energy.Entropy())
    assert energy.names == ["SquaredDistance", "SameBrightness", "SquaredDistance2"]
    assert energy.weights == (2, 6, 1) and energy["SameBrightness"] is second
    assert energy.without("SquaredDistance").weighted(SameBrightness=5).weights == (5, 1)
    assert (second + energy).barrier == energy.barrier
    with pytest.raises(jt.InputError, match="did you mean 'SameBrightness'"):
        energy.without("SameBrighness")
