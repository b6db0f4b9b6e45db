"""Repairs as edits of label images, applied whenever a frame is read. The input is never changed."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtrack.core.runs import Runs, expand_ranges, unravel_pixels
from jaxtrack.repair.detections import Indices
from jaxtrack.repair.mixtures import Mixture, compute_coefficients, expand_points, stack_mixtures


class Split(NamedTuple):
    labels: Sequence[int]  # of the parts; the first is the merged mask's
    mixture: Mixture  # in pixels


class Insertion(NamedTuple):
    """An ellipsoid that is drawn on the background, in pixels."""

    label: int
    mean: Float[np.ndarray, " dim"]
    covariance: Float[np.ndarray, "dim dim"]


@dataclass(frozen=True)
class FrameEdit:
    """Replace labels, then split masks, then insert masks. Coordinates are in the order x, y, z."""

    replacements: dict[int, int] = field(default_factory=dict)  # 0 erases a mask
    splits: Sequence[Split] = ()
    insertions: Sequence[Insertion] = ()

    def __call__(self, runs: Runs) -> Runs:
        added = [label for split in self.splits for label in split.labels[1:]]
        added += [insertion.label for insertion in self.insertions]
        # The image may use an added label for a mask that the table lacks.
        replacements = dict.fromkeys(added, 0) | self.replacements
        labels = np.array([replacements.get(label, label) for label in runs.labels.tolist()], np.int64)
        if (labels != runs.labels).any():
            runs = runs.with_values(runs.expand_to_runs(labels))
        if self.splits:
            runs = runs.with_pixels(*_split_pixels(runs, self.splits))
        for insertion in self.insertions:
            pixels = _find_free_pixels(runs, insertion)
            runs = runs.with_pixels(pixels, np.full(len(pixels), insertion.label))
        return runs


def _split_pixels(runs: Runs, splits: Sequence[Split]) -> tuple[Indices, Indices]:
    """The flat indices of the pixels of the masks to split, and the label of the part that each is in."""
    numbers = {split.labels[0]: number for number, split in enumerate(splits, start=1)}
    split_index = runs.expand_to_runs(
        np.array([numbers.get(label, 0) for label in runs.labels.tolist()], int)
    )
    selected = np.flatnonzero(split_index > 0)
    selected = selected[np.argsort(split_index[selected], kind="stable")]
    run, pixels = expand_ranges(runs.starts[selected], runs.starts[selected] + runs.lengths[selected])
    monomials, labels = expand_points(unravel_pixels(pixels, runs.shape)[::-1].T.astype(float)), 0 * pixels
    bounds = np.searchsorted(split_index[selected][run], np.arange(len(splits) + 1), "right")
    coefficients = compute_coefficients(stack_mixtures([split.mixture for split in splits]))
    for (parts, _), own, (start, stop) in zip(splits, coefficients, pairwise(bounds), strict=True):
        labels[start:stop] = np.take(parts, (monomials[start:stop] @ own[: len(parts)].T).argmax(axis=1))
    return pixels, labels


def _find_free_pixels(runs: Runs, insertion: Insertion) -> Indices:
    """The background in the uniform ellipsoid with the insertion's moments; none if masks cover most of it."""
    mean, covariance = insertion.mean[::-1], (len(runs.shape) + 2) * insertion.covariance[::-1, ::-1]
    reach = np.sqrt(np.diag(covariance))
    bounds = np.clip([np.floor(mean - reach), np.ceil(mean + reach) + 1], 0, runs.shape).astype(int)
    grid = np.mgrid[tuple(map(slice, *bounds))].reshape(len(mean), -1)
    offset = grid.T - mean
    is_inside = (offset @ np.linalg.inv(covariance) * offset).sum(axis=1) <= 1
    pixels = np.ravel_multi_index(tuple(grid[:, is_inside]), runs.shape)
    is_free = runs.get_labels_at(pixels) == 0
    return pixels[is_free & (2 * is_free.sum() > len(pixels))]


@dataclass(frozen=True)
class MaskEdit:
    """The edits of a table's masks, by movie and frame number. It is the argument of their `with_run_edit`."""

    frames: dict[tuple[Hashable, int], FrameEdit]

    def __call__(self, movie_name: Hashable, frame: int, labels: Runs) -> Runs:
        edit = self.frames.get((movie_name, frame))
        return edit(labels) if edit else labels


@dataclass(frozen=True)
class _CombinedEdit:
    """For each frame number, the edits that apply to it."""

    frames: dict[int, Sequence[Any]]

    def __call__(self, movie_name: Hashable, frame: int, labels: Runs) -> Runs:
        for edit in self.frames.get(frame, ()):
            labels = edit(movie_name, frame, labels)
        return labels


def combine_masks(parts: Sequence[tuple[Any, Iterable[int]]]) -> Any:
    """The repaired masks of a movie that was tracked in parts.

    Args:
        parts: For each part, `repaired.attrs["masks"]` and the frame numbers to take from it.
    """
    edit = _CombinedEdit({int(frame): masks.options.edits for masks, frames in parts for frame in frames})
    first = parts[0][0]
    return type(first)(replace(first.options, edits=(edit,)))
