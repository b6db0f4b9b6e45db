"""From a Labels or Points layer, as the user has edited it, to the table of cells."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Points

from jaxtrack import io
from jaxtrack.core.runs import encode, paint
from jaxtrack.errors import InputError
from jaxtrack.io.images import instances
from jaxtrack.io.images.handle import MaskHandle
from jaxtrack.io.images.reading import measure_movies
from jaxtrack.io.safety import check_size
from jaxtrack.lineage.table import MOVIE_KEYS, RESULTS
from jaxtrack.napari.layers import CELLS_KEY, ROLE_KEY, get_coordinates
from jaxtrack.review.images import open_movie


@dataclass(frozen=True, eq=False)
class PaintedFrames:
    """An edit of a mask handle that replaces whole frames."""

    frames: dict[int, np.ndarray]

    def __call__(self, movie_name: str | None, frame: int, labels: np.ndarray) -> np.ndarray:
        if frame not in self.frames:
            return labels
        runs = instances.split_shared_labels(encode(self.frames[frame]))
        return paint(runs, runs.labels)


def _get_pixels(layer: Image | Labels) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def copy_layer_data(layer: Labels | Points) -> np.ndarray:
    """A snapshot that a worker thread can read while the user edits the layer."""
    if layer.ndim not in (3, 4):
        raise InputError(f"the layer {layer.name!r} has {layer.ndim} axes; expected time, (z), y and x")
    data = _get_pixels(layer) if isinstance(layer, Labels) else layer.data
    check_size(int(np.prod(data.shape)) * data.dtype.itemsize, f"the layer {layer.name!r}")
    return np.array(data)


def _read_points(layer: Points, data: np.ndarray) -> pd.DataFrame:
    cells = layer.metadata.get(CELLS_KEY)
    axes = list("zyx"[1 - data.shape[1] :])
    table = pd.DataFrame(data[:, 1:] * layer.scale[1:], columns=axes).assign(
        frame=np.round(data[:, 0]).astype(int)
    )
    if cells is None:
        features = layer.features.drop(columns=[*table.columns, "t"], errors="ignore")
        return io.read(table.join(features.reset_index(drop=True)), tracks=False)
    original = pd.DataFrame(get_coordinates(cells))
    if np.array_equal(original, data):
        return cells
    # Points that were neither added nor moved keep their columns; all take the clock of their frame.
    frame_columns = cells.filter([*MOVIE_KEYS, "frame", "t"])
    clocks = (
        frame_columns.groupby(original[0].to_numpy()).first().reindex(table["frame"]).reset_index(drop=True)
    )
    if clocks.filter(["frame", "t"]).isna().all(axis=1).any():
        raise InputError(f"the layer {layer.name!r} has a point in a frame that its table lacks")
    features = cells.drop(columns=["id", *RESULTS, *frame_columns, *axes], errors="ignore")
    features = features.set_axis(pd.MultiIndex.from_frame(original))[~original.duplicated().to_numpy()]
    features = features.reindex(pd.MultiIndex.from_arrays(data.T)).reset_index(drop=True)
    edited = pd.concat([clocks, table[axes], features], axis=1)
    edited.attrs = cells.attrs
    return edited


def _read_labels(layer: Labels, data: np.ndarray, image_layer: Image | None) -> pd.DataFrame:
    cells = layer.metadata.get(CELLS_KEY)
    if cells is None:
        sizes = ",".join(map(repr, layer.scale[:0:-1].tolist()))
        unit = f"{layer.units[-1]:~}" if layer.units[-1].dimensionality == {"[length]": 1} else ""
        images = None if image_layer is None else [_get_pixels(image_layer)]
        axes = "TYX" if data.ndim == 3 else "TZYX"
        return io.read(data, images=images, voxel_size=f"{sizes} {unit}".strip(), axes=axes, tracks=False)
    # The reader's layer is measured through its files, which keeps their frame numbers, calibration and images.
    changes: dict[str, Any] = {}
    with open_movie(cells) as movie:
        frames = zip(movie.frames, data, strict=True)
        painted = {
            frame: labels.copy() for frame, labels in frames if (labels != movie.read_labels(frame)).any()
        }
        if painted:
            changes["edits"] = (PaintedFrames(painted),)
        if image_layer is not None and ROLE_KEY not in image_layer.metadata:
            changes["images"] = [_get_pixels(image_layer)]
        options = replace(cells.attrs["masks"].options, position=movie.name, **changes)
    edited = measure_movies(MaskHandle(options))
    edited.attrs = cells.attrs | edited.attrs
    return edited


def read_cells(layer: Labels | Points, data: np.ndarray, image_layer: Image | None) -> pd.DataFrame:
    """The cells of `data`, a snapshot of `layer`. Intensities are measured in `image_layer`, if it is given."""
    return _read_labels(layer, data, image_layer) if isinstance(layer, Labels) else _read_points(layer, data)
