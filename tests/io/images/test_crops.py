import numpy as np
import pytest

import jaxtrack as jt


@pytest.mark.parametrize("shape", [(30, 40), (12, 30, 40)])
def test_crops_are_the_pixels_around_each_row(shape):
    labels = np.zeros((2, *shape), np.uint16)
    centre = (5, 11, 21)[-len(shape) :]
    labels[:, *(slice(each - 1, each + 2) for each in centre)] = 3
    labels[:, *[slice(0, 1)] * len(shape)] = 7
    images = np.random.default_rng(0).integers(0, 1000, labels.shape).astype(np.uint16)
    cells = jt.read(labels, images=images, voxel_size="0.5 um", axes="TZYX" if len(shape) == 3 else "TYX")
    cells = cells.sort_values(["frame", "label"], ascending=False)
    crops = jt.io.read_crops(cells, 5)
    padded = np.pad(images[1], 2, "edge")
    np.testing.assert_array_equal(crops[1, 0], padded[tuple(slice(each, each + 5) for each in centre)])
    np.testing.assert_array_equal(crops[0, 0], padded[(slice(0, 5),) * len(shape)])
    with pytest.raises(jt.InputError, match="images="):
        jt.io.read_crops(cells.drop(columns="mean_intensity"))
