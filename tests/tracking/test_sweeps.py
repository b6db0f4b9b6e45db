import numpy as np
import pytest

import jaxtrack as jt

ENERGY = jt.Energy([jt.energy.SquaredDistance()])


@pytest.fixture(scope="module")
def cells(drifting):
    return drifting(cells=9, frames=3)


def test_each_run_of_a_sweep_is_the_solve_of_its_settings(cells):
    problem = jt.problem(cells, map="none", divisions=False)
    settings = {"weights": {"SquaredDistance": [1, 0.2]}, "temperatures": [1, 0.5], "seeds": [0, 1]}
    quiet = jt.sweep(cells, ENERGY, **settings, noise=0, problem=problem)
    assert len(quiet.settings) == 8
    for run, setting in quiet.settings.iterrows():
        energy = ENERGY.weighted(SquaredDistance=setting["SquaredDistance"])
        alone = jt.solve(energy, problem, jt.Annealing(end=setting["temperature"]))
        np.testing.assert_allclose(quiet.solutions.assignments[run], alone.assignments, atol=1e-4)
    assert quiet.tables[0]["parent"].tolist() == [-1] * 9 + list(range(18))

    noisy, again = (jt.sweep(cells, ENERGY, **settings, problem=problem) for _ in range(2))
    np.testing.assert_allclose(noisy.solutions.assignments, again.solutions.assignments, atol=1e-5)
    assert np.abs(noisy.solutions.assignments[4] - noisy.solutions.assignments[5]).max() > 0.1
    # Without noise the solver is at the minimum of the energy that is reported.
    assert (noisy.settings["energy"] > quiet.settings["energy"]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing to sweep"),
        ({"weights": {"SquareDistance": [1]}}, "did you mean 'SquaredDistance'"),
        ({"temperatures": [1, 0]}, "above 0"),
        ({"seeds": [0.5]}, "whole numbers"),
        ({"seeds": range(10**4), "temperatures": range(1, 10**4)}, "too many"),
    ],
)
def test_bad_settings_are_named(cells, settings, message):
    with pytest.raises(jt.InputError, match=message):
        jt.sweep(cells, ENERGY, **settings)
