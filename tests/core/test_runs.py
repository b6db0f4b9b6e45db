"""Operations on run-length encoded labels, against the same operations on the image."""

import numpy as np
import pytest

from jaxtrack.core.runs import RunCache, encode, paint_labels

SHAPES = [(9, 14), (4, 7, 11), (1, 1)]


def create_image(rng, shape):
    return np.repeat(rng.choice([0, 0, 3, 70_000], np.prod(shape)), 3)[: np.prod(shape)].reshape(shape)


@pytest.mark.parametrize("shape", SHAPES)
def test_setting_pixels_gives_the_encoding_of_the_edited_image(shape):
    rng = np.random.default_rng(0)
    for _ in range(30):
        image = create_image(rng, shape)
        pixels = rng.permutation(image.size)[: rng.integers(image.size + 1)]
        values = rng.choice([0, 3, 5], len(pixels))
        edited = encode(image).with_pixels(pixels, values)
        image.flat[pixels] = values
        np.testing.assert_array_equal(paint_labels(edited), image)
        np.testing.assert_array_equal(edited.starts, encode(image).starts)
        np.testing.assert_array_equal(edited.get_labels_at(pixels), values)


@pytest.mark.parametrize("shape", SHAPES)
def test_subsampling_equals_slicing(shape):
    rng = np.random.default_rng(1)
    for _ in range(30):
        image, strides = create_image(rng, shape), rng.integers(1, 6, len(shape)).tolist()
        expected = image[tuple(slice(None, None, stride) for stride in strides[::-1])]
        np.testing.assert_array_equal(paint_labels(encode(image).subsample(strides)), expected)


def test_cache_keeps_the_first_frames_that_fit():
    cache, created = RunCache(capacity=5), []

    def read_frame(label):
        return cache.get_runs(label, lambda: created.append(label) or encode(np.array([[0, label]])))

    assert [read_frame(label).labels.item() for label in (1, 2, 3) * 2] == [1, 2, 3] * 2
    assert created == [1, 2, 3, 3]
