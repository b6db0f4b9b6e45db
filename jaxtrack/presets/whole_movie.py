"""Tracking by Eq. 5 and 6 of Gor et al. 2005: the start, the candidates and the lineage, on the host."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.spatial import cKDTree

from jaxtrack.energy.parameters import convert_floats
from jaxtrack.errors import InputError
from jaxtrack.lineage.combining import parents_in
from jaxtrack.lineage.families import one_movie
from jaxtrack.lineage.numbering import number_tracks, roots
from jaxtrack.maps import Affine
from jaxtrack.presets.energies import check_positive, pairwise
from jaxtrack.presets.track_energy import Matches, TrackEnergy, Tracks
from jaxtrack.solver.annealing import Annealing
from jaxtrack.tracking.events import Events, find_group_maxima
from jaxtrack.tracking.layout import Cells, Layout
from jaxtrack.tracking.outputs import prepare_table
from jaxtrack.tracking.result import Result
from jaxtrack.tracking.rounding import round_assignments
from jaxtrack.tracking.tables import track

CANDIDATES = 6  # In each row of L and of N.
MAX_COORDINATES = 5_000_000  # Frames times tracks.
MAX_FORWARD = 10.0  # Beyond this forward weight, float32 loses the last frames beside the first.
SCHEDULE = Annealing(start=1.0, end=0.05, cooling=16, steps=20)


@dataclass(frozen=True, repr=False)
class WholeMovie:
    """What `track_whole_movie` returns.

    Attributes:
        table: every input row, in order, with `id`, `parent`, `track` and `lineage`.
        owner: for each row, the track of Eq. 5 that has it, or -1.
        coordinates: y in the table's units, for each frame that has cells.
        energies: the energy by term (columns) after each step, indexed by temperature.
    """

    table: pd.DataFrame
    owner: Int[np.ndarray, " rows"]
    coordinates: Float[np.ndarray, "frames tracks dim"]
    energies: pd.DataFrame


def track_whole_movie(
    cells: pd.DataFrame,
    energy: TrackEnergy | None = None,
    *,
    start: pd.DataFrame | Result | None = None,
    annealing: Annealing = SCHEDULE,
) -> WholeMovie:
    """Anneal Eq. 5 on one movie. As published it fragments tracks; `TrackEnergy(price=...)` stops that.

    Every track has coordinates in every frame, so time and memory grow as frames times tracks.

    Args:
        cells: a row for each detection; only times and positions are used.
        start: a lineage of the same cells, by default that of the `pairwise` preset. There is a track for
            each of its branches, and it is spare before that branch starts and after it ends.
        annealing: its temperatures and its number of `steps` are used.
        energy: a `TrackEnergy`; by default the published one.
    """
    if not isinstance(energy, TrackEnergy | None):
        raise InputError(
            f"track_whole_movie minimises Eq. 5, so energy is a TrackEnergy; pass {type(energy).__name__} to track"
        )
    energy, table = TrackEnergy() if energy is None else energy, one_movie(prepare_table(cells))
    check_positive(sigma1=energy.sigma1, sigma2=energy.sigma2, sigma3=energy.sigma3, steps=annealing.steps)
    if not 0 <= energy.forward <= MAX_FORWARD:
        raise InputError(f"forward must be from 0 to {MAX_FORWARD:g}, not {energy.forward!r}")
    movie = Layout.from_table(table)
    if len(movie.step) < 2:
        raise InputError("whole-movie tracking needs cells in two frames or more")
    if start is None:
        start = track(cells, method="pairwise", energy=pairwise(), leave_one_out=False)
    rows = movie.rows[movie.rows >= 0]
    tracks = init_tracks(
        movie, _get_start_parents(start.table if isinstance(start, Result) else start, table, movie)
    )

    energy, history = convert_floats(energy), []
    temperatures = np.asarray(annealing.temperature(np.arange(annealing.steps)))
    for temperature in temperatures:
        tracks = energy.update_assignments(
            renew_candidates(energy.update_geometry(tracks)), np.asarray(temperature)
        )
        history.append(_by_term(energy, tracks))

    owner, parent = _get_lineage(jax.device_get(tracks))
    index, ids = np.argsort(rows), np.append(table["id"].to_numpy()[rows], [-1])
    return WholeMovie(
        number_tracks(table.assign(parent=ids[parent[index]])),
        owner[index],
        np.asarray(tracks.y, dtype=float) * movie.scale + movie.origin,
        pd.DataFrame(jax.device_get(history), pd.Index(temperatures, name="temperature"), dtype=float),
    )


_by_term = jax.jit(TrackEnergy.by_term)


def _get_start_parents(start: pd.DataFrame, table: pd.DataFrame, movie: Layout) -> Cells:
    """The start's links, between the movie's cells."""
    rows, frame = movie.rows[movie.rows >= 0], movie.frame[movie.rows >= 0]
    parent = np.append(np.argsort(rows), -1)[parents_in(table, start, "`start`")[rows]]
    if ((parent >= 0) & (frame[parent] >= frame)).any():
        raise InputError("`start` has a parent that is no earlier than its child")
    return parent


def init_tracks(movie: Layout, parent: Cells) -> Tracks:
    """Tracks along the branches of a lineage. Of two sisters, the nearer keeps her mother's track."""
    position, frame = movie.position[movie.rows >= 0], movie.frame[movie.rows >= 0]
    cell, frames = np.arange(len(frame)), len(movie.step)
    step = np.linalg.norm(position - position[parent], axis=1)
    heir = find_group_maxima(parent + 1, -step, len(frame) + 1)[parent + 1] == cell
    firsts, owner = np.unique(roots(np.where(heir, parent, -1)), return_inverse=True)
    count = len(firsts)
    if frames * count > MAX_COORDINATES:
        raise InputError(
            f"{count:,} tracks in {frames:,} frames are more than the {MAX_COORDINATES:,} coordinates that "
            'Eq. 5 may have; use track(cells, method="joint")'
        )
    y = np.full((frames, count, movie.dim), np.nan)
    y[frame, owner] = position
    seen = ~np.isnan(y[..., 0])
    y = pd.DataFrame(y.reshape(frames, -1)).interpolate(limit_direction="both").to_numpy().reshape(y.shape)
    maps = _first_maps(Affine.over(y[:-1]), y[:-1], y[1:], 100.0 * (seen[:-1] & seen[1:]))

    def matches(column: np.ndarray, columns: int) -> Matches:
        padded = np.full((len(column), CANDIDATES), -1, dtype=np.int32)
        padded[:, 0] = column
        return Matches(padded, (padded >= 0).astype(np.float32), np.zeros(columns, dtype=np.float32))

    pairs = (frames - 1) * count
    points, siblings = (
        matches(frame * count + owner, frames * count),
        matches(np.full(pairs, -1), pairs),
    )
    return Tracks(position, frame, y.astype(np.float32), maps, points, siblings)


_first_maps = jax.jit(jax.vmap(lambda map, *data: map.fit(*data, 1.0)))


def renew_candidates(tracks: Tracks) -> Tracks:
    """New candidates: the tracks nearest to each point, and the mapped tracks nearest to each track."""
    y, mapped, count = np.asarray(tracks.y), np.asarray(_mapped(tracks)), tracks.y.shape[1]

    def nearest(frame: int, among: np.ndarray, to: np.ndarray) -> np.ndarray:
        index = cKDTree(among, balanced_tree=False).query(to, CANDIDATES)[1]
        return np.where(index < count, frame * count + index, -1).astype(np.int32)

    by_frame = np.split(np.asarray(tracks.x), np.flatnonzero(np.diff(tracks.frame)) + 1)
    points = np.concatenate([nearest(t, y[t], x) for t, x in enumerate(by_frame)])
    mothers = np.concatenate([nearest(t, mapped[t], y[t + 1]) for t in range(len(mapped))])
    mothers[mothers == np.arange(len(mothers))[:, None]] = -1  # No track is its own sibling.
    return tracks._replace(
        points=_transfer_matches(tracks.points, points), siblings=_transfer_matches(tracks.siblings, mothers)
    )


_mapped = jax.jit(Tracks.mapped)


def _transfer_matches(old: Matches, column: np.ndarray) -> Matches:
    """The matches on new candidates, among which each row keeps its likeliest column."""
    before, p = np.asarray(old.column), np.asarray(old.p)
    best = np.take_along_axis(before, p.argmax(axis=1)[:, None], axis=1)
    lost = (p.max(axis=1) > 0.3) & (column != best).all(axis=1)
    column[lost, -1] = best[lost, 0]
    carried = np.einsum("rnk,rk->rn", column[:, :, None] == before[:, None, :], p)
    return old._replace(column=column, p=carried)


def _round_matches(matches: Matches) -> Int[np.ndarray, " rows"]:
    """Each row's column, or -1; no column is taken twice."""
    columns, (row, slot) = len(matches.multiplier), np.nonzero(matches.column >= 0)
    column, p = (np.asarray(each)[row, slot] for each in (matches.column, matches.p))
    events = Events(0 * row, column[None], columns + row[None], p)
    free = np.ones(columns + len(matches.p), dtype=bool)
    return round_assignments(events, free, free).get_parents(len(free))[columns:]


def _get_lineage(tracks: Tracks) -> tuple[Cells, Cells]:
    """Each cell's track and its parent: the track's last point, or the point of the track that N says it
    has just branched from, if that one goes on."""
    (frames, count, _), column = tracks.y.shape, _round_matches(tracks.points)
    matched = np.flatnonzero(column >= 0)
    point = np.full(frames * count, -1)
    point[column[matched]] = matched
    # Cells are in order of time, so a track's latest point is its largest.
    latest = np.maximum.accumulate(point.reshape(frames, count)).ravel()
    mother = _round_matches(tracks.siblings)
    starts = (point[:-count] < 0) & (mother >= 0) & (point[mother] >= 0) & (point[mother + count] >= 0)
    before = np.append(
        np.full(count, -1), np.where(starts & (latest[:-count] < 0), point[mother], latest[:-count])
    )
    return np.where(column >= 0, column % count, -1), np.where(column >= 0, before[column], -1)
