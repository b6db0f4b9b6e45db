"""Tables and their images as the data of napari layers."""

import threading
import uuid
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.io import to_napari
from jaxtrack.io.frames import get_image_indices
from jaxtrack.io.safety import check_size
from jaxtrack.lineage.status import select_real_cells
from jaxtrack.lineage.table import positions
from jaxtrack.review.geometry import estimate_radii
from jaxtrack.review.images import open_movie

LayerData = tuple[Any, dict[str, Any], str]
# Keys of a layer's metadata.
CELLS_KEY = "jaxtrack_cells"  # The table that the reader made the layer from.
SESSION_KEY = "jaxtrack_session"  # The layer's review.
SNAPSHOT_KEY = "jaxtrack_snapshot"  # The layer's data when it was last tracked.
ROLE_KEY = "jaxtrack_role"  # The role of a derived layer.


def get_time_indices(table: pd.DataFrame) -> Int[np.ndarray, " rows"]:
    """Each row's index on the layers' time axis."""
    with open_movie(table) as movie:
        return (
            get_image_indices(table) if movie is None else pd.Index(movie.frames).get_indexer(table["frame"])
        )


def get_coordinates(table: pd.DataFrame) -> Float[np.ndarray, "rows 1+dim"]:
    """Time index, (z), y and x."""
    points = positions(table)
    with open_movie(table) as movie:
        if movie is not None and len(movie.shape) > points.shape[1]:  # A stack whose cells lie in one slice.
            points = table[["x", "y", "z"]].to_numpy(dtype=float)
    return np.column_stack([get_time_indices(table), points[:, ::-1]])


def _get_scale(movie: Any) -> tuple[float, ...]:
    return (1.0, *(movie.voxel_size.get(axis, 1.0) for axis in "zyx"[-len(movie.shape) :]))


def _create_lazy_stack(table: pd.DataFrame, read_frame: Callable[[Any, int], np.ndarray]) -> da.Array:
    """`read_frame(movie, frame)` of every frame, on demand. The files stay open while the array is referenced."""
    files, lock = ExitStack(), threading.Lock()
    movie = files.enter_context(open_movie(table))

    def read_block(block_id: tuple[int, ...]) -> np.ndarray:
        with lock:
            return read_frame(movie, movie.frames[block_id[0]])[None]

    weakref.finalize(read_block, files.close)
    chunks = ((1,) * len(movie.frames), *((size,) for size in movie.shape))
    name = f"jaxtrack-{uuid.uuid4().hex}"
    return da.map_blocks(read_block, chunks=chunks, meta=read_block((0,))[:0], name=name)


def create_cell_layers(cells: pd.DataFrame, name: str) -> list[LayerData]:
    """The intensity images and the masks, which are loaded so that they can be painted; or else the points."""
    with open_movie(cells) as movie:
        if movie is None:
            options = {"size": estimate_radii(cells), "face_color": "transparent", "border_color": "white"}
            options |= {"name": name, "out_of_slice_display": False, "metadata": {CELLS_KEY: cells}}
            return [(get_coordinates(cells), options, "points")]
        dtype = np.promote_types(np.min_scalar_type(2 * cells["label"].max()), np.uint16)
        check_size(len(movie.frames) * int(np.prod(movie.shape)) * dtype.itemsize, "the label movie")
        labels = np.empty((len(movie.frames), *movie.shape), dtype)
        for index, frame in enumerate(movie.frames):
            labels[index] = movie.read_labels(frame)
        channels, scale = movie.read_intensities(cells["frame"].iloc[0]), _get_scale(movie)
    layers: list[LayerData] = []
    for suffix, sample in channels.items():

        def read_channel(
            movie: Any, frame: int, suffix: str = suffix, sample: np.ndarray = sample
        ) -> np.ndarray:
            return movie.read_intensities(frame).get(suffix, np.zeros_like(sample))

        options = {"name": f"{name} images{suffix}", "scale": scale, "blending": "additive"}
        layers.append(
            (_create_lazy_stack(cells, read_channel), options | {"metadata": {ROLE_KEY: "images"}}, "image")
        )
    return [*layers, (labels, {"name": name, "scale": scale, "metadata": {CELLS_KEY: cells}}, "labels")]


def create_tracks_layer(table: pd.DataFrame) -> LayerData:
    """The tracks of the real cells."""
    cells = select_real_cells(table)
    data, graph, features = to_napari(cells.assign(row_position=np.arange(len(cells))))
    data = np.column_stack([data[:, 0], get_coordinates(cells)[features["row_position"]]])
    options = {"name": "tracks", "graph": graph, "features": features.filter(["lineage", "probability"])}
    return (
        data,
        options | {"tail_length": 15, "blending": "translucent", "metadata": {ROLE_KEY: "tracks"}},
        "tracks",
    )


def create_repaired_layer(repaired: pd.DataFrame) -> LayerData:
    """The masks of a result's `repaired` table, each labelled with its track."""
    rows = repaired.groupby("frame").indices
    label, track = repaired["label"].to_numpy(), repaired["track"].to_numpy(dtype=np.int32)

    def read_tracks(movie: Any, frame: int) -> np.ndarray:
        labels, selected = movie.read_labels(frame), rows.get(frame, [])
        indices = pd.Index(label[selected]).get_indexer(labels.ravel())
        return np.append(track[selected], np.int32(0))[indices].reshape(labels.shape)

    with open_movie(repaired) as movie:
        options = {"name": "repaired labels", "scale": _get_scale(movie), "metadata": {ROLE_KEY: "repaired"}}
    return _create_lazy_stack(repaired, read_tracks), options, "labels"
