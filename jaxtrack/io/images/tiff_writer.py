"""Writing masks as one OME-TIFF stack."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile

from jaxtrack.io.images.relabelling import (
    RelabelledMovie,
    get_label_dtype,
    get_track_labels,
    open_table_movie,
)
from jaxtrack.io.units import lookup

COMPRESSION: dict[str, Any] = {
    "compression": "zlib",
    "compressionargs": {"level": 1},
    "photometric": "minisblack",
}
_OME_TIME_UNITS = {"millisecond": "ms", "second": "s", "minute": "min", "hour": "h", "day": "d"}


def _create_metadata(frames: RelabelledMovie) -> dict[str, Any]:
    """Return the axes and the calibration. Irregular times are written as each plane's DeltaT."""
    metadata: dict[str, Any] = {"axes": "TYX" if len(frames.shape) == 3 else "TZYX"}
    metadata |= {f"PhysicalSize{axis.upper()}": size for axis, size in frames.get_voxel_size().items()}
    if (clock := frames.get_times()) and (unit := lookup(clock[1])):
        times, symbol = clock[0], _OME_TIME_UNITS[unit.name]
        interval = float(f"{np.median(np.diff(times)):.12g}")
        metadata |= {"TimeIncrement": interval, "TimeIncrementUnit": symbol}
        if not np.allclose(times, interval * np.arange(len(times))):
            plane_times = np.repeat(times, math.prod(frames.shape[1:-2])).tolist()
            metadata["Plane"] = {"DeltaT": plane_times, "DeltaTUnit": [symbol] * len(plane_times)}
    return metadata


def write(table: pd.DataFrame, path: Path) -> None:
    """Write one TIFF stack in which each cell's label is its track."""
    table, labels = get_track_labels(table)
    with open_table_movie(table) as movie:
        frames, dtype = RelabelledMovie(table, movie), get_label_dtype(labels)
        tifffile.imwrite(
            path,
            (
                plane
                for frame in frames.paint_frames(labels)
                for plane in frame.reshape(-1, *movie.shape[-2:])
            ),
            shape=frames.shape,
            dtype=dtype,
            ome=True,
            bigtiff=math.prod(frames.shape) * dtype.itemsize > 2**32 - 2**25,
            metadata=_create_metadata(frames),
            **COMPRESSION,
        )
