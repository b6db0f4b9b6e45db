"""Intensity peaks inside masks, against a direct search, and their use in splitting."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import jaxtrack as jt
from jaxtrack.repair.peaks import find_peaks


def draw_blobs(shape, centers, sigma):
    grid = np.moveaxis(np.indices(shape), 0, -1)
    return sum(np.exp(-((grid - center) ** 2).sum(axis=-1) / (2 * sigma**2)) for center in centers)


@pytest.mark.parametrize("shape", [(24, 30), (8, 10, 12)])
def test_peaks_are_the_local_maxima_of_each_mask(shape):
    image = 1 + ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 2.5)
    indices = np.broadcast_to(np.arange(shape[-1]) * 3 // shape[-1], shape).copy()
    peaks = find_peaks(image, indices)
    for index in (1, 2):
        masked = np.where(indices == index, image, -np.inf)
        expected = np.flatnonzero((masked == ndimage.maximum_filter(masked, 3)) & (indices == index))
        own = peaks.pixel[peaks.owner == index - 1]
        assert sorted(own) == expected.tolist() and own[0] == masked.argmax()


@pytest.mark.parametrize("shape", [(21, 41), (9, 21, 41)])
def test_prominence_is_the_relative_dip_between_two_blobs(shape):
    centers = [(4, 10, 14)[-len(shape) :], (4, 10, 26)[-len(shape) :]]
    image = draw_blobs(shape, centers[:1], 3) + 0.8 * draw_blobs(shape, centers[1:], 3)
    profile = image[centers[0][:-1]][14:27]
    peaks = find_peaks(image, (image > 0.05).astype(int))
    np.testing.assert_allclose(peaks.prominence, [1, 1 - profile.min() / profile[-1]], atol=0.03)


def test_round_mask_is_split_between_its_two_peaks():
    """The mask's shape and its neighbours in time say nothing of the direction."""
    disc = draw_blobs((48, 48), [(24, 24)], 10) > 0.3
    image = draw_blobs((48, 48), [(18, 18), (30, 30)], 4)
    cells = jt.read(np.stack([disc] * 3).astype(np.uint16) * 2, images=np.stack([image] * 3), axes="TYX")
    result = jt.track(cells, pins=pd.DataFrame({"id": cells["id"], "pin": "cells", "count": 2}))
    offset = result.repaired[["x", "y"]].to_numpy() - 24
    assert len(offset) == 6 and (offset[:, 0] * offset[:, 1] > 12).all()
