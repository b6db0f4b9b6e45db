"""The proposals as a graph, with features that do not depend on the movie's units."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.lineage.numbering import roots
from jaxtrack.repair.detections import Detections, Indices, Values
from jaxtrack.repair.peaks import PEAK_FEATURE_COUNT
from jaxtrack.repair.pixels import SHAPE_COUNT, TEXTURE_COUNT, PixelEvidence
from jaxtrack.repair.proposals import (
    Pairs,
    get_contact_distances,
    get_link_distances,
    get_link_offsets,
    get_mahalanobis,
    get_ranks,
    propose_contacts,
    propose_links,
)

MAX_TRACKLET_SIZE_CHANGE = 0.28
"""A tracklet ends where log size changes by more than this in one frame."""
MOVIE_FEATURE_COUNT = 9
"""The last node features are statistics of the whole movie."""


class Graph(NamedTuple):
    """A node for each detection, with links between frames and contacts within them."""

    nodes: Float[np.ndarray, "detections features"]
    links: Pairs
    link_features: Float[np.ndarray, "links features"]
    contacts: Pairs
    contact_features: Float[np.ndarray, "contacts features"]
    tracklet: Indices  # numbers the runs of detections along which nothing suggests an event
    tracklet_ends: Pairs  # the first and the last detection of each tracklet


def _stack_features(count: int, columns: list) -> np.ndarray:
    return np.stack([np.broadcast_to(column, count) for column in columns], axis=1, dtype=np.float32)


def get_spread(values: Values, floor: float) -> float:
    """A robust standard deviation of at least `floor`."""
    return max(1.48 * float(np.median(np.abs(values - np.median(values)))), floor) if len(values) else floor


def _standardize(values: Values, floor: float) -> Values:
    """Robust z-scores, compressed beyond about 2."""
    return np.arcsinh((values - np.median(values)) / (2 * get_spread(values, floor)))


def _get_log_length(vectors: np.ndarray, scale: float = 1.0) -> Values:
    return np.log1p(np.linalg.norm(vectors, axis=1) / scale)


def _get_log_contrast(detections: Detections, evidence: PixelEvidence | None) -> Values:
    """Log contrast relative to the median of the nearest frames, which removes bleaching."""
    if not evidence or evidence.texture is None:
        return np.zeros(len(detections))
    return _subtract_trend(detections, np.log(evidence.texture[:, 0].clip(0.1, 10)))


def _subtract_trend(detections: Detections, values: Values) -> Values:
    """`values` less their median in the nearest frames, shrunk to the movie's where frames have few cells."""
    by_frame = pd.Series(values - np.median(values)).groupby(detections.frame)
    trend = by_frame.median().rolling(5, center=True, min_periods=1).median()
    return (
        values
        - np.median(values)
        - (trend * by_frame.size() / (by_frame.size() + 10)).to_numpy()[detections.frame]
    )


def _measure_balance(
    detections: Detections, own: Indices, other: Indices, offsets: np.ndarray
) -> tuple[Indices, list[Values]]:
    """How many detections `other` choose each of `own`, and how their total size and centroid compare with it."""
    count, size = len(detections), detections.size
    chosen_count, total = np.bincount(own, minlength=count), np.bincount(own, size[other], count)
    centroid = np.stack([np.bincount(own, size[other] * axis, count) for axis in offsets.T], axis=1)
    ratio = np.where(chosen_count > 0, np.log(total.clip(1e-9) / size), 0).clip(-2, 2)
    mismatch = _get_log_length(centroid / total.clip(1e-9)[:, None], detections.motility)
    return chosen_count, [chosen_count == 0, chosen_count > 1, ratio, np.sqrt(np.abs(ratio)), mismatch]


def _measure_runs(detections: Detections, parent: Indices) -> tuple[Indices, Pairs, list[Values]]:
    """Each detection's run along `parent`, the runs' ends, and the log frames to them."""
    firsts, run = np.unique(roots(parent), return_inverse=True)
    lasts = np.zeros(len(firsts), int)
    np.maximum.at(lasts, run, np.arange(len(run)))
    frame = detections.frame
    durations = [frame - frame[firsts[run]], frame[lasts[run]] - frame]
    return run, Pairs(firsts, lasts), [np.log1p(each.clip(max=30)) for each in durations]


def _count_passing_gaps(detections: Detections) -> Values:
    """For each detection, the cells that the first tracking missed in its frame, weighted by proximity."""
    frame, position = detections.frame, detections.position
    after = np.flatnonzero((detections.parent >= 0) & ~detections.has_adjacent_parent)
    missed = frame[after] - frame[detections.parent[after]] - 1
    after = np.repeat(after, missed)
    before, ahead = detections.parent[after], get_ranks(after, after) + 1
    fraction = ahead / (frame[after] - frame[before])
    points = position[before] + fraction[:, None] * (position[after] - position[before])
    host = detections.tree.query(points, frame[before] + ahead)[1]
    distance = get_mahalanobis(points - position[host], detections.covariance[host])
    return np.bincount(host[host >= 0], np.exp(-distance / 8)[host >= 0], len(detections)).clip(max=2)


def _get_border_proximity(detections: Detections, evidence: PixelEvidence | None) -> Values:
    """1 for a detection at the edge of the field in x or y, and 0 a few radii inside."""
    position = detections.position[:, :2]
    depth = np.minimum(position - position.min(axis=0), position.max(axis=0) - position).min(axis=1)
    proximity = np.exp(-depth / (1.5 + detections.motility))
    return np.maximum(proximity, evidence.border > 0) if evidence else proximity


def _get_movie_features(detections: Detections, border: Values, contacts: Pairs) -> list[float]:
    """Statistics by which the network adapts to the movie's error rates and noise."""
    frame, moves = detections.frame, detections.moves
    change = np.log(detections.size[moves] / detections.size[detections.parent[moves]])
    is_inner = (border < 0.3) & (frame > 0) & (frame < frame[-1])
    events = [
        detections.parent[is_inner] < 0,
        detections.child_count[is_inner] == 0,
        detections.child_count[is_inner] > 1,
        np.abs(change[is_inner[moves]]) > 0.4,
    ]
    return [
        np.log(detections.motility),
        np.log(np.median(detections.nearest_distance).clip(1, 10)),
        np.log(get_spread(np.log(detections.size), 0.1)),
        np.log(get_spread(change, 0.02)),
        np.sqrt(len(contacts.source) / len(detections)),
        *(np.log(each.sum() / (len(each) + 1) + 0.002) for each in events),
    ]


def _get_node_features(detections: Detections, evidence: PixelEvidence | None) -> list:
    """The features of each detection that do not depend on the proposals."""
    count, frame = len(detections), detections.frame
    log_size, elongation = np.log(detections.size), np.log(detections.aspect)
    log_length, log_width = (_subtract_trend(detections, each) for each in np.log(detections.variances) / 2)
    shape = evidence.shape if evidence else np.zeros((count, SHAPE_COUNT))
    has_texture = evidence is not None and evidence.texture is not None
    texture = evidence.texture if evidence and has_texture else np.zeros((count, TEXTURE_COUNT))
    assert texture is not None
    texture = texture[:, 1:] / texture[:, :1].clip(0.2)
    peaks = (
        evidence.peaks if evidence and evidence.peaks is not None else np.zeros((count, PEAK_FEATURE_COUNT))
    )
    contrast = _get_log_contrast(detections, evidence)
    is_daughter = (detections.parent >= 0) & (detections.child_count[detections.parent] > 1)
    return [
        _subtract_trend(detections, log_size).clip(-3, 3),
        _standardize(log_size, 0.1),
        elongation.clip(max=2.5),
        _standardize(elongation, 0.05),
        log_length.clip(-2, 2),
        _standardize(log_width, 0.03),
        *(shape - np.median(shape, axis=0)).clip(-2, 2).T,
        *(_standardize(column, 0.03) for column in shape.T[[0, 2, 5, 7, 8]]),
        shape[:, -1],
        contrast,
        _standardize(contrast, 0.05),
        *(_standardize(column, 0.01) for column in texture.T),
        *peaks.T,
        *(peaks - np.quantile(peaks, 0.75, axis=0)).T,
        np.sqrt(evidence.border) if evidence else 0,
        np.log(detections.nearest_distance.clip(0.3, 8)),
        frame == 0,
        frame == frame[-1],
        np.exp(-frame / 5),
        np.exp((frame - frame[-1]) / 5),
        detections.parent < 0,
        is_daughter,
        detections.child_count == 0,
        detections.child_count > 1,
        *_measure_runs(detections, np.where(is_daughter, -1, detections.parent))[2],
        _count_passing_gaps(detections),
        evidence is not None,
        has_texture,
        detections.has_size,
        (detections.aspect > 1).any(),
        detections.dim == 3,
    ]


def _compare_pairs(detections: Detections, pairs: Pairs, offsets: np.ndarray, contrast: Values) -> list:
    """The features that links and contacts share."""
    source, target = pairs
    size_change = np.log(detections.size[target] / detections.size[source]).clip(-3, 3)
    covariances = [detections.covariance[end] for end in pairs]
    return [
        _get_log_length(offsets),
        *(np.log1p(get_mahalanobis(offsets, each)) for each in covariances),
        *(
            np.einsum("ij,ij->i", offsets, detections.axis[end]) ** 2
            / (np.einsum("ij,ij->i", offsets, offsets) + 0.01)
            * (1 - 1 / detections.aspect[end])
            for end in pairs
        ),
        size_change,
        np.sqrt(np.abs(size_change)),
        np.linalg.norm(covariances[0] - covariances[1], axis=(1, 2)) / np.trace(sum(covariances), 0, 1, 2),
        np.log(detections.aspect[target] / detections.aspect[source]),
        contrast[target] - contrast[source],
        np.sqrt(np.abs(contrast[target] - contrast[source])),
    ]


def _get_contact_features(detections: Detections, evidence: PixelEvidence | None, contacts: Pairs) -> list:
    source, target = contacts
    offsets = detections.position[target] - detections.position[source]
    fraction, contrast = contacts.get_values(evidence.contacts) if evidence else np.zeros((2, len(source)))
    if evidence and evidence.texture is not None:
        contrast = (contrast / evidence.texture[source, 0].clip(0.2)).clip(0, 2)
    else:
        contrast = np.zeros(len(source))
    return [
        *_compare_pairs(detections, contacts, offsets, _get_log_contrast(detections, evidence)),
        np.log1p(get_contact_distances(detections, contacts)),
        detections.size[source] < detections.size[target],
        (detections.parent[source] == detections.parent[target]) & (detections.parent[source] >= 0),
        fraction > 0,
        np.sqrt(fraction),
        contrast,
    ]


def create_graph(detections: Detections, evidence: PixelEvidence | None) -> Graph:
    """Propose links and contacts, and compute their features and the detections'."""
    count, links = len(detections), propose_links(detections, evidence)
    contacts, (source, target) = propose_contacts(detections, evidence), links
    offsets, distance = get_link_offsets(detections, links), get_link_distances(detections, links)
    of_source, of_target = links.get_values(evidence.overlaps) if evidence else np.zeros((2, len(source)))
    missed = detections.frame[target] - detections.frame[source] - 1
    is_tracked = detections.parent[target] == source

    cost = np.log1p(distance) - 2 * (of_source + of_target) + 100 * missed
    outgoing_rank, incoming_rank = get_ranks(source, cost), get_ranks(target, cost)
    is_near = (missed == 0) & ((distance < 8) | is_tracked)
    forward, backward = is_near & (outgoing_rank == 0), is_near & (incoming_rank == 0)
    inflow_count, inflow = _measure_balance(detections, target[forward], source[forward], offsets[forward])
    outflow_count, outflow = _measure_balance(
        detections, source[backward], target[backward], offsets[backward]
    )

    size_change = np.log(detections.size[target] / detections.size[source])
    growth = np.median(size_change[is_tracked]) if is_tracked.any() else 0.0
    size_scale = get_spread(size_change[is_tracked], 0.02)
    is_steady = is_tracked & (missed == 0) & (np.abs(size_change - growth) < MAX_TRACKLET_SIZE_CHANGE)
    is_steady &= (
        (detections.child_count[source] == 1) & (inflow_count[target] < 2) & (outflow_count[source] < 2)
    )
    steady_parent, next_velocity = np.full(count, -1), np.zeros_like(detections.position)
    steady_parent[target[is_steady]] = source[is_steady]
    next_velocity[detections.parent[detections.moves]] = detections.velocity[detections.moves]
    tracklet, tracklet_ends, durations = _measure_runs(detections, steady_parent)

    border = _get_border_proximity(detections, evidence)
    nodes = [
        *_get_node_features(detections, evidence),
        *inflow,
        *outflow,
        *durations,
        *(
            np.bincount(end, fraction, count).clip(max=1)
            for end, fraction in zip(links, (of_source, of_target), strict=True)
        ),
        border,
        *_get_movie_features(detections, border, contacts),
    ]
    link_features = [
        *_compare_pairs(detections, links, offsets, _get_log_contrast(detections, evidence)),
        np.log1p(distance),
        np.arcsinh((size_change - growth) / (2 * size_scale)),
        _get_log_length(offsets, detections.motility),
        _get_log_length(offsets - 0.5 * detections.velocity[source], detections.motility),
        _get_log_length(offsets - 0.5 * next_velocity[target], detections.motility),
        of_source,
        of_target,
        missed > 0,
        np.log1p(missed.clip(max=5)),
        is_tracked,
        is_steady,
        1 / (1 + outgoing_rank),
        1 / (1 + incoming_rank),
    ]
    return Graph(
        _stack_features(count, nodes),
        links,
        _stack_features(len(source), link_features),
        contacts,
        _stack_features(len(contacts.source), _get_contact_features(detections, evidence, contacts)),
        tracklet,
        tracklet_ends,
    )
