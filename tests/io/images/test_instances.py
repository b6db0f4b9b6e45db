"""Binary masks, background labels and shared labels."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import jaxtrack as jt


@pytest.mark.parametrize(
    ("foreground", "background"),
    [(1, 2), (2, 1), (128, 0), (0, 255), (0, 1), (7, -1), (1.0, 0.0), (False, True)],
)
def test_two_valued_masks(labels, volumes, foreground, background, assert_same_cells):
    for stack in (labels, volumes):
        assert_same_cells(jt.read(np.where(stack > 0, foreground, background)), stack)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_dense_binary_mask_has_the_thin_network_as_background(is_inverted):
    mask = np.ones((2, 40, 40), bool)
    mask[:, 9::10] = mask[:, :, 9::10] = False
    assert jt.read(mask ^ is_inverted)["area"].tolist() == [81] * 32


@pytest.mark.parametrize("shape", [(30, 31), (6, 12, 13)])
@pytest.mark.parametrize("seed", range(3))
def test_components_agree_with_scipy(shape, seed):
    mask = np.random.default_rng(seed).random(shape) < 1.5 / 3 ** len(shape)
    with jt.read([mask]).attrs["masks"].open() as movie:
        np.testing.assert_array_equal(movie.read_labels(0), ndimage.label(mask, np.ones((3,) * mask.ndim))[0])


def add_watershed_lines(labels, value):
    stack = labels.astype(int) + 1
    stack[:, [0, 23, -1]] = stack[:, :, [0, -1]] = value
    return stack


BACKGROUND_VARIANTS = {
    "label 1": lambda labels: labels + 1,
    "inverted": lambda labels: 255 - labels,
    "labels from 0": lambda labels: labels.astype(int) - 1,
    "labels from 0 on 255": lambda labels: (labels - 1).astype(np.uint8),
    "another label in each frame": lambda labels: np.where(labels, labels, np.arange(10, 15)[:, None, None]),
    "scikit-image's watershed lines": lambda labels: add_watershed_lines(labels, 0),
    "OpenCV's watershed lines": lambda labels: add_watershed_lines(labels, -1),
}


@pytest.mark.parametrize("variant", BACKGROUND_VARIANTS)
def test_background_with_a_label(labels, variant, assert_same_cells):
    labels[2] = 0
    assert_same_cells(jt.read(BACKGROUND_VARIANTS[variant](labels)), labels)


def test_confluent_tissue_has_no_background():
    tissue = np.kron(np.arange(1, 13).reshape(3, 4), np.ones((9, 9), int))
    tissue[tissue == 2] = 1
    assert len(jt.read([tissue])) == 11


@pytest.mark.parametrize("lookup", [[0, 1, 2, 3, 4, 5, 1], [0, 1, 1, 2, 2, 3, 3], [0, 1, 1, 1, 2, 1, 1]])
def test_label_shared_by_distant_cells(labels, volumes, lookup, assert_same_cells):
    for stack in (volumes, labels):
        table = jt.read(np.array(lookup)[stack])
        assert_same_cells(table, stack)
    table["track"] = np.tile(np.arange(1, 7), 5)
    jt.write(table, "tracks.csv")
    jt.write(jt.read("tracks.csv"), "tracks.tif", masks=np.array(lookup)[labels])
    np.testing.assert_array_equal(tifffile.imread("tracks.tif"), labels)


def test_nearby_pieces_and_specks_stay_one_cell(labels):
    labels[:, 11:14, :20] = 0  # cuts cell 1 in two
    labels[:, 24, 40] = 2  # the tip of a protrusion
    assert jt.read(labels)["label"].tolist() == [1, 2, 3, 4, 5, 6] * 5


def test_labels_that_are_tracks_are_not_split(labels):
    labels[:, :3, 60:] = 1
    table = jt.read(labels, columns={"track": "label"})
    assert len(table) == 30 and (table["track"] == table["label"]).all()
    assert jt.measure(table.query("track > 1"))["speed"].tolist() == pytest.approx([1] * 5)


def test_size_filters_and_border_flag(labels, volumes):
    labels[:, :2, :2], labels[:, -8:, -8:] = 7, 8
    table = jt.read(labels, voxel_size=0.5)
    assert table.groupby("label")["touches_border"].mean().tolist() == [0] * 6 + [1, 1]
    filtered = jt.read(labels, voxel_size=0.5, min_size=1.25, max_size=49 / 4)
    assert filtered["label"].tolist() == [1, 2, 3, 4, 5, 6] * 5
    assert filtered["overlap_id_1"].tolist() == [-1] * 6 + list(range(24))
    assert jt.read(volumes[:, 2:])["touches_border"].all() and not jt.read(volumes)["touches_border"].any()
    with pytest.raises(jt.InputError, match="min_size"):
        jt.read(labels, min_size=100)
