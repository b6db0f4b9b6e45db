"""What the simulators share: a population of cells, and the camera that turns it into a table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import number_tracks

Cells = dict[str, np.ndarray]
"""Arrays with a row per living cell. `seen` is the id of its last detection, or its mother's, or -1."""

MAX_DETECTIONS = 100_000_000


def check_size(frames: int, cells: int) -> None:
    """Refuse a movie that is empty, or too large to hold in memory."""
    if frames < 1 or cells < 1:
        raise InputError(f"a movie needs at least one frame and one cell, not {frames} and {cells}")
    if frames * cells > MAX_DETECTIONS:
        raise InputError(
            f"{frames:,} frames of {cells:,} cells are over the limit of {MAX_DETECTIONS:,} rows"
        )


def check_range(low: float, high: float, **values: float) -> None:
    """Refuse a setting outside its range, by name."""
    for name, value in values.items():
        if not low <= value <= high:
            raise InputError(f"{name} must be between {low:g} and {high:g}, not {value:g}")


def take(cells: Cells, rows: np.ndarray) -> Cells:
    """The cells at `rows`, given as numbers or as a mask."""
    return {name: values[rows] for name, values in cells.items()}


def duplicate(
    cells: Cells, dividing: Bool[np.ndarray, " cells"]
) -> tuple[Cells, Int[np.ndarray, "2 divisions"]]:
    """Append a copy of each dividing cell. Also gives the rows of the first and of the second sisters."""
    first = np.flatnonzero(dividing)
    second = len(dividing) + np.arange(len(first))
    return take(cells, np.concatenate([np.arange(len(dividing)), first])), np.stack([first, second])


def drift(rng: np.random.Generator, values: np.ndarray, memory: float) -> np.ndarray:
    """The next value of a standard normal process that keeps the correlation `memory` with its last."""
    return memory * values + np.sqrt(1 - memory**2) * rng.standard_normal(values.shape)


def measured(rng: np.random.Generator, values: np.ndarray, error: float) -> np.ndarray:
    """Positive values with a relative error that, like a segmentation's, is now and then large."""
    return values * np.exp(error * rng.standard_t(4, values.shape).clip(-8, 8))


def axis_angle(angle: np.ndarray) -> np.ndarray:
    """The direction of an axis, between -pi/2 and pi/2."""
    return (angle + np.pi / 2) % np.pi - np.pi / 2


def heading(angle: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape 2"]:
    """Unit vectors at these angles from +x towards +y."""
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def directions(rng: np.random.Generator, count: int, dim: int) -> Float[np.ndarray, "count dim"]:
    """Unit vectors, all directions being equally likely."""
    vectors = rng.standard_normal((count, dim))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Camera:
    """Collects frames. Rows are shuffled within each, so that neither order nor id betrays a link."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.frames: list[dict[str, np.ndarray]] = []
        self.count = 0

    def record(
        self,
        cells: Cells,
        points: Float[np.ndarray, "cells dim"],
        columns: Mapping[str, np.ndarray],
        visible: Bool[np.ndarray, " cells"] | None = None,
    ) -> None:
        """Add a frame and update `cells["seen"]`. A cell that comes back into view starts a new track."""
        rows = self.rng.permutation(len(points) if visible is None else np.flatnonzero(visible))
        ids = self.count + np.arange(len(rows))
        values = {**dict(zip("xyz", points.T, strict=False)), "parent": cells["seen"], **columns}
        self.frames.append({"id": ids, "frame": np.full(len(rows), len(self.frames)), **take(values, rows)})
        self.count += len(rows)
        cells["seen"] = np.full(len(points), -1)
        cells["seen"][rows] = ids

    def table(self, unit: str, last: int, without: Sequence[str] = ()) -> pd.DataFrame:
        """The `last` frames as a table whose lengths are in `unit`."""
        frames = self.frames[-last:]
        names = [name for name in frames[0] if name not in without]
        columns = {name: np.concatenate([frame.pop(name) for frame in frames]) for name in names}
        skipped = self.count - len(columns["id"])
        columns["id"] -= skipped
        columns["parent"] = np.maximum(columns["parent"] - skipped, -1)
        columns["frame"] -= len(self.frames) - last
        table = number_tracks(pd.DataFrame(columns, copy=False))
        units = dict.fromkeys(["x", "y", "z", "length", "width"], unit)
        units |= {"area": f"{unit}²", "volume": f"{unit}³", "angle": "rad"}
        table.attrs["units"] = {name: units[name] for name in names if name in units}
        return table
