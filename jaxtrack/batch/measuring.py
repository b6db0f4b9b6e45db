"""Reading and measuring one movie of label images on several workers, a range of frames each."""

from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxtrack.batch.checkpoints import Checkpoints
from jaxtrack.batch.settings import Settings
from jaxtrack.io.images.handle import MaskHandle
from jaxtrack.io.images.movie import LabelMovie
from jaxtrack.io.images.reading import measure_movie, read_label_images
from jaxtrack.io.records import digest_value
from jaxtrack.io.sources import naming

if TYPE_CHECKING:
    from distributed import Client

RANGES_PER_WORKER = 4  # Several, since frames with more cells take longer.
MIN_RANGE_FRAMES = 16  # A range also reads the frame before it and the frames that decide the type of mask.
_TABLE_OPTIONS = ("sheet", "decimal", "links", "keep_hidden")


def _measure_range(handle: MaskHandle, name: str | None, start: int, stop: int) -> tuple[pd.DataFrame, int]:
    """The rows of the frames `start` to `stop`, and their first id: the previous frame's cells have those below."""
    with handle.open(name) as movie:
        table = measure_movie(movie, 0, slice(max(start - 1, 0), stop))
        previous_count = int((table["frame"] < movie.frames[start]).sum())
    return table.iloc[previous_count:], previous_count


def read_in_chunks(
    source: Path, images: list[Path], settings: Settings, client: "Client", checkpoints: Checkpoints
) -> pd.DataFrame:
    """The table that `settings.read_cells` returns for label images, measured by the workers of `client`."""

    def measure_ranges(handle: MaskHandle, movie: LabelMovie, first_id: int) -> pd.DataFrame:
        frame_count = len(movie.frames)
        range_count = min(
            RANGES_PER_WORKER * checkpoints.count_workers(client), frame_count // MIN_RANGE_FRAMES
        )
        bounds = np.linspace(0, frame_count, max(range_count, 1) + 1).round().astype(int).tolist()
        tasks = [(handle, movie.name, start, stop) for start, stop in pairwise(bounds)]
        parts = []
        for table, own_first_id in checkpoints.run_tasks(
            client, _measure_range, tasks, "measuring", digest_value(movie.name)
        ):
            ids = table.filter(regex=r"^(id|overlap_id_\d)$")
            parts.append(table.assign(**ids.mask(ids >= 0, ids + first_id - own_first_id)))
            first_id += len(table)
        return pd.concat([each for each in parts if len(each)] or parts, ignore_index=True)

    options = {name: value for name, value in settings.read_options.items() if name not in _TABLE_OPTIONS}
    with naming(source):
        return read_label_images(source, images=images, measure=measure_ranges, **options)[0]
