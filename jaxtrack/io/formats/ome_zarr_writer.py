"""Writing masks as OME-Zarr (NGFF 0.4), with the lineage as GEFF in the same store."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.formats import geff
from jaxtrack.io.images.relabelling import (
    RelabelledMovie,
    get_label_dtype,
    get_track_labels,
    group_rows_by_movie,
)
from jaxtrack.io.safety import optional
from jaxtrack.io.units import lookup
from jaxtrack.lineage.table import movies as number_movies
from jaxtrack.lineage.table import set_aside

GRAPH_NAME = "tracks.geff"
NGFF_VERSION = "0.4"  # It is the one for Zarr format 2, in which the graph is written.
_CHUNK_SHAPES = {2: (1, 2048, 2048), 3: (1, 16, 512, 512)}
_FIELD_NAME = re.compile(r"([A-Za-z0-9]+)/([A-Za-z0-9]+)/([A-Za-z0-9]+)")  # row/column/field


def _write_label_image(group: Any, frames: RelabelledMovie, labels: np.ndarray) -> None:
    dim, voxel_size, clock = len(frames.shape) - 1, frames.get_voxel_size(), frames.get_times()
    axes, scale = [{"name": "t", "type": "time"}], [1.0]
    if clock and (unit := lookup(clock[1])):
        axes[0]["unit"], scale[0] = unit.name, float(f"{np.median(np.diff(clock[0])):.12g}")
    for axis in "zyx"[-dim:]:
        axes.append({"name": axis, "type": "space"} | ({"unit": "micrometer"} if axis in voxel_size else {}))
        scale.append(voxel_size.get(axis, 1.0))
    dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    multiscale = {"version": NGFF_VERSION, "name": "tracks", "axes": axes, "datasets": [dataset]}
    group.attrs.update({"multiscales": [multiscale], "image-label": {"version": NGFF_VERSION}})
    array = group.create_array(
        "0",
        shape=frames.shape,
        dtype=get_label_dtype(labels),
        chunks=tuple(map(min, frames.shape, _CHUNK_SHAPES[dim])),
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )
    for index, frame in enumerate(frames.paint_frames(labels)):
        array[index] = frame


def _write_plate_metadata(root: Any, names: list[str]) -> None:
    fields = pd.DataFrame([name.split("/") for name in names], columns=["row", "column", "field"])
    rows, columns = (
        sorted(set(fields[key]), key=lambda name: (len(name), name)) for key in ("row", "column")
    )
    wells = []
    for (row, column), well in fields.groupby(["row", "column"], sort=False):
        wells.append(
            {"path": f"{row}/{column}", "rowIndex": rows.index(row), "columnIndex": columns.index(column)}
        )
        images = [{"path": field} for field in well["field"]]
        root[wells[-1]["path"]].attrs["well"] = {"version": NGFF_VERSION, "images": images}
    root.attrs["plate"] = {
        "version": NGFF_VERSION,
        "rows": [{"name": name} for name in rows],
        "columns": [{"name": name} for name in columns],
        "wells": wells,
    }


def _write_graph(table: pd.DataFrame, path: Path, image_paths: list[str]) -> None:
    """Write the graph, and declare that its `track` is the label in the images at `image_paths`."""
    from geff import GeffMetadata
    from geff_spec import RelatedObject

    geff.write(table, path)
    metadata = GeffMetadata.read(path)
    metadata.related_objects = [
        RelatedObject(type="labels", path=f"../{each}", node_prop="track") for each in image_paths
    ]
    metadata.write(path)


def write(table: pd.DataFrame, path: Path) -> None:
    """Write a label image in which each cell's label is its track, or a plate or a collection of them."""
    table, labels = get_track_labels(table)
    root = optional("zarr", "zarr").create_group(path, zarr_format=geff.ZARR_FORMAT)
    root.attrs["jaxtrack"] = {"graph": GRAPH_NAME}  # This marks the store as an output that may be replaced.
    frame_indices = np.empty(len(table), np.int64)
    with table.attrs["masks"].open_all() as movies:
        groups = group_rows_by_movie(table, len(movies.names))
        if len(groups) <= number_movies(table).max():
            raise InputError(
                "the table has more movies than its label images; select one, or write .csv or .geff"
            )
        is_plate = all(_FIELD_NAME.fullmatch(str(name)) for name in groups)
        image_paths = (
            list(groups) if is_plate else [""] if len(groups) == 1 else list(map(str, range(len(groups))))
        )
        for image_path, (name, rows) in zip(image_paths, groups.items(), strict=True):
            with movies.open_movie(name) as movie:
                frames = RelabelledMovie(table.iloc[rows], movie)
                _write_label_image(
                    root.create_group(image_path) if image_path else root, frames, labels[rows]
                )
                frame_indices[rows] = frames.row_indices
    if is_plate:
        _write_plate_metadata(root, image_paths)
    elif len(groups) > 1:
        root.attrs["bioformats2raw.layout"] = 3
    # The graph's `frame` and `track` are the index and the label in the written images.
    for name, values in (("frame", frame_indices), ("track", labels)):
        if name not in table or (table[name] != values).any():
            table = set_aside(table, (name,)).assign(**{name: values})
    table.attrs |= {"first_frame": 0, "frame_step": 1}
    _write_graph(table, path / GRAPH_NAME, image_paths)
