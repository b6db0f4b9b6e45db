"""Eq. 5 and 6: the updates, the published fragmentation, and the price that stops it."""

import jax
import numpy as np
import pytest

import jaxtrack as jt
from jaxtrack.energy.parameters import convert_floats
from jaxtrack.presets import TrackEnergy, track_whole_movie, whole_movie
from jaxtrack.tracking.layout import Layout


@pytest.fixture(scope="module")
def truth():
    return jt.simulate.tissue(frames=10, cells=40, seed=3)


def test_as_published_it_breaks_up_even_the_true_tracks_and_a_price_stops_that(truth):
    published = track_whole_movie(truth, start=truth)
    priced = track_whole_movie(truth, TrackEnergy(price=3.0), start=truth)
    assert jt.score(published, truth).pieces > 1.3
    assert jt.score(priced, truth).pieces < 1.1
    assert jt.score(priced, truth).error < 0.05
    at_rows = priced.coordinates[truth["frame"], priced.owner]
    assert np.median(np.linalg.norm(at_rows - truth[["x", "y", "z"]], axis=1)) < 0.3


@pytest.mark.parametrize("price", [0.0, 3.0])
def test_every_update_lowers_the_energy_until_it_is_level(truth, price):
    movie, energy, temperature = (
        Layout.from_table(truth),
        convert_floats(TrackEnergy(price=price)),
        np.float32(1.0),
    )
    tracks = whole_movie.init_tracks(movie, whole_movie._get_start_parents(truth, truth, movie))
    tracks = whole_movie.renew_candidates(energy.update_geometry(tracks))
    values = []
    for _ in range(10):
        tracks = energy.update_assignments(tracks, np.asarray(temperature))
        values.append(free_energy(energy, tracks, temperature))
        before, tracks = tracks, energy.update_geometry(tracks)
        values.append(free_energy(energy, tracks, temperature))
    assert np.diff(values).max() < 1e-4 * abs(values[0]) < values[0] - values[-1]
    assert (
        np.abs(slope(tracks.y, energy, before)).max()
        < 0.01 * np.abs(slope(tracks.y + 0.1, energy, before)).max()
    )


free_energy = jax.jit(
    lambda energy, tracks, temperature: energy(tracks) + temperature * energy.barrier(tracks)
)
slope = jax.jit(jax.grad(lambda y, energy, tracks: energy(tracks._replace(y=y))))


def test_a_start_of_other_cells_is_refused(truth):
    with pytest.raises(jt.InputError, match="same ids"):
        track_whole_movie(truth, start=truth.iloc[1:])
