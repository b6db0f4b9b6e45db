"""Label images, against scikit-image, brute force and the Cell Tracking Challenge's own tools."""

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from pandas.testing import assert_frame_equal
from skimage.measure import regionprops

import jaxtrack as jt
from jaxtrack.lineage.numbering import parent_rows


def blobs(shape, frames=5, seed=0):
    """Touching, ragged cells with scattered labels, some at the border."""
    random = np.random.default_rng(seed)
    pixels = np.moveaxis(np.indices(shape), 0, -1)[..., None, :]
    movie = []
    for _ in range(frames):
        distance = np.linalg.norm(pixels - random.uniform(0, shape, (9, len(shape))), axis=-1)
        labels = random.choice(60_000, 9, replace=False) + 2
        movie.append(labels[distance.argmin(-1)] * (distance.min(-1) < random.uniform(5, 7, shape)))
    return np.array(movie, dtype=np.uint16)


@pytest.mark.parametrize(("shape", "spacing"), [((30, 41), (0.5, 0.25)), ((8, 20, 23), (3, 0.5, 0.5))])
def test_measures_agree_with_scikit_image(shape, spacing):
    labels = blobs(shape, frames=2)
    images = np.random.default_rng(0).integers(0, 65535, (*labels.shape, 2), dtype=np.uint16)
    table = jt.read(labels, images=images, voxel_size=(*spacing[::-1], 1)[:3]).set_index(["frame", "label"])
    cells = [
        (frame, cell)
        for frame in (0, 1)
        for cell in regionprops(labels[frame], images[frame], spacing=spacing)
    ]
    assert len(table) == len(cells)
    for frame, cell in cells:
        row = table.loc[frame, cell.label].astype(float)
        np.testing.assert_allclose(row[list("zyx"[-len(shape) :])], cell.centroid)
        np.testing.assert_allclose(row["area" if len(shape) == 2 else "volume"], cell.area)
        np.testing.assert_allclose(row[["mean_intensity_1", "mean_intensity_2"]], cell.intensity_mean)
        assert row["total_intensity_2"] == images[frame][labels[frame] == cell.label, 1].sum()
        # The second moments of the solid pixels: those of their centres, and a twelfth of each side squared.
        moments = np.cov((cell.coords * spacing).T, bias=True) + np.diag(spacing) ** 2 / 12
        variances, directions = np.linalg.eigh(moments)
        np.testing.assert_allclose(row[["width", "length"]] ** 2, 4 * (len(shape) + 2) * variances[[0, -1]])
        assert row["length"] == pytest.approx(cell.axis_major_length, abs=max(spacing) / 2)
        long = directions[::-1, -1]
        rise = row.get("elevation", 0)
        ours = [np.cos(row["angle"]) * np.cos(rise), np.sin(row["angle"]) * np.cos(rise), np.sin(rise)]
        assert abs(long @ ours[: len(shape)]) == pytest.approx(1)


@pytest.mark.parametrize("shape", [(20, 25), (5, 12, 14)])
def test_overlaps_by_brute_force(shape):
    labels = blobs(shape)
    labels[2] = 0
    table = jt.read(labels)
    for row in table.itertuples():
        inside = labels[row.frame] == row.label
        earlier = table[table["frame"] == row.frame - 1]
        shares = [
            ((labels[row.frame - 1][inside] == cell.label).mean(), cell.id) for cell in earlier.itertuples()
        ]
        best = [*sorted((pair for pair in shares if pair[0]), key=lambda pair: -pair[0]), *[(0, -1)] * 3]
        assert [(getattr(row, f"overlap_{k}"), getattr(row, f"overlap_id_{k}")) for k in (1, 2, 3)] == best[
            :3
        ]


def test_nothing_but_the_label_column_depends_on_the_labels():
    labels = blobs((20, 25))
    shuffled = np.append(0, np.random.default_rng(0).permutation(65535) + 70_000)[labels]
    assert_frame_equal(jt.read(labels).drop(columns="label"), jt.read(shuffled).drop(columns="label"))


def test_axes_of_length_one_are_no_depth():
    movie = blobs((14, 15))
    for padded in (movie[..., None], movie[:, None]):
        assert_frame_equal(jt.read(padded), jt.read(movie))


def pages(path, movie):
    with tifffile.TiffWriter(path) as tiff:
        for frame in movie:
            tiff.write(frame)


def folder(save, ending):
    def write(path, movie):
        path.mkdir()
        for index, frame in enumerate(movie):
            save(path / f"exp2_t{index}_masks.{ending}", frame)
            tifffile.imwrite(path / f"exp2_t{index}.tif", frame * 0)

    return write


WAYS = {
    "plain": tifffile.imwrite,
    "compressed": lambda path, movie: tifffile.imwrite(path, movie, compression="lzw"),
    "big-endian floats": lambda path, movie: tifffile.imwrite(path, movie.astype("f4"), byteorder=">"),
    "imagej past 4 GB": lambda path, movie: tifffile.imwrite(
        path, movie, imagej=True, truncate=True, metadata={"axes": "TZYX" if movie.ndim == 4 else "ZYX"}
    ),
    "page by page": pages,
    "tiff folder": folder(tifffile.imwrite, "tif"),
    "numpy folder": folder(np.save, "npy"),
}


@pytest.mark.parametrize("shape", [(14, 15), (5, 9, 10)])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_arrays_table(tmp_path, way, shape):
    movie = blobs(shape, frames=11)
    WAYS[way](tmp_path / "movie", movie)
    assert_frame_equal(jt.read(tmp_path / "movie"), jt.read(movie))


def test_png_folders_patterns_and_three_frames_stored_as_colour_planes(tmp_path):
    movie = blobs((14, 15), frames=3)
    folder(lambda path, frame: PIL.Image.fromarray(frame).save(path), "png")(tmp_path / "movie", movie)
    tifffile.imwrite(tmp_path / "planes.tif", movie, photometric="rgb", planarconfig="separate")
    for source in ("movie", "movie/*.png", "planes.tif"):
        assert_frame_equal(jt.read(tmp_path / source), jt.read(list(movie)))


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_calibration_and_channels_come_from_the_images(tmp_path, flavour):
    movie = blobs((5, 9, 10), frames=2)
    stated = {
        "imagej": {"spacing": 3, "unit": "um", "finterval": 2, "tunit": "min"},
        "ome": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3, "TimeIncrement": 2},
    }[flavour]
    channels = np.stack([movie, movie // 2], axis=2)
    options = {flavour: True, "resolution": (2, 2), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "raw.tif", channels, metadata={"axes": "TZCYX", **stated}, **options)
    table = jt.read(movie, images=tmp_path / "raw.tif")
    assert_frame_equal(
        table, jt.read(movie, images=[movie, movie // 2], voxel_size=(0.5, 0.5, 3), interval=2)
    )
    assert table["mean_intensity_2"].tolist() == (table["label"] // 2).tolist()
    jt.write(table, tmp_path / "out.tif")
    assert_frame_equal(jt.read(tmp_path / "out.tif")[list("xyz")], table[list("xyz")])


def test_a_binary_mask_is_split_into_its_pieces(tmp_path):
    movie = np.zeros((2, 8, 8), np.uint8)
    movie[:, :2, :2] = movie[:, 5:, 5:] = 255
    table = jt.read(movie)
    assert table["area"].tolist() == [4, 9, 4, 9]
    jt.write(table.assign(track=[7, 9, 7, 9]), tmp_path / "out.tif")
    assert tifffile.imread(tmp_path / "out.tif")[:, [0, 7], [0, 7]].tolist() == [[7, 9], [7, 9]]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.zeros((2, 4, 4), int), {}, "no rows"),
        (np.full((2, 4, 4), 0.5), {}, "whole numbers"),
        (np.full((2, 4, 4), -1), {}, "whole numbers"),
        (np.random.default_rng(0).integers(90, 140, (1, 80, 80)), {}, "not labels"),
        ([np.full((4, 4), 2), np.full((4, 5), 2)], {}, "frame 1 has the shape"),
        (np.full((2, 4, 4), 2), {"images": np.ones((3, 4, 4))}, "2 frames of labels and 3 of images"),
        (np.full((2, 4, 4), 2), {"images": np.ones((2, 5, 5))}, "has the shape"),
    ],
)
def test_what_is_no_label_movie_is_refused(source, options, message):
    with pytest.raises(jt.InputError, match=message):
        jt.read(source, **options)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_that_is_cut_short_is_refused(tmp_path, compression):
    path = tmp_path / "movie.tif"
    tifffile.imwrite(path, blobs((30, 30)), compression=compression, imagej=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(jt.InputError, match="cut short"):
        jt.read(path)


def drawn(lineage):
    """The masks of a lineage, a small square for each row, and their table with the lineage's links."""
    movie = np.zeros((lineage["frame"].max() + 2, 6, 3 * len(lineage)), np.uint16)
    for row, frame in enumerate(lineage["frame"]):
        movie[frame, :2, 3 * row : 3 * row + 2] = row + 2
    table = jt.read(movie)
    rows = lineage.iloc[table["label"] - 2].reset_index(drop=True)
    return movie, table.assign(id=rows["id"], parent=rows["parent"], track=rows["track"])


def test_masks_by_track_do_not_wrap_around(lineage, tmp_path):
    movie, table = drawn(lineage)
    table["track"] += 65_535
    jt.write(table, tmp_path / "out.tif")
    expected = np.zeros(movie.max() + 1, int)
    expected[table["label"]] = table["track"]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), expected[movie])


def test_challenge_folders_are_valid_and_keep_links_across_gaps(lineage, tmp_path):
    from ctc_metrics.scripts.validate import validate_sequence

    movie, table = drawn(lineage)
    table["track"] += 65_535
    jt.write(table, tmp_path / "res")
    assert validate_sequence(str(tmp_path / "res"), threads=1) == {"Valid": 1}
    assert len(list(tmp_path.glob("res/mask???.tif"))) == len(movie)
    assert tifffile.imread(tmp_path / "res" / "mask000.tif").dtype == np.uint16
    again = jt.read(tmp_path / "res")
    assert_frame_equal(again[["frame", "x", "y"]], table[["frame", "x", "y"]])
    np.testing.assert_array_equal(parent_rows(again), parent_rows(table))
    assert again["track"].nunique() == table["track"].nunique()


def test_masks_are_relabelled_from_a_saved_table_and_never_replaced(tmp_path, command):
    masks = tmp_path / "masks"
    masks.mkdir()
    for number in (7, 8, 10):
        tifffile.imwrite(masks / f"mask{number}.tif", np.diag([number, 0, 0]).astype(np.uint8))
    table = jt.read(masks)
    assert table["frame"].tolist() == [7, 8, 10]
    jt.write(table.assign(track="a"), masks / "tracks.csv")
    assert command("convert", masks / "tracks.csv", "--masks", masks, "-o", tmp_path / "res")[0] == 0
    assert (tmp_path / "res" / "res_track.txt").read_text() == "1 0 1 0\n2 3 3 1\n"
    for output in (masks, masks / "mask7.tif", tmp_path):
        with pytest.raises(jt.InputError, match="overwrite the input"):
            jt.write(table, output)
    with pytest.raises(jt.InputError, match="label 9 of frame 8 is not in the images"):
        jt.write(table.assign(label=[7, 9, 10]), tmp_path / "res")
    assert len(pd.read_csv(tmp_path / "res" / "res_track.txt", header=None)) == 2
