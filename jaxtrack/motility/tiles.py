"""Pack tracks of any lengths into tiles, sweep those on all devices, and unpack the results."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from jaxtrack import devices
from jaxtrack.errors import InputError
from jaxtrack.motility.segments import Named
from jaxtrack.motility.sweeps import Tile
from jaxtrack.motility.tracks import Tracks, describe

MAX_POINTS = 100_000  # a track; its five billion segments take most of a minute on one core
LANES = 2048  # on a CPU: the segments being extended then fit in the second-level cache
RUNS = 24  # tiles of 64,000 entries or more sweep long tracks about a third slower
LONG_TRACK_RUNS = MAX_POINTS // LANES + 2
MAX_ACCELERATOR_LANES = 1 << 20
Sweep = Callable[[Named, Tile], PyTree]


class TileShape(NamedTuple):
    """The static size of the tiles, and the largest fraction of all work that is worth putting in one."""

    runs: int
    lanes: int
    max_work_fraction: float


class Share(NamedTuple):
    """The tracks in one tile, longest first, and the tile's extent."""

    tracks: Int[np.ndarray, " members"]
    width: int
    longest: int


def sweep_tile(job: tuple[Sweep, Named], tiles: Tile) -> PyTree:
    """What each device runs, on a batch of one tile."""
    sweep, measures = job
    return jax.tree.map(lambda leaf: leaf[None], sweep(measures, jax.tree.map(lambda leaf: leaf[0], tiles)))


# XLA prefers 256-bit vectors, which take a quarter longer on a CPU with AVX-512.
_on_devices = devices.spread(sweep_tile, compiler_options={"xla_cpu_prefer_vector_width": 512})


def by_track(
    sweep: Sweep, measures: Named, tracks: Tracks, reach: int = MAX_POINTS
) -> dict[str, Float[np.ndarray, " tracks"]]:
    """Run a sweep that gives sums by lane, and add them up for each track."""
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(tracks.first)))
    for share, found in _swept(sweep, measures, tracks, reach):
        for name, lanes in found.items():
            total = lanes.reshape(-1, share.width).sum(axis=0, dtype=float)
            sums[name][share.tracks] = total[: len(share.tracks)]
    return sums


def by_step(
    sweep: Sweep, measures: Named, tracks: Tracks, reach: int = MAX_POINTS
) -> dict[str, Float[np.ndarray, " rows"]]:
    """Run a sweep that gives values by step. Each stands at its step's first point; last points hold 0."""
    values: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(tracks.time)))
    for share, found in _swept(sweep, measures, tracks, reach):
        step, member = np.nonzero(np.arange(share.longest)[:, None] < tracks.sizes[share.tracks] - 1)
        rows, entries = tracks.first[share.tracks][member] + step, step * share.width + member
        for name, flat in found.items():
            values[name][rows] = flat[entries]
    return values


def _swept(sweep: Sweep, measures: Named, tracks: Tracks, reach: int) -> Iterator[tuple[Share, PyTree]]:
    if (longest := tracks.sizes.max()) > MAX_POINTS:
        row = tracks.rows[tracks.first[tracks.sizes.argmax()]]
        raise InputError(f"{describe(tracks.table, row)} has {longest:,} points; the limit is {MAX_POINTS:,}")
    count = devices.count()
    shape = choose_tile_shape(len(tracks.time) // count, jax.default_backend(), longest)
    shares = list(plan_tiles(tracks.sizes - 1, shape, reach))

    def run(group: list[Share]) -> list[tuple[Share, PyTree]]:
        steps = np.full((count, len(tracks.axes), shape.runs, shape.lanes), np.nan, np.float32)
        width, longest = np.ones(count, np.int32), np.zeros(count, np.int32)
        for device, share in enumerate(group):
            width[device], longest[device] = share.width, share.longest
            _fill(steps[device], share, tracks)
        tiles = Tile._make((steps, width, longest, np.full(count, reach, np.int32)))
        found = _on_devices((sweep, measures), tiles)
        return [(share, {name: part[i] for name, part in found.items()}) for i, share in enumerate(group)]

    groups = [shares[at : at + count] for at in range(0, len(shares), count)]
    with devices.callers() as pool:
        for results in pool.map(run, groups):
            yield from results


def choose_tile_shape(row_count: int, backend: str, longest: int = 0) -> TileShape:
    """The shape for a device that gets `row_count` points, of tracks with up to `longest`.

    A CPU needs a tile that fits its cache, and a tile for each core. An accelerator pays for each pass over the
    lanes, so it gets about a lane for each point, however few the tracks. Powers of four keep the shapes few.
    """
    if backend == "cpu":
        return TileShape(RUNS if longest < (RUNS - 1) * LANES else LONG_TRACK_RUNS, LANES, 0.5)
    lanes = 2 * LANES
    while 2 * lanes < row_count and lanes < MAX_ACCELERATOR_LANES:
        lanes *= 4
    return TileShape(max(MAX_POINTS // lanes + 2, 8), lanes, 1 / devices.count())


def plan_tiles(steps: Int[np.ndarray, " tracks"], shape: TileShape, reach: int) -> Iterator[Share]:
    """From the longest track down, give each tile the width at which most lanes do real work."""
    lanes = shape.lanes
    order = np.argsort(-steps, kind="stable")
    work = np.r_[0, np.cumsum(steps[order] * np.minimum((steps[order] + 1) / 2, reach))]
    widths = 2 ** np.arange(lanes.bit_length())
    starts, done = lanes // widths, 0
    while done < len(order):
        longest = int(steps[order[done]])
        runs = -(-longest // starts)
        passes = runs * np.minimum(longest - starts * (runs - 1) / 2, reach) + 8  # packing costs some too
        useful = work[np.minimum(done + widths, len(order))] - work[done]
        useful = np.minimum(useful, work[-1] * shape.max_work_fraction)
        fits = runs < shape.runs
        width = int(widths[np.argmax(np.where(fits, useful / passes, -1))]) if longest else lanes
        yield Share(order[done : done + width], width, longest)
        done += width


def _fill(steps: Float[np.ndarray, "dim runs lanes"], share: Share, tracks: Tracks) -> None:
    """Interleave the steps of a tile's tracks. Positions are differenced in float64."""
    count = tracks.sizes[share.tracks] - 1
    along = np.arange(share.longest + 1)
    rows = np.minimum(tracks.first[share.tracks, None] + along, len(tracks.time) - 1)
    for axis, tile in zip(tracks.axes, steps, strict=True):
        path = axis[rows].T
        inside = tile.reshape(-1, share.width)[: share.longest, : len(count)]
        np.subtract(path[1:], path[:-1], out=inside)
        inside[count[-1] :][along[count[-1] : -1, None] >= count] = np.nan
