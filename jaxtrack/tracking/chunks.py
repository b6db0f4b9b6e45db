"""Cutting a long movie into overlapping ranges of frames."""

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxtrack.lineage.table import rows_by_movie, steps

OVERLAP_FRAMES = 4  # Context on each side of a chunk, in addition to the longest gap.
MIN_CHUNK_ROWS = 10_000  # Each chunk calibrates the energy by itself, which takes this much evidence.
MAX_CHUNK_ROWS = 1_000_000  # Bounds the memory of a process, and the work lost with it...
MIN_CHUNK_OVERLAPS = 4  # ...unless the overlap would then take more than a third of the time.


class Chunk(NamedTuple):
    """The `rows` of one movie that are tracked together. It decides those in `is_core`; the others are context."""

    rows: Int[np.ndarray, " rows"]
    is_core: Bool[np.ndarray, " rows"]


def get_row_order(chunks: list[Chunk]) -> Int[np.ndarray, " rows"]:
    """The indices that put the concatenated core rows of `chunks` in the table's order."""
    return np.argsort(np.concatenate([chunk.rows[chunk.is_core] for chunk in chunks]), kind="stable")


def _split_movie(frame: Int[np.ndarray, " rows"], chunk_count: int, overlap: int) -> list[Chunk]:
    """Up to `chunk_count` chunks of about equal size, each deciding at least `overlap` frames."""
    frame_count = frame.max() + 1
    cumulative = np.append(0, np.cumsum(np.bincount(frame)))

    def cut_greedily(max_rows: float) -> list[int]:
        cuts = [0]
        while cuts[-1] < frame_count:
            limit = cumulative[max(cuts[-1] - overlap, 0)] + max_rows
            stop = max(np.searchsorted(cumulative, limit, side="right") - 1 - overlap, cuts[-1] + overlap)
            cuts.append(stop if stop + overlap < frame_count else frame_count)
        return cuts

    # The smallest size, overlap included, at which `chunk_count` chunks cover the movie.
    max_rows = bisect_left(
        range(len(frame)), True, key=lambda rows: len(cut_greedily(rows)) <= chunk_count + 1
    )
    chunks = []
    for start, stop in pairwise(cut_greedily(max_rows)):
        rows = np.flatnonzero((frame >= start - overlap) & (frame < stop + overlap))
        chunks.append(Chunk(rows, (frame[rows] >= start) & (frame[rows] < stop)))
    return [each for each in chunks if each.is_core.any()]


def split_table(cells: pd.DataFrame, worker_count: int, overlap: int) -> list[Chunk]:
    """Chunks of all the table's movies in order, as many as keep `worker_count` workers equally busy."""
    round_count = -(-len(cells) // (worker_count * MAX_CHUNK_ROWS))
    target_rows = len(cells) / (worker_count * round_count)
    chunks = []
    for rows in rows_by_movie(cells):
        frame = steps(cells if len(rows) == len(cells) else cells.iloc[rows])[0]
        limit = min(
            len(rows) // MIN_CHUNK_ROWS, max(frame.max() // (MIN_CHUNK_OVERLAPS * overlap), worker_count)
        )
        chunk_count = max(min(round(len(rows) / target_rows), limit), 1)
        chunks += [Chunk(rows[each.rows], each.is_core) for each in _split_movie(frame, chunk_count, overlap)]
    return chunks
