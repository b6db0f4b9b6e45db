"""Where the maps start: at the identity, or after a rigid search if a frame has shifted or rotated."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from pykdtree.kdtree import KDTree

from jaxtrack.tracking.layout import Layout

# A frame is searched if its cells lie farther than this many spacings from the next frame's.
MAX_MISFIT = 0.25
# The search covers these rotations about z, and shifts of up to MAX_SHIFT spacings in bins of BIN.
ROTATION_COUNT, MAX_SHIFT, BIN = 48, 8.0, 0.5
VOTER_COUNT, CENTRAL_COUNT, PEAK_COUNT = 48, 128, 10
FEW_CELL_COUNT = 24  # Fewer cells fit a wrong map well by chance.
# The least log likelihood ratio per cell of a map that is accepted, and of one that ends the search.
CONVINCING_SCORE, CONCLUSIVE_SCORE = 0.25, 0.6
# Rotations are tried in this many frames. If none has one, then only in frames that a shift explains less than it
# does those, or whose misfit is this many times the median.
PROBE_COUNT, OUTLIER_MISFIT = 4, 1.25

Points = Float[np.ndarray, "points dim"]
Matrix = Float[np.ndarray, "*starts dim+1 dim"]  # A shift, then a linear part, applied as [1, x] @ matrix.


class Registration(NamedTuple):
    """For each frame pair, the affine map to start from, and the one from which penalties measure."""

    initial: Matrix
    rest: Matrix


def apply_matrix(matrix: Matrix, points: Points) -> Float[np.ndarray, "*starts points dim"]:
    return points @ matrix[..., 1:, :] + matrix[..., :1, :]


def _build_matrix(linear: np.ndarray, source: np.ndarray, target: np.ndarray) -> Matrix:
    """The map with this linear part that takes one point to another."""
    return np.concatenate([(target - source @ linear)[..., None, :], linear], axis=-2)


class _FramePair:
    """Two frames to align. The earlier one's cells are ordered from its centre outwards."""

    def __init__(self, layout: Layout, frame: int, log_size: np.ndarray, spacing: np.ndarray) -> None:
        here, there = layout.get_cells(frame), layout.get_cells(frame + 1)
        points, self.targets = (layout.position[each].astype(float) for each in (here, there))
        self.tree, self.spacing, self.eye = KDTree(self.targets), float(spacing[frame]), np.eye(layout.dim)
        sizes = [np.nan_to_num(log_size[each]) for each in (here, there)]
        self.centre, self.next_centre = (
            np.average(cloud, axis=0, weights=np.exp(size))
            for cloud, size in zip((points, self.targets), sizes, strict=True)
        )
        order = np.argsort(((points - self.centre) ** 2).sum(axis=1), kind="stable")
        self.points, self.sizes = points[order], sizes[0][order] - sizes[0].mean()
        self.next_sizes = sizes[1] - sizes[1].mean()

    def match_moments(self) -> Matrix:
        """Match centres and radii, which is right for a colony or an embryo that is wholly in view."""
        before, after = (
            np.average(((cloud - centre) ** 2).sum(axis=1), weights=np.exp(size)) + 1e-9
            for cloud, centre, size in (
                (self.points, self.centre, self.sizes),
                (self.targets, self.next_centre, self.next_sizes),
            )
        )
        growth = np.clip(np.sqrt(after / before), 0.8, 1.4) if len(self.points) >= 4 else 1.0
        return _build_matrix(growth * self.eye, self.centre, self.next_centre)

    def _get_size_similarity(self, sources: np.ndarray | slice, targets: np.ndarray) -> np.ndarray:
        return 0.3 + 0.7 * np.exp(-((self.sizes[sources] - self.next_sizes[targets]) ** 2) / 0.08)

    def _find_nearest(self, points: Float[np.ndarray, "starts points dim"]) -> tuple[np.ndarray, np.ndarray]:
        """The distance in spacings from each point to the nearest cell of the later frame, and that cell."""
        distance, nearest = self.tree.query(points.reshape(-1, points.shape[-1]))
        return distance.reshape(points.shape[:-1]) / self.spacing, nearest.reshape(points.shape[:-1])

    def _find_hough_peaks(self, rotation_count: int) -> Matrix:
        """For each rotation, every pair of cells votes for the shift that would join them; keep the peaks."""
        angle = np.arange(rotation_count) * 2 * np.pi / rotation_count
        rotations = np.tile(self.eye, (rotation_count, 1, 1))
        rotations[:, :2, :2] = np.stack(
            [np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)], 1
        ).reshape(-1, 2, 2)
        near = self.tree.query(self.next_centre[None], min(3 * CENTRAL_COUNT, len(self.targets)))[1].ravel()
        voters, bins = np.arange(min(VOTER_COUNT, len(self.points))), int(2 * MAX_SHIFT / BIN)
        # Half-size bins, summed in fours, so that a peak on an edge is not split.
        scale, side = 2 / self.spacing / BIN, 2 * bins + 2
        rotated = ((self.points[voters] - self.centre) @ rotations * scale).mT[:, :2].astype(np.float32)
        ends = (
            ((self.targets[near] - self.next_centre) * scale + bins + 1).T[:2].astype(np.float32, order="C")
        )
        weight = self._get_size_similarity(voters[:, None], near).ravel().astype(float)

        def count_votes(starts: Float[np.ndarray, "2 voters"]) -> Float[np.ndarray, "side side"]:
            x, y = np.clip(ends[:, None] - starts[:, :, None], 0, side - 1).astype(np.int16)
            return np.bincount((x * side + y).ravel(), weight, side**2).reshape(side, side)

        # One rotation at a time, the votes fit in the cache.
        votes = np.array([count_votes(each) for each in rotated], np.float32)[:, 1:-1, 1:-1]
        votes = votes[:, 1:] + votes[:, :-1]
        votes = (votes[:, :, 1:] + votes[:, :, :-1]).reshape(rotation_count, -1)
        best = np.append(0, 1 + np.argsort(-votes[1:].max(axis=1), kind="stable")[:PEAK_COUNT])
        shift = np.zeros((len(best), len(self.eye)))
        shift[:, :2] = (
            (np.stack(np.divmod(votes[best].argmax(axis=1), side - 3), axis=1) + 1 - bins) / 2 * BIN
        )
        return _build_matrix(rotations[best], self.centre, self.next_centre + shift * self.spacing)

    def _refine_maps(self, starts: Matrix, count: int, widths: tuple[float, ...]) -> Matrix:
        """Anneal each start on the `count` central cells; its linear part may give, for growth and tilt."""
        stride = slice(0, count, max(1, count // (4 * CENTRAL_COUNT)))
        points = self.points[stride]
        design = np.column_stack([np.ones(len(points)), points - self.centre])
        ridge = np.diag([1e-3] + [5.0 * self.spacing**2] * len(self.eye))
        maps = starts
        for width in widths:
            distance, nearest = self._find_nearest(apply_matrix(maps, points))
            weight = self._get_size_similarity(stride, nearest) / (1 + (distance / width) ** 2) ** 2
            weighted = design.T * weight[:, None, :]
            change = np.linalg.solve(
                weighted @ design + ridge, weighted @ (self.targets[nearest] - apply_matrix(starts, points))
            )
            maps = starts + _build_matrix(change[:, 1:], self.centre, change[:, 0])
        return maps

    def _score_maps(self, maps: Matrix, count: int) -> Float[np.ndarray, " starts"]:
        """The log likelihood ratio of each map against unrelated frames, at the width that suits it best."""
        stride = slice(0, count, max(1, count // (16 * CENTRAL_COUNT)))
        distance, nearest = self._find_nearest(apply_matrix(maps, self.points[stride]))
        width = np.array([0.04, 0.08, 0.13, 0.2, 0.3])[:, None, None]
        density = np.exp(-((distance / width) ** 2) / 2) / (2 * np.pi * width**2)
        return np.log(0.15 + density * self._get_size_similarity(stride, nearest)).sum(axis=-1).max(axis=0)

    def search_rigid_transform(self, sufficient_score: float) -> tuple[Matrix | None, bool]:
        """The motion that explains the pair clearly better than staying still, if any; and whether it was found only
        by trying rotations. That takes several times as long, and is skipped if a shift has `sufficient_score`."""
        shifted, score = self._search_rotations(1)
        if score < sufficient_score or (
            len(self.points) < FEW_CELL_COUNT and sufficient_score >= CONCLUSIVE_SCORE
        ):
            rotated, better = self._search_rotations(ROTATION_COUNT)
            if rotated is not None and (shifted is None or better > score + CONVINCING_SCORE / 10):
                return rotated, True
        return shifted, False

    def _search_rotations(self, rotation_count: int) -> tuple[Matrix | None, float]:
        """The best motion if it is convincing, and the best score per cell, that of staying still included."""
        count, origin = len(self.points), np.zeros(len(self.eye))
        plain = np.stack(
            [_build_matrix(self.eye, origin, origin), _build_matrix(self.eye, self.centre, self.next_centre)]
        )
        starts = np.concatenate([plain, self._find_hough_peaks(rotation_count)])
        central = min(count, CENTRAL_COUNT)
        maps = self._refine_maps(starts, central, (0.5, 0.4, 0.3, 0.25, 0.2, 0.2))
        # The more starts of a kind are tried, the better the best of them fits by chance.
        chance = np.array([3.0, 3.0, 6.0] + [14.0] * (len(starts) - 3))
        best = int(np.argmax(self._score_maps(maps, central) - chance))
        maps, chance = maps[[best, 1]], chance[[best, 1]]
        while central < count:
            central = min(count, 4 * central)
            maps = self._refine_maps(maps, central, (0.3, 0.2, 0.2))
        still, *scores = self._score_maps(np.concatenate([plain[:1], maps]), count) - np.append(0, chance)
        still, score = np.array([still, max(scores)]) / min(count, 16 * CENTRAL_COUNT)
        return maps[np.argmax(scores)] if score > max(still, CONVINCING_SCORE) else None, max(still, score)

    def choose_map(self, typical: Matrix, own: Matrix) -> Matrix:
        """The better of its `own` map and one refined from the movie's `typical` map."""
        count = len(self.points)
        maps = np.concatenate([self._refine_maps(typical[None], count, (0.3, 0.2, 0.2)), own[None]])
        return maps[np.argmax(self._score_maps(maps, count))]


def register_frames(
    layout: Layout,
    log_size: np.ndarray,
    spacing: np.ndarray,
    misfit: Float[np.ndarray, " pairs"],
    search: bool,
) -> Registration:
    """Register every frame pair. Only those with a poor `misfit` or a jump of the centroid are searched."""
    pairs, dim, counts = len(layout.step) - 1, layout.dim, layout.counts
    rest = np.tile(np.eye(dim + 1, dim, -1), (pairs, 1, 1))
    initial, is_real = rest.copy(), layout.rows >= 0
    centres = (
        np.add.reduceat(layout.position * is_real[:, None], layout.starts[:-1], dtype=float) / counts[:, None]
    )
    jumps = np.linalg.norm(np.diff(centres, axis=0), axis=1) > 0.7 * spacing
    # Few cells may lie along a line or a ring, where they are much closer than their spacing.
    limit = MAX_MISFIT / np.where(counts[:-1] < FEW_CELL_COUNT, 2, 1)
    poor = np.flatnonzero(((misfit > limit) | jumps) & (counts[:-1] > 1) & search).tolist()
    if not poor:
        return Registration(initial, rest)

    crowded = [frame for frame in poor if counts[frame] >= FEW_CELL_COUNT] or poor
    probed = {
        frame: _FramePair(layout, frame, log_size, spacing).search_rigid_transform(CONCLUSIVE_SCORE)
        for frame in crowded[:: 1 + len(crowded) // PROBE_COUNT]
    }
    is_rigid = any(found is not None for found, _ in probed.values())
    may_rotate = any(has_rotated for _, has_rotated in probed.values()) | (
        misfit > OUTLIER_MISFIT * np.median(misfit)
    )
    sufficient_scores = np.where(may_rotate, CONCLUSIVE_SCORE, CONVINCING_SCORE if is_rigid else -np.inf)
    for frame in poor:
        pair, found = _FramePair(layout, frame, log_size, spacing), probed.get(frame, [None])[0]
        if frame not in probed and (is_rigid or jumps[frame]):
            found = pair.search_rigid_transform(sufficient_scores[frame])[0]
        if found is not None:
            initial[frame] = rest[frame] = found
        elif misfit[frame] > MAX_MISFIT:
            initial[frame] = pair.match_moments()
    is_found = (rest != np.eye(dim + 1, dim, -1)).any(axis=(1, 2))
    if (
        is_found.sum() > pairs / 3
    ):  # A few cells can fit a wrong motion by chance, so a steady one is offered too.
        typical = np.median(rest[is_found], axis=0)
        for frame in np.flatnonzero((counts[:-1] > 1) & (counts[:-1] < VOTER_COUNT)).tolist():
            chosen = _FramePair(layout, frame, log_size, spacing).choose_map(typical, initial[frame])
            if (chosen != initial[frame]).any():
                initial[frame] = rest[frame] = chosen
    return Registration(initial, rest)
