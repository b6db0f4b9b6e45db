"""Keeping a layer and its review in step: tracking the layer's edits, and undoing them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Points

from jaxtrack.napari.layers import SESSION_KEY, SNAPSHOT_KEY
from jaxtrack.napari.sources import copy_layer_data, read_cells
from jaxtrack.review.session import ReviewSession

REPLACED_KEY = "jaxtrack_replaced"
"""In a layer's metadata: for each state that tracked an edit, the frames or points before it."""


def has_untracked_edits(layer: Labels | Points) -> bool:
    return not np.array_equal(copy_layer_data(layer), layer.metadata[SNAPSHOT_KEY])


def track_layer(
    layer: Labels | Points,
    image_layer: Image | None,
    options: dict[str, Any],
    progress: Callable[[float], None],
) -> int:
    """Start or continue the review of `layer` with its present data, and return the number of pins dropped."""
    data, metadata, dropped_count = copy_layer_data(layer), layer.metadata, 0
    cells = read_cells(layer, data, image_layer)
    progress(0)
    if SESSION_KEY in metadata:
        dropped_count = metadata[SESSION_KEY].retrack(cells, progress, **options)
        replaced = metadata[SNAPSHOT_KEY]
        if isinstance(layer, Labels):
            pairs = enumerate(zip(replaced, data, strict=False))
            replaced = {index: old.copy() for index, (old, new) in pairs if not np.array_equal(old, new)}
        metadata.setdefault(REPLACED_KEY, {})[metadata[SESSION_KEY].state] = replaced
    else:
        metadata[SESSION_KEY] = ReviewSession.track(cells, progress, **options)
    metadata[SNAPSHOT_KEY] = data
    return dropped_count


def undo_correction(layer: Labels | Points) -> None:
    """Undo the last step of the layer's review. If it tracked an edit of the layer, the edit is undone too."""
    metadata = layer.metadata
    replaced = metadata.get(REPLACED_KEY, {}).pop(metadata[SESSION_KEY].state, None)
    metadata[SESSION_KEY].undo()
    if isinstance(replaced, dict):
        snapshot = metadata[SNAPSHOT_KEY] = metadata[
            SNAPSHOT_KEY
        ].copy()  # A mask handle may read the old one.
        for index, labels in replaced.items():
            layer.data[index] = snapshot[index] = labels
        layer.refresh()
    elif replaced is not None:
        layer.data, metadata[SNAPSHOT_KEY] = replaced.copy(), replaced
