"""Time each reader of images beside its library's own read: python experiments/read_images.py [FILE.czi]

Both sides open the file and decode every frame; no regions are measured. The files are generated, except the CZI,
for which Python 3.14 has no writer.
"""

import runpy
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import bioio_lif
import bioio_nd2
import czifile
import dask.array
import h5py
import ngff_zarr
import numpy as np
import PIL.Image
import roifile
import tifffile
import zarr
from read_masks import cells
from read_tables import best
from skimage.draw import polygon

from jaxtrack.io.images.axes import resolve_label_axes
from jaxtrack.io.images.opening import open_source
from jaxtrack.io.images.stacks import OpenOptions

VENDOR_WRITERS = runpy.run_path(str(Path(__file__).parents[1] / "tests/io/images/test_microscopes.py"))


def read_frames(source):
    with ExitStack() as files:
        opener = next(iter(open_source(source, files, OpenOptions(is_labels=True)).values()))
        frames = resolve_label_axes(opener(files), None, selects_channel=False)
        for index in range(frames.get_length("T")):
            frames.read_frame(index)


def write_directory(directory, suffix, save, movie):
    directory.mkdir()
    paths = [directory / f"t{index:03}{suffix}" for index in range(len(movie))]
    for path, frame in zip(paths, movie, strict=True):
        save(path, frame)
    return paths


def fill_rois(path, shape):
    movie = np.zeros(shape, np.int32)
    for label, roi in enumerate(roifile.roiread(path), start=1):
        movie[roi.position - 1][polygon(*roi.coordinates().T[::-1], shape[1:])] = label
    return movie


def write_rois(path, shape):
    angles, random = np.linspace(0, 2 * np.pi, 32, endpoint=False), np.random.default_rng(0)
    circle, rois = 15 * np.stack([np.cos(angles), np.sin(angles)], axis=1), []
    for frame, index in np.ndindex(shape[0], 200):
        rois.append(
            roifile.ImagejRoi.frompoints(circle + random.uniform(20, 1000, 2), name=f"{frame}_{index}")
        )
        rois[-1].position = frame + 1
    roifile.roiwrite(path, rois)


def generate_cases(directory, movie):
    """Yield each format's name, its source, and the library's read of it."""
    tifffile.imwrite(path := directory / "stack.tif", movie, compression="zlib")
    yield "TIFF stack (tifffile)", path, lambda: tifffile.imread(path)
    paths = write_directory(
        directory / "tiff", ".tif", lambda *pair: tifffile.imwrite(*pair, compression="zlib"), movie
    )
    yield "TIFF directory (tifffile)", directory / "tiff", lambda: [tifffile.imread(each) for each in paths]
    paths = write_directory(
        directory / "png", ".png", lambda name, frame: PIL.Image.fromarray(frame).save(name), movie
    )
    yield (
        "PNG directory (Pillow)",
        directory / "png",
        lambda: [np.asarray(PIL.Image.open(each)) for each in paths],
    )

    def save_segmentation(name, frame):
        np.save(name, {"masks": frame, "outlines": frame.copy(), "flows": [np.zeros(frame.shape, "f4")]})

    paths = write_directory(directory / "seg", "_seg.npy", save_segmentation, movie)
    yield (
        "`_seg.npy` directory (NumPy)",
        directory / "seg",
        lambda: [np.load(each, allow_pickle=True).item()["masks"] for each in paths],
    )
    np.savez_compressed(path := directory / "stack.npz", movie)
    yield "`.npz` (NumPy)", path, lambda: np.load(path)["arr_0"]
    with h5py.File(path := directory / "stack.h5", "w") as file:
        file.create_dataset("masks", data=movie, compression="gzip")
    yield "HDF5 (h5py)", path, lambda: h5py.File(path)["masks"][...]
    for version in ("0.4", "0.5"):
        image = ngff_zarr.to_ngff_image(movie, dims=["t", "y", "x"])
        multiscales = ngff_zarr.to_multiscales(image, scale_factors=[], chunks={"t": 1, "y": 512, "x": 512})
        ngff_zarr.to_ngff_zarr(path := directory / f"{version}.zarr", multiscales, version=version)
        array_path = path / multiscales.metadata.datasets[0].path
        yield f"OME-Zarr {version} (zarr)", path, lambda array_path=array_path: zarr.open(array_path)[...]
    array = dask.array.from_zarr(array_path)
    yield "Dask array (dask)", array, array.compute
    write_rois(path := directory / "rois.zip", movie.shape)
    yield "ROI set (roifile, scikit-image)", path, lambda: fill_rois(path, movie.shape)
    for name, plugin in (("nd2", bioio_nd2), ("lif", bioio_lif)):
        VENDOR_WRITERS[f"write_{name}"](
            path := directory / f"a.{name}", np.stack([movie, movie], axis=1)[None]
        )
        yield (
            f"{name.upper()} (BioIO)",
            path,
            lambda path=path, plugin=plugin: np.array(plugin.Reader(path).data),
        )
    for path in map(Path, sys.argv[1:]):
        yield "CZI (czifile)", path, lambda path=path: czifile.imread(path)


def main():
    print("| Format (library) | Library, s | jaxtrack, s | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name, source, read_with_library in generate_cases(
            Path(directory), cells(40, (1024, 1024), 200, 15)
        ):
            theirs, ours = best(read_with_library, lambda source=source: read_frames(source), repeats=3)
            print(f"| {name} | {theirs:.3f} | {ours:.3f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
