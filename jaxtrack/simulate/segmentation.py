"""The mistakes of a segmentation, added to a table whose lineage is known."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from jaxtrack.errors import unknown
from jaxtrack.lineage.families import frame_column
from jaxtrack.lineage.numbering import Rows, child_counts, number_tracks, parent_rows
from jaxtrack.lineage.selection import keep_rows
from jaxtrack.lineage.table import movies, positions
from jaxtrack.simulate.episodes import extend_episodes, get_hosts, get_successors, limit_rows, sample_rows
from jaxtrack.simulate.recording import axis_angle, check_range, directions, heading

PROXIMITY_EXPONENT = 4
"""A merge starts with a probability that falls with this power of the distance to the nearest neighbour."""


@dataclass(frozen=True)
class Profile:
    """The errors of a segmenter. The first four fields are the parameters of `mistakes`."""

    missed: float = 0.0
    false: float = 0.0
    merged: float = 0.0
    split: float = 0.0
    missed_frames: float = 1.0  # the median duration; 1 makes every one a single frame
    merged_frames: float = 3.0  # the median, before divisions and other errors cut merges short
    merged_sisters: float = 0.0  # the fraction of sisters that are born inside one mask
    merged_size: float = 1.0  # of a mask of several cells, over the sum of theirs


PROFILES = {
    "fluorescence": Profile(0.08, 0.02, 0.03, 0.01, 20, 2.9, 0.05, 0.89),
    "phase contrast": Profile(0.025, 0.045, 0.116, 0.005, 2.5, 4.0, 0.8, 0.94),
}
"""A threshold and watershed on real movies of fluorescent nuclei, and of cells in phase contrast."""


def mistakes(
    table: pd.DataFrame,
    *,
    missed: float = 0.0,
    false: float = 0.0,
    jitter: float = 0.0,
    merged: float = 0.0,
    split: float = 0.0,
    like: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The table as a faulty segmentation would give it, with `parent` still the right answer.

    Real cells keep their `id`, and their positions as `true_x`, `true_y` and `true_z`, which are blank
    for false detections. A cell that is missed or merged into another leaves a link across the gap.
    `true_cell_count` is the number of cells in each row.

    Args:
        table: A table with `id` and `parent`.
        missed: The share of detections in mid-track that are removed.
        false: False detections, as a share of the rows. They look like cells and lie among them.
        jitter: The standard deviation of an error along each axis, as a share of the frame's median
            distance between nearest neighbours.
        merged: The share of detections in mid-track that are merged into a near neighbour. A merge lasts
            a median of 2 to 3 frames, and one in ten about 10 or more.
        split: The share of detections that break in two. The larger piece keeps the cell's identity.
        like: "fluorescence" or "phase contrast", for the rates and durations of a watershed's errors on
            real movies of that kind. A share above 0 replaces its rate.
        seed: The seed of the random number generator.
    """
    rates = {"missed": missed, "false": false, "merged": merged, "split": split}
    check_range(0, 1, **rates)
    check_range(0, 100, jitter=jitter)
    if like is not None and like not in PROFILES:
        raise unknown("kind of movie", like, PROFILES)
    profile = replace(
        PROFILES[like] if like else Profile(), **{name: rate for name, rate in rates.items() if rate}
    )
    rng = np.random.default_rng(seed)
    points, parent, count = positions(table), parent_rows(table), len(table)
    axes = list("xyz"[: points.shape[1]])
    nearest, spacing = _neighbours(table, points)
    names = [name for name in ("area", "volume", "length", "width", "angle") if name in table]
    shape = {name: table[name].to_numpy(float, copy=True) for name in names}

    distance = np.linalg.norm(points - points[nearest], axis=1) / spacing.clip(1e-300)
    is_missed, host = _sample_losses(
        rng, profile, table[frame_column(table)].to_numpy(), parent, nearest, distance
    )
    lost, placed = is_missed | (host != np.arange(count)), points.copy()
    _merge_rows(placed, shape, host, profile.merged_size)

    # False detections and broken-off pieces start as copies of real rows.
    broken = np.flatnonzero(~lost & (rng.random(count) < profile.split))
    models = rng.integers(count, size=round(profile.false * count))
    source = np.concatenate([np.arange(count), broken, models])
    placed, shape = placed[source], {name: values[source] for name, values in shape.items()}
    pieces = np.stack([broken, count + np.arange(len(broken))])
    share = 0.5 + np.array([[1], [-1]]) * rng.uniform(0, 0.2, len(broken))
    extent = _long_axes(rng, table.iloc[broken], spacing[broken], len(axes))
    placed[pieces] += (np.array([[1], [-1]]) * (1 - share) / 2)[..., None] * extent
    for name in shape.keys() - {"width", "angle"}:
        shape[name][pieces] *= share
    away = spacing[models] * rng.uniform(0.5, 1.5, len(models))
    placed[count + len(broken) :] += away[:, None] * directions(rng, len(models), len(axes))
    placed += jitter * spacing[source, None] * rng.standard_normal(placed.shape)

    real = np.arange(len(source)) < count
    truth = {f"true_{axis}": points[:, i] for i, axis in enumerate(axes) if f"true_{axis}" not in table}
    faulty = table.assign(**truth).iloc[source].assign(**dict(zip(axes, placed.T, strict=True)), **shape)
    faulty.loc[~real, [name for name in faulty if str(name).startswith("true_")]] = np.nan
    faulty["true_cell_count"] = np.bincount(host, minlength=len(source))
    faulty["id"] = np.concatenate([table["id"], table["id"].max() + 1 + np.arange(len(source) - count)])
    faulty["parent"] = np.where(real, faulty["parent"], -1)
    order = np.lexsort((rng.random(len(source)), faulty[frame_column(table)], movies(faulty)))
    return number_tracks(keep_rows(faulty.iloc[order], ~(real & lost[source])[order]))


def _neighbours(table: pd.DataFrame, points: np.ndarray) -> tuple[Rows, Float[np.ndarray, " rows"]]:
    """Each row's nearest neighbour in its frame (or -1), and the median distance between such there."""
    nearest, spacing = np.full(len(table), -1), np.full(len(table), np.nan)
    for rows in table.groupby([movies(table), table[frame_column(table)].to_numpy()]).indices.values():
        if len(rows) > 1:
            distance, index = KDTree(points[rows]).query(points[rows], k=2)
            nearest[rows], spacing[rows] = rows[index[:, 1]], np.median(distance[:, 1])
    alone = nearest < 0
    spacing[alone] = 1.0 if alone.all() else np.median(spacing[~alone])
    return nearest, spacing


def _sample_losses(
    rng: np.random.Generator,
    profile: Profile,
    frame: np.ndarray,
    parent: Rows,
    nearest: Rows,
    distance: Float[np.ndarray, " rows"],
) -> tuple[Bool[np.ndarray, " rows"], Rows]:
    """Whether each row is missed, and the row that stands for its mask. `distance` is to the `nearest` row."""
    successor, children = get_successors(parent), child_counts(parent)
    is_mid_track = (parent >= 0) & (children == 1)
    is_missed = is_mid_track & (rng.random(len(parent)) < profile.missed)
    if profile.missed_frames > 1:
        starts = rng.permutation(np.flatnonzero(is_missed))[:, None]
        rows = limit_rows(extend_episodes(rng, starts, successor, profile.missed_frames), len(starts))
        is_missed = np.isin(np.arange(len(parent)), rows)
    has_merged_daughters = rng.random(len(parent)) < profile.merged_sisters
    if not profile.merged:
        return is_missed, np.arange(len(parent))
    daughters = np.flatnonzero((parent >= 0) & has_merged_daughters[parent] & (children[parent] == 2))
    sisters = daughters[np.argsort(parent[daughters], kind="stable")].reshape(-1, 2)
    merge_count = round(profile.merged * is_mid_track.sum())
    weight = is_mid_track * (nearest >= 0) * is_mid_track[nearest] / distance.clip(0.3) ** PROXIMITY_EXPONENT
    guests = sample_rows(rng, weight, 2 * merge_count)
    starts = np.concatenate([sisters, np.column_stack([guests, nearest[guests]])])
    pairs = extend_episodes(rng, starts, successor, profile.merged_frames)
    # A gap in either track takes a pair out of step.
    pairs = limit_rows(pairs[frame[pairs[:, 0]] == frame[pairs[:, 1]]], merge_count)
    return is_missed, get_hosts(pairs, parent, is_missed)


def _merge_rows(points: np.ndarray, shape: dict[str, np.ndarray], host: Rows, size_factor: float) -> None:
    """Give each row that is the `host` of several the centroid, size and second moments of them all."""
    members = np.flatnonzero(np.bincount(host)[host] > 1)
    hosts, group = np.unique(host[members], return_inverse=True)
    weight = np.ones(len(members))
    for name in shape.keys() & {"area", "volume"}:
        total = np.bincount(group, shape[name][members])
        weight = np.where(total[group] > 0, shape[name][members], 1)
        shape[name][hosts] = size_factor * total
    weight /= np.bincount(group, weight)[group]
    original = points[members]
    points[hosts] = np.stack([np.bincount(group, weight * axis) for axis in original.T], axis=1)
    if {"length", "width", "angle"} <= shape.keys():
        # Second moments in the plane as a sum and a complex difference, in units of the squared axes.
        offset = 4 * (original - points[host[members]])[:, :2] @ np.array([1, 1j])
        length, width, angle = (shape[name][members] for name in ("length", "width", "angle"))
        difference = weight * ((length**2 - width**2) * np.exp(2j * np.nan_to_num(angle)) + offset**2)
        difference = np.bincount(group, difference.real) + 1j * np.bincount(group, difference.imag)
        total = np.bincount(group, weight * (length**2 + width**2 + np.abs(offset) ** 2))
        shape["length"][hosts] = np.sqrt((total + np.abs(difference)) / 2)
        shape["width"][hosts] = np.sqrt((total - np.abs(difference)).clip(0) / 2)
        shape["angle"][hosts] = axis_angle(np.angle(difference) / 2)


def _long_axes(rng: np.random.Generator, rows: pd.DataFrame, spacing: np.ndarray, dim: int) -> np.ndarray:
    """Vectors from end to end of these cells; a cell of unknown shape is as long as the spacing allows."""
    guessed = 0.7 * spacing[:, None] * directions(rng, len(rows), dim)
    if dim == 3 or not {"length", "angle"} <= set(rows.columns):
        return guessed
    known = rows["length"].to_numpy(float)[:, None] * heading(rows["angle"].to_numpy(float))
    return np.where(np.isfinite(known), known, guessed)
