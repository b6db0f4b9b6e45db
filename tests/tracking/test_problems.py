"""The level below `track`."""

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt


def test_a_result_restarts_as_a_problem_with_the_same_links(colony, tracked_colony):
    problem = jt.problem(tracked_colony)
    names = ["Distance", "Midpoint", "Size", "SizeConservation", "Division", "Vanishing", "Appearance"]
    energy = jt.Energy([tracked_colony.energy[name] for name in names])
    table = jt.to_table(tracked_colony, problem, jt.solve(energy, problem, jt.Annealing(refit=False)))
    assert list(table.columns) == list(tracked_colony.table.columns.drop("status_probability"))
    assert (table["parent"] == tracked_colony.table["parent"]).mean() > 0.98


def test_pins_gaps_and_features_in_the_users_order(drifting):
    movie = drifting(6, 3).drop(8).sample(frac=1, random_state=0)
    problem = jt.problem(movie, max_gap=1, pins=pd.DataFrame({"id": [6], "parent": [1]}))
    table = jt.to_table(
        movie,
        problem,
        jt.solve(
            jt.energy.SquaredDistance(theta=9.0) + jt.energy.Bending() + jt.energy.AffinePenalty(), problem
        ),
    )
    assert table.index.equals(movie.index) and list(table.loc[[6, 14, 15], "parent"]) == [1, 2, 9]
    real, given = problem.rows >= 0, problem.with_features(given=movie["cell"].to_numpy())
    np.testing.assert_array_equal(given.cells["given"][real], problem.cells["cell"][real])


def test_what_cannot_be_a_problem_is_refused(drifting):
    for cells, options, message in [
        (drifting(frames=1), {}, "two frames"),
        (drifting().assign(movie=np.arange(80) % 2), {}, "one movie"),
        (drifting(200), {"like": jt.problem(drifting(3))}, "does not fit"),
    ]:
        with pytest.raises(jt.InputError, match=message):
            jt.problem(cells, **options)
