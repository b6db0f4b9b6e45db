"""Reading OME-Zarr (NGFF 0.4 and 0.5) and plain Zarr arrays through zarr."""

import functools
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.images.calibration import create_calibration
from jaxtrack.io.images.containers import select_arrays
from jaxtrack.io.images.detection import is_zarr_node
from jaxtrack.io.images.stacks import (
    OpenOptions,
    Stack,
    StackOpener,
    open_single,
    parse_axis_names,
    report_decoding_errors,
    wrap_array,
)
from jaxtrack.io.safety import note, optional


def _open_node(path: Path) -> Any:
    return optional("zarr", "zarr").open(path, mode="r")


def _read_metadata(path: Path) -> dict[str, Any]:
    """Return the OME attributes of a group, which NGFF 0.5 nests under "ome"."""
    attributes = _open_node(path).attrs.asdict()
    return attributes.get("ome", attributes)


def _wrap_plain_array(path: Path, array: Any, _: ExitStack | None = None) -> Stack:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return wrap_array(array, names and parse_axis_names(names), path)


def _open_levels(path: Path) -> dict[str, Stack]:
    """Return the resolution levels of a multiscale image by path, from the highest."""
    metadata = _read_metadata(path)
    multiscale = metadata["multiscales"][0]
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
    letters = parse_axis_names(
        axis["type"] if axis.get("type") in ("time", "channel") else axis["name"] for axis in axes
    )
    channel_names = [channel.get("label", "") for channel in metadata.get("omero", {}).get("channels", ())]
    levels = {}
    for dataset in multiscale["datasets"]:
        transforms = [
            each for level in (dataset, multiscale) for each in level.get("coordinateTransformations") or ()
        ]
        scales = np.prod(
            [np.ones(len(axes)), *(each["scale"] for each in transforms if "scale" in each)], axis=0
        )
        sizes = {
            letter.lower(): (float(scale), axis.get("unit"))
            for letter, scale, axis in zip(letters, scales, axes, strict=True)
        }
        interval, time_unit = sizes.get("t", (None, None))
        calibration = create_calibration(
            {axis: sizes[axis] for axis in "xyz" if axis in sizes}, interval, None, time_unit
        )
        array = _open_node(path / dataset["path"])
        if array.ndim != len(letters):
            raise InputError(f"{path.name} declares {len(letters)} axes for an array of shape {array.shape}")
        levels[dataset["path"]] = wrap_array(
            array, letters, path, calibration=calibration, channel_names=channel_names
        )
    return levels


def _find_level(path: Path) -> Stack | None:
    """Return the array at `path` with its metadata, if it is a resolution level of the group above it."""
    if not is_zarr_node(path.parent) or "multiscales" not in _read_metadata(path.parent):
        return None
    return _open_levels(path.parent).get(path.name)


def _list_label_names(image_path: Path) -> list[str]:
    return _read_metadata(image_path / "labels").get("labels", []) if (image_path / "labels").is_dir() else []


def _open_image(path: Path, options: OpenOptions, _: ExitStack) -> Stack:
    """Return the image at `path`, or for labels its label image with the matching level as `parent_image`."""
    with report_decoding_errors(path):
        if options.is_labels and (names := _list_label_names(path)):
            selected = [name for name in names if name in options.channels] or names
            if len(selected) > 1:
                raise InputError(
                    f"there are several label images ({', '.join(names)}): select one with --channel"
                )
            path = path / "labels" / selected[0]
        stack = next(iter(_open_levels(path).values()))
        if not options.is_labels or path.parent.name != "labels":
            return stack
        levels = _open_levels(path.parents[1]) if "multiscales" in _read_metadata(path.parents[1]) else {}
    parent_image = next((level for level in levels.values() if level.shape[-2:] == stack.shape[-2:]), None)
    return replace(stack, label_name=path.name, parent_image=parent_image)


def _list_image_paths(path: Path) -> list[Path]:
    """Return the multiscale images of a plate, a well, a bioformats2raw collection or an image."""
    metadata = _read_metadata(path)
    if "multiscales" in metadata:
        return [path]
    if "labels" in metadata:
        return [path.parent]
    if "plate" in metadata:
        return [
            image for well in metadata["plate"]["wells"] for image in _list_image_paths(path / well["path"])
        ]
    if "well" in metadata:
        return [path / image["path"] for image in metadata["well"]["images"]]
    if "bioformats2raw.layout" in metadata:
        if (path / "OME").is_dir() and (series := _read_metadata(path / "OME").get("series")):
            return [path / name for name in series]
        return sorted(
            (each for each in path.iterdir() if each.name.isdecimal()), key=lambda each: int(each.name)
        )
    return []


def open_zarr(path: Path, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the movies of a Zarr store. The fields of a plate are named `row/column/field`."""
    with report_decoding_errors(path):
        node = _open_node(path)
        if hasattr(node, "shape"):
            return open_single(_find_level(path) or _wrap_plain_array(path, node))
        images = _list_image_paths(path)
        if not images:
            members = [
                (name, array) for name, array in node.members(max_depth=None) if getattr(array, "ndim", 0) > 1
            ]
            arrays = {name: functools.partial(_wrap_plain_array, path, array) for name, array in members}
            return select_arrays(arrays, path, "", options)
    labelled = [image for image in images if (image / "labels").is_dir()] if options.is_labels else []
    if 0 < len(labelled) < len(images):
        note(f"Left out the {len(images) - len(labelled)} of {len(images)} fields that have no labels.")
    return {
        "/".join(image.parts[len(path.parts) :]): functools.partial(_open_image, image, options)
        for image in labelled or images
    }
