"""Gaussian mixtures, one component for each cell of a merged mask, fitted to many masks at once."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

ITERATION_COUNT = 4
SHARPNESS = 2.5
"""The exponent of the responsibilities. Cells do not overlap, so they are harder than a Gaussian's."""
PRIOR_WEIGHT = 0.5
"""The weight of the seed's size and shape in each update."""
MEAN_PRIOR_WEIGHT = 0.15
"""The weight of the seed's position in each update."""
MIN_VARIANCE = 0.02
"""Added to each component's variance, in squared cell radii."""


class Mixture(NamedTuple):
    """The arrays may have leading batch axes. A component of size 0 is padding."""

    size: Float[np.ndarray, "*batch cells"]
    mean: Float[np.ndarray, "*batch cells dim"]
    covariance: Float[np.ndarray, "*batch cells dim dim"]

    def select(self, index: object) -> "Mixture":
        return Mixture(*(each[index] for each in self))


def concatenate_mixtures(mixtures: list[Mixture]) -> Mixture:
    return Mixture(*(np.concatenate(each) for each in zip(*mixtures, strict=True)))


def stack_mixtures(mixtures: list[Mixture]) -> Mixture:
    """A batch of mixtures, padded to the same number of components."""
    shape, dim = (len(mixtures), max(len(each.size) for each in mixtures)), mixtures[0].mean.shape[1]
    batch = Mixture(np.zeros(shape), np.zeros((*shape, dim)), np.tile(np.eye(dim), (*shape, 1, 1)))
    for index, mixture in enumerate(mixtures):
        for target, values in zip(batch, mixture, strict=True):
            target[index, : len(values)] = values
    return batch


def merge_components(mixture: Mixture, group: np.ndarray) -> Mixture:
    """One component for each value of `group`, from 0, with its members' total size and moments."""
    count = group.max() + 1

    def sum_weighted(values: np.ndarray) -> np.ndarray:
        total = np.zeros((count, *values.shape[1:]))
        np.add.at(total, group, (values.T * mixture.size / size[group]).T)
        return total

    size = np.bincount(group, mixture.size).clip(1e-12)
    mean = sum_weighted(mixture.mean)
    offset = mixture.mean - mean[group]
    return Mixture(size, mean, sum_weighted(mixture.covariance + offset[:, :, None] * offset[:, None]))


def resize_mixture(mixture: Mixture, count: int) -> Mixture:
    """Merge the nearest components, or halve the largest across its long axis, until there are `count`."""
    while len(mixture.size) > count:
        distance = np.linalg.norm(mixture.mean[:, None] - mixture.mean, axis=2)
        np.fill_diagonal(distance, np.inf)
        first, second = divmod(distance.argmin(), len(distance))
        group = np.arange(len(distance))
        group[second] = first
        mixture = merge_components(mixture, np.unique(group, return_inverse=True)[1])
    while len(mixture.size) < count:
        pair = [mixture.size.argmax(), len(mixture.size)]
        mixture = mixture.select([*range(pair[1]), pair[0]])
        variances, axes = np.linalg.eigh(mixture.covariance[pair[0]])
        offset = (
            np.sqrt(0.72 * variances[-1]) * axes[:, -1]
        )  # A half disc's centroid has 72% of the variance.
        mixture.size[pair] /= 2
        mixture.mean[pair] += [offset, -offset]
        mixture.covariance[pair] -= np.outer(offset, offset)
    return mixture


def expand_points(points: Float[np.ndarray, "*batch points dim"]) -> Float[np.ndarray, "*batch points terms"]:
    """The monomials of degree 0, 1 and 2, in which a Gaussian's log density is linear."""
    axes = list(np.moveaxis(points, -1, 0))
    terms = [np.ones_like(axes[0]), *axes, *(first * second for first in axes for second in axes)]
    return np.stack(terms, axis=-2).mT


def compute_coefficients(mixture: Mixture) -> Float[np.ndarray, "*batch cells terms"]:
    """Those of the monomials of `expand_points` in each component's weighted log density, up to a constant."""
    precision = np.linalg.inv(mixture.covariance)
    linear = (precision @ mixture.mean[..., None])[..., 0]
    constant = np.log((mixture.size / mixture.size.sum(-1, keepdims=True)).clip(1e-300))
    constant -= (np.log(np.linalg.det(mixture.covariance)) + (linear * mixture.mean).sum(-1)) / 2
    quadratic = -precision.reshape(*linear.shape[:-1], -1) / 2
    return np.concatenate([constant[..., None], linear, quadratic], axis=-1)


def fit_mixtures(seeds: Mixture, points: Float[np.ndarray, "masks points dim"]) -> tuple[Mixture, np.ndarray]:
    """Expectation-maximisation from `seeds`, which are also the prior. Also returns the mean log density."""
    monomials, dim, mixture = expand_points(points), points.shape[-1], seeds
    total_size = seeds.size.sum(axis=-1, keepdims=True)
    for _ in range(ITERATION_COUNT):
        log_density = compute_coefficients(mixture) @ monomials.mT
        responsibility = np.exp(
            (SHARPNESS * (log_density - log_density.max(axis=1, keepdims=True))).clip(-40)
        )
        sums = responsibility / responsibility.sum(axis=1, keepdims=True) @ monomials
        count, moments = sums[..., 0], sums[..., 1:] / sums[..., :1]
        mean = moments[..., :dim]
        covariance = moments[..., dim:].reshape(*mean.shape, dim) - mean[..., :, None] * mean[..., None, :]
        mixture = Mixture(
            PRIOR_WEIGHT * seeds.size
            + (1 - PRIOR_WEIGHT) * total_size * count / points.shape[1] * (seeds.size > 0),
            MEAN_PRIOR_WEIGHT * seeds.mean + (1 - MEAN_PRIOR_WEIGHT) * mean,
            PRIOR_WEIGHT * seeds.covariance + (1 - PRIOR_WEIGHT) * (covariance + MIN_VARIANCE * np.eye(dim)),
        )
    return mixture, (compute_coefficients(mixture) @ monomials.mT).max(axis=1).mean(axis=1)
