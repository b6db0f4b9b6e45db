"""Choosing the sources of each window, so that the solver compiles for one shape whatever the movie."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxtrack.core.arrays import TILE
from jaxtrack.tracking.layout import Cells, Layout, rank_in_runs

MIN_CELL_COUNT = 2048
# Beyond these, bucket sizes are closer together, since padding costs more than compiling for another size.
MEDIUM_CELL_COUNT, LARGE_CELL_COUNT = 1 << 15, 1 << 19
CPU_SOURCES, MAX_ACCELERATOR_SOURCES = 1024, 1 << 20
BYTES_PER_SOURCE = 1 << 15  # An allowance for the learned term's layers on the wide candidates.


class WindowShape(NamedTuple):
    """What a window holds at most: sources, further cells that their links enter, and maps."""

    sources: int
    targets: int
    maps: int


class Selection(NamedTuple):
    """The sources of one window, padded with -1.

    Attributes:
        is_owned: which sources' solutions are kept. The others are a margin that another window solves.
        patches, tile_map: the patches whose maps are refitted, and the index among them of each tile's.
    """

    sources: Int[np.ndarray, " sources"]
    is_owned: Bool[np.ndarray, " sources"]
    patches: Int[np.ndarray, " maps"]
    tile_map: Int[np.ndarray, " tiles"]


def round_up(size: int, step_bits: int) -> int:
    """The smallest number from `size` up whose binary form has at most `step_bits` significant digits."""
    step = 1 << max((size - 1).bit_length() - step_bits, 0)
    return -(-size // step) * step


def get_bucket_size(cell_count: int) -> int:
    """The padded size of a movie. The stages that see all of it compile once for each."""
    step_bits = 1 + (cell_count > MEDIUM_CELL_COUNT) + 2 * (cell_count > LARGE_CELL_COUNT)
    return round_up(max(cell_count, MIN_CELL_COUNT), step_bits)


def get_window_shape(cell_count: int) -> WindowShape:
    """A CPU works best on windows that fit its cache, and an accelerator on large ones."""
    if jax.default_backend() == "cpu":
        return WindowShape(CPU_SOURCES, 2 * CPU_SOURCES, CPU_SOURCES // 32)
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    limit = 1 << int(math.log2(min(memory / BYTES_PER_SOURCE, MAX_ACCELERATOR_SOURCES)))
    sources = min(round_up(max(cell_count, MIN_CELL_COUNT), 1), limit)
    return WindowShape(sources, 2 * sources, sources // 32)


def _pad_selection(
    sources: Cells, is_owned: np.ndarray, patches: Cells, tile_map: Cells, shape: WindowShape
) -> Selection:
    padding = (0, shape.sources - len(sources))
    tile_map = np.pad(tile_map, (0, shape.sources // TILE - len(tile_map)))
    return Selection(
        np.pad(sources, padding, constant_values=-1), np.pad(is_owned, padding), patches, tile_map
    )


def select_patches(
    layout: Layout, patches: Cells, shape: WindowShape, margin: int = 0
) -> Iterator[Selection]:
    """Fill windows with whole `patches`, in order. Each also holds `margin` patches either side."""
    sizes = np.diff(layout.patches)[patches]
    ends, start = np.append(0, np.cumsum(sizes)), 0
    while start < len(patches):
        low = max(start - margin, 0)
        high = min(np.searchsorted(ends, ends[low] + shape.sources // TILE, "right") - 1, low + shape.maps)
        end = high if high == len(patches) else high - margin
        tile_map = np.repeat(np.arange(high - low), sizes[low:high])
        tiles = layout.patches[patches[low:high]][tile_map] + rank_in_runs(tile_map)
        is_owned = np.repeat((start <= low + tile_map) & (low + tile_map < end), TILE)
        yield _pad_selection(
            (tiles[:, None] * TILE + np.arange(TILE)).ravel(), is_owned, patches[low:high], tile_map, shape
        )
        start = end


def select_sources(sources: Cells, shape: WindowShape) -> Iterator[Selection]:
    """Fill windows with any `sources`, whose maps stay as they are."""
    for part in np.array_split(sources, -(-len(sources) // shape.sources)) if len(sources) else ():
        yield _pad_selection(part, np.ones(len(part), bool), part[:0], part[:0], shape)


def split_selection(selection: Selection) -> list[Selection]:
    """Two windows with half of the sources each, cut between patches; one, if that is not possible."""
    index = (
        np.repeat(selection.tile_map, TILE) if len(selection.patches) else np.arange(len(selection.sources))
    )
    owned = index[selection.is_owned]
    halves = [index <= (owned.min() + owned.max()) // 2, index > (owned.min() + owned.max()) // 2]
    return [
        selection._replace(sources=np.where(half, selection.sources, -1), is_owned=half & selection.is_owned)
        for half in halves
        if (half & selection.is_owned).any()
    ]
