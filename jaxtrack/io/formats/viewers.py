"""The table as the objects that napari and networkx take."""

from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.io.frames import get_image_indices
from jaxtrack.io.safety import optional
from jaxtrack.io.tables.links import edge_rows, graph_of, integer_names, one_movie
from jaxtrack.io.units import units_of
from jaxtrack.lineage.table import positions


def to_napari(table: pd.DataFrame) -> tuple[np.ndarray, dict[int, list[int]], pd.DataFrame]:
    """The `data`, `graph` and `features` of a napari Tracks layer.

    Rows of `data` are track, image index from 0, (z), y, x, in order of track and time. The graph maps each
    daughter's track to a list that holds her mother's. The features are the columns of numbers.

        data, graph, features = to_napari(table)
        viewer.add_tracks(data, graph=graph, features=features)
    """
    points = positions(table)
    one_movie(table, "a napari layer")
    table, parent = graph_of(table)
    track, time = integer_names(table, "track", 0, 2**31 - 1), get_image_indices(table)
    order = np.lexsort((time, track))
    born = np.flatnonzero((parent >= 0) & (track[parent] != track))
    graph = {int(track[row]): [int(track[parent[row]])] for row in born}
    features = table.select_dtypes(["number", "bool"]).iloc[order].reset_index(drop=True)
    nullable = [name for name, dtype in features.dtypes.items() if not isinstance(dtype, np.dtype)]
    data = np.column_stack([track, time, points[:, ::-1]])[order]
    return data, graph, features.astype(dict.fromkeys(nullable, float))


def to_networkx(table: pd.DataFrame) -> Any:
    """A `networkx.DiGraph`: a node for each `id` with the row's columns, and an edge from each parent.

    Args:
        table: The tracked cells, a row for each detection.
    """
    graph = optional("networkx", "networkx").DiGraph(units=units_of(table))
    table, parent = graph_of(table)
    ids = table["id"].to_numpy(dtype=np.int64)
    rows = table.drop(columns=["id", "parent"], errors="ignore").to_dict("records")
    graph.add_nodes_from(zip(ids.tolist(), rows, strict=True))
    graph.add_edges_from(ids[edge_rows(table, parent)].tolist())
    return graph
