"""Recognising image files by their content."""

import zipfile
from pathlib import Path

from jaxtrack.io.safety import optional

_SIGNATURES = {
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "png": (b"\x89PNG",),
    "npy": (b"\x93NUMPY",),
    "hdf5": (b"\x89HDF",),
    "nd2": (b"\xda\xce\xbe\x0a",),
    "czi": (b"ZISRAWFILE",),
    "lif": (b"\x70\0\0\0",),
}
_ARCHIVE_FORMATS = {".npy": "npz", ".roi": "rois"}
TRACK_FILE_NAMES = ("res_track.txt", "man_track.txt")


def detect_file_format(path: Path) -> str | None:
    """Return the name of the image format of the file at `path`, or None if it has none."""
    with path.open("rb") as file:
        header = file.read(16)
    if header.startswith(b"PK\3\4") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            suffixes = {Path(name).suffix.lower() for name in archive.namelist()}
        return next((name for suffix, name in _ARCHIVE_FORMATS.items() if suffix in suffixes), None)
    return next((name for name, signatures in _SIGNATURES.items() if header.startswith(signatures)), None)


def split_member(path: Path) -> tuple[Path, str]:
    """Split a path such as `masks.h5/segmentation` into the file and the name of an array in it."""
    container = next((parent for parent in path.parents if parent.is_file()), None)
    if container and detect_file_format(container) in ("hdf5", "npz"):
        return container, path.relative_to(container).as_posix()
    return path, ""


def is_zarr_node(path: Path) -> bool:
    """Return whether `path` is a group or an array of a Zarr store."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def _is_btrack_file(path: Path) -> bool:
    try:
        with optional("h5py", "hdf5").File(path, "r") as file:
            return "objects" in file
    except OSError:  # It cannot be told, and btrack's reader reports the damage.
        return True


def is_image_source(path: Path) -> bool:
    """Return whether `path` is an image file or store, a directory or pattern of images, or a challenge's list.

    A Zarr store that holds a GEFF graph, and an HDF5 file that holds btrack's objects, are tables.
    """
    if path.is_dir():
        is_store = path.suffix.lower() == ".zarr" and any(path.glob("*/nodes/ids"))
        return not (is_store or path.suffix.lower() == ".geff" or (path / "nodes" / "ids").is_dir())
    if path.is_file():
        name = detect_file_format(path)
        return path.name in TRACK_FILE_NAMES or (
            name is not None and not (name == "hdf5" and _is_btrack_file(path))
        )
    return "*" in path.name or bool(split_member(path)[1])
