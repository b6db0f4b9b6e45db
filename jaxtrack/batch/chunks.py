"""Tracking a long movie in overlapping chunks of frames, on the workers of a cluster."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxtrack.batch.checkpoints import Checkpoints
from jaxtrack.errors import InputError
from jaxtrack.lineage.table import set_aside, with_ids
from jaxtrack.tracking.chunks import OVERLAP_FRAMES, Chunk, split_table
from jaxtrack.tracking.joining import Lineages, join_results

if TYPE_CHECKING:
    from distributed import Client

    from jaxtrack.tracking import Result


def _track_chunk(
    track: "Callable[[pd.DataFrame], Result]", cells: pd.DataFrame, needs_repaired: bool
) -> Lineages:
    return Lineages.from_result(track(cells), cells, needs_repaired)


def plan_chunks(cells: pd.DataFrame, client: "Client", max_gap: int, checkpoints: Checkpoints) -> list[Chunk]:
    return split_table(cells, checkpoints.count_workers(client), OVERLAP_FRAMES + max_gap)


def track_chunks(
    cells: pd.DataFrame,
    chunks: list[Chunk],
    client: "Client | None",
    track: "Callable[[pd.DataFrame], Result]",
    checkpoints: Checkpoints,
    needs_repaired: bool = False,
) -> Lineages:
    """Call `track` on each of `chunks`, and join the results. `needs_repaired` asks for interpolated cells too."""
    cells = with_ids(set_aside(cells))
    tasks = [(track, cells.iloc[chunk.rows], needs_repaired) for chunk in chunks]
    results = checkpoints.run_tasks(client, _track_chunk, tasks, "tracking")
    return join_results(cells, chunks, results)


def track_in_chunks(cells: pd.DataFrame, client: "Client", **options: Any) -> Lineages:
    """Track a long movie, or a table of many movies, on the workers of a Dask cluster.

    Each worker calls `jaxtrack.track` on a range of frames that overlaps the next. The chunks are calibrated
    separately, so a few doubtful links may differ from those of a single call.

    Args:
        cells: The detections, as for `jaxtrack.track`.
        client: A `dask.distributed.Client`.
        **options: Keywords for `jaxtrack.track`, other than `pins` and a `map` for each frame.

    Returns:
        The `table` and, unless repair is off, the `repaired` of a `Result`.
    """
    from jaxtrack.tracking import track

    if options.get("pins") is not None or np.ndim(options.get("map")) > 2:
        raise InputError("`pins` and a `map` for each frame refer to the whole movie; call jaxtrack.track")
    max_gap = options.get("max_gap", signature(track).parameters["max_gap"].default)
    chunks = plan_chunks(cells, client, max_gap, Checkpoints())
    return track_chunks(cells, chunks, client, partial(track, **options), Checkpoints(), needs_repaired=True)
