"""Finding movies in directory trees, and pairing them with their intensity images."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import jaxtrack as jt

TABLE = "frame,x,y\n0,1,2\n1,1,3\n"
LABELS = np.broadcast_to(np.kron(np.diag([1, 2]), np.ones((6, 6))).astype(np.uint16), (5, 12, 12))
INTENSITIES = np.random.default_rng(0).integers(1, 999, LABELS.shape, dtype=np.uint16)


@pytest.fixture
def make_tree(tmp_path, monkeypatch):
    """Write text, stacks (`.tif`) and directories of frames (no extension) under the working directory."""
    monkeypatch.chdir(tmp_path)

    def make(files):
        for name, content in files.items():
            path = Path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content)
            elif path.suffix == ".tif":
                tifffile.imwrite(path, content, metadata={"axes": "TYX"})
            else:
                path.mkdir()
                for index, frame in enumerate(content):
                    tifffile.imwrite(path / f"t{index:03}.tif", frame)

    return make


def find_names(*inputs, **options):
    return [movie.name for movie in jt.io.find_movies(inputs, **options)]


def test_tree_of_tables_skips_auxiliary_files(make_tree, caplog):
    movies = ["0.1uM/pos2", "0.1uM/pos10", "0.5uM/day.1/spots", "damaged"]
    make_tree({f"plate/{name}.csv": TABLE for name in movies} | {"plate/damaged.csv": ""})
    make_tree(
        {
            "plate/samples.csv": "path,condition,replicate\na.csv,control,1\n",
            "plate/0.5uM/day.1/edges.csv": "source,target\n0,1\n",
            "plate/notes.txt": "Imaged on Monday.\nThe lamp was replaced.\n",
            "plate/settings.xml": "<?xml version='1.0'?><scope/>",
            "plate/._pos2.csv": "resource fork",
            "plate/results/pos2.csv": TABLE,
        }
    )
    Path("plate/0.1uM/loop").symlink_to("..")
    assert find_names("plate", exclude=["plate/results"]) == movies
    assert "samples.csv" in caplog.text


def test_column_option_identifies_tables(make_tree):
    make_tree({"plate/a.csv": "when,east,north\n0,1,2\n"})
    assert find_names("plate", columns={"x": "east"}) == ["a"]
    with pytest.raises(jt.InputError, match="no tables of detections"):
        find_names("plate")


def test_tree_of_masks_skips_intensity_images(make_tree):
    make_tree(
        {
            "plate/0.5uM": LABELS,
            "plate/0.5uM/measurements.csv": TABLE,
            "plate/A1/masks": LABELS,
            "plate/A1/phase": INTENSITIES,
            "plate/stacks/pos1_mask.tif": LABELS,
            "plate/stacks/pos1_gfp.tif": 100 * LABELS,
            "plate/stacks/pos2.tif": LABELS,
            "plate/stacks/overview.tif": INTENSITIES,
        }
    )
    assert find_names("plate") == ["0.5uM", "A1/masks", "stacks/pos1_mask", "stacks/pos2"]
    assert jt.io.find_movies(["plate/0.5uM"]) == [(Path("plate/0.5uM"), "0.5uM")]


@pytest.mark.parametrize(
    "pairs",
    [
        {"pos1_masks": ["pos1_gfp"], "pos10_masks": ["pos10_gfp"]},
        {"pos1_masks": ["pos1_ch1", "pos1_ch2"], "pos2_masks": ["pos2_ch1", "pos2_ch2"]},
        {"pos_1_seg": ["pos_01_ch_2"], "pos_2_seg": ["pos_02_ch_2"]},
        {"mask1": ["img1"], "mask2": ["img2"]},
        {"m/1/2": ["raw/1/2"], "m/2/1": ["raw/2/1"]},
        {"0.5uM/masks": ["0.5uM/gfp"], "0.1uM/masks": ["0.1uM/gfp"]},
        {"m/wt": ["raw/wt"], "m/wt_drug": ["raw/wt_drug"]},
        {"control/A1_labels": ["raw/A1"], "treated/B1_labels": ["raw/B1"]},
    ],
)
def test_images_pair_by_name_in_any_order(pairs):
    masks = [Path(f"{name}.tif") for name in pairs]
    first, second = ([Path(f"{name}.tif") for name in names] for names in pairs.values())
    assert jt.io.pair_images(masks, second[::-1] + first) == [first, second]


@pytest.mark.parametrize(
    "images",
    [
        "gfp",
        "pos1_gfp",
        "pos1_ch1 pos1_ch2",
        "pos3_ch1 pos3_ch2",
        "pos1_gfp pos2_gfp pos2_rfp",
        "pos1 pos2 pos3",
    ],
)
def test_ambiguous_pairing_is_refused(images):
    with pytest.raises(jt.InputError, match="--images"):
        jt.io.pair_images(
            [Path("pos1.tif"), Path("pos2.tif")], [Path(f"{name}.tif") for name in images.split()]
        )


def test_image_tree_may_hold_other_movies(make_tree):
    masks = [Path(f"masks/control/pos{number}.tif") for number in (1, 2)]
    make_tree(
        {f"raw/{group}/pos{number}.tif": INTENSITIES for group in ("control", "drug") for number in (1, 2, 3)}
    )
    assert jt.io.pair_images(masks, [Path("raw")]) == [[Path("raw/control", mask.name)] for mask in masks]


def test_series_of_frames_in_one_directory_are_separate_movies(make_tree):
    Path("plate").mkdir()
    for position, frame in np.ndindex(2, 5):
        tifffile.imwrite(f"plate/pos{position}_t{frame}_mask.tif", LABELS[frame])
        tifffile.imwrite(f"plate/pos{position}_t{frame}.tif", INTENSITIES[frame])
    masks = [movie.path for movie in jt.io.find_movies(["plate"])]
    assert masks == [Path(f"plate/pos{position}_t*_mask.tif") for position in (0, 1)]
    assert jt.io.pair_images(masks, [Path("plate")]) == [
        [Path(f"plate/pos{position}_t*.tif")] for position in (0, 1)
    ]


def test_masks_beside_their_images_are_one_movie_per_directory(make_tree):
    for well in "AB":
        make_tree({f"plate/{well}": INTENSITIES})
        for frame, image in enumerate(LABELS):
            tifffile.imwrite(f"plate/{well}/t{frame:03}_cp_masks.tif", image)
    masks = [movie.path for movie in jt.io.find_movies(["plate"])]
    assert masks == [Path("plate/A"), Path("plate/B")]
    assert jt.io.pair_images(masks, [Path("plate")]) == [[mask / "t*.tif"] for mask in masks]
    assert jt.read(masks[0], images=masks[0] / "t*.tif")["mean_intensity"][0] == INTENSITIES[0, :6, :6].mean()


def test_3d_frames_are_one_movie_and_plain_stacks_are_several(make_tree):
    for name in ("volumes/t0", "volumes/t1", "stacks/pos1", "stacks/pos2"):
        Path("plate", name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"plate/{name}.tif", LABELS)
    assert find_names("plate") == ["stacks/pos1", "stacks/pos2", "volumes"]


def test_stores_are_single_movies(make_tree):
    table = jt.read(np.array(LABELS)).assign(parent=-1)
    for name in ("a.ome.zarr", "b.geff", "c"):
        jt.write(table, f"plate/{name}")
        assert [movie.path for movie in jt.io.find_movies([f"plate/{name}"])] == [Path("plate", name)]
    assert find_names("plate") == ["a.ome", "b", "c"]
