"""Cells in parallel dead-end channels, whose growth stretches each frame away from the closed end."""

import numpy as np
from jaxtyping import Float

from jaxtrack.core.frame_tree import FrameTree
from jaxtrack.tracking.layout import Layout

SAMPLED_FRAME_COUNT, SAMPLED_CELL_COUNT = 32, 400
MIN_ALIGNMENT = 0.8  # The nematic order of the cells' axes, or else of the directions to nearest neighbours.
GROWTH_RATES = np.arange(0, 0.7, 0.015)  # Of log length in a frame.
STEP_WIDTH, SIZE_WIDTH = 0.2, 0.15  # Of a match: in distances between neighbours, and in log size.
MIN_GAIN = 0.2  # The mean log likelihood ratio by which a stretch must beat staying still.


def find_channel_growth(
    layout: Layout, log_size: np.ndarray, angle: np.ndarray
) -> Float[np.ndarray, "dim+1 dim"] | None:
    """The stretch that all frame pairs share, as a `Matrix`; None unless cells lie in lines that clearly grow.

    One frame of a channel has too few cells to tell the stretch from a shift by one cell, so the frames are pooled.
    """
    frames = np.unique(np.linspace(0, len(layout.step) - 2, SAMPLED_FRAME_COUNT).astype(int))
    if (
        layout.dim != 2
        or len(layout.step) < 3
        or layout.counts.max() > SAMPLED_FRAME_COUNT * SAMPLED_CELL_COUNT
    ):
        return None

    def select_cells(which: np.ndarray) -> np.ndarray:
        return np.concatenate([np.arange(layout.starts[each], layout.get_cells(each).stop) for each in which])

    probed = select_cells(frames[len(frames) // 8 :: 1 + len(frames) // 4])
    points, stride = layout.position, 1 + len(probed) // SAMPLED_CELL_COUNT
    distance, nearest = FrameTree(points[probed], layout.frame[probed]).query(
        points[probed[::stride]], layout.frame[probed[::stride]], 2
    )
    offset = (points[probed[nearest[:, 1]]] - points[probed[::stride]])[nearest[:, 1] >= 0]
    order = np.exp(2j * np.arctan2(offset[:, 1], offset[:, 0])).sum() / (len(offset) + 2)
    if (
        np.isfinite(angle[probed]).all() and angle[probed].any()
    ):  # Rods may be nearer to the next channel than to each other.
        order = np.exp(2j * angle[probed]).sum() / (len(probed) + 2)
    if abs(order) < MIN_ALIGNMENT or not (pitch := np.median(distance[nearest[:, 1] >= 0, 1])):
        return None

    sources, targets = select_cells(frames), select_cells(frames + 1)
    sources = sources[:: 1 + len(sources) // (2 * SAMPLED_CELL_COUNT)]
    axis = np.array([np.cos(np.angle(order) / 2), np.sin(np.angle(order) / 2)])
    depth = points[sources] @ axis
    ends = np.quantile(depth, [0.03, 0.97]) + np.array([-0.5, 0.5]) * pitch
    shift = np.expm1(GROWTH_RATES)[:, None, None] * (depth - ends[:, None])
    moved = points[sources] + shift[..., None] * axis
    frame = np.broadcast_to(layout.frame[sources] + 1, shift.shape)
    tree = FrameTree(points[targets], layout.frame[targets])
    distance, nearest = (
        each.reshape(shift.shape) for each in tree.query(moved.reshape(-1, 2), frame.ravel())
    )
    misfit = (distance / pitch / STEP_WIDTH) ** 2
    if np.ptp(log_size[sources]):
        misfit += (
            (log_size[targets[nearest]] - log_size[sources] - GROWTH_RATES[:, None, None]) / SIZE_WIDTH
        ) ** 2
    scores = np.log(0.15 + np.exp(-misfit / 2)).mean(axis=2)
    rate, end = np.unravel_index(scores.argmax(), scores.shape)
    if scores[rate, end] < scores[0, 0] + MIN_GAIN:
        return None
    stretch = np.expm1(GROWTH_RATES[rate]) * axis
    return np.vstack([-ends[end] * stretch, np.eye(2) + np.outer(axis, stretch)])
