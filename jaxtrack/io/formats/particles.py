"""XML that lists detections track by track: Icy's, TrackMate's simple tracks, and the ISBI challenge's."""

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.formats.xml_elements import Elements, tabulate
from jaxtrack.io.safety import note
from jaxtrack.io.units import space_units
from jaxtrack.lineage.table import numbers

ICY_VIRTUAL_TYPE = 2  # a position that Icy interpolated in a gap


def _list_icy_edges(table: pd.DataFrame, elements: Elements) -> np.ndarray:
    """The pairs of rows that are consecutive in a track, or that an entry of the link list joins."""
    order = np.lexsort((numbers(table, "frame"), numbers(table, "track")))
    track = table["track"].to_numpy()[order]
    rows = pd.Series(order).groupby(track)
    first_rows, last_rows = rows.first(), rows.last()
    ordinals = {each.get("id"): ordinal for ordinal, each in enumerate(elements["track"])}
    if len(ordinals) < len(elements["track"]):
        raise InputError("the file links tracks by id, and two tracks have the same id")
    links = []
    for link in elements["link"]:
        source, target = (ordinals.get(link.get(end)) for end in ("from", "to"))
        if source is None or target is None:
            raise InputError(
                f"the link from {link.get('from')} to {link.get('to')} names no track of the file"
            )
        if source in last_rows and target in first_rows:
            links.append((last_rows[source], first_rows[target]))
    within = np.stack([order[:-1], order[1:]], axis=1)[np.diff(track) == 0]
    return np.concatenate([within, np.array(links, dtype=np.int64).reshape(-1, 2)])


def _complete_icy(
    table: pd.DataFrame, elements: Elements, keep_hidden: bool
) -> tuple[pd.DataFrame, np.ndarray | None]:
    table = table.drop(columns=["classname", "color"], errors="ignore")
    if "type" in table and not keep_hidden and (is_virtual := table["type"] == ICY_VIRTUAL_TYPE).any():
        note(
            f"Left out {is_virtual.sum()} virtual detections of Icy; --keep-hidden (keep_hidden=True) keeps them."
        )
        table = table[~is_virtual].reset_index(drop=True)
    edges = _list_icy_edges(table, elements) if elements["link"] and len(table) else None
    tracks, ordinal = tabulate(elements["track"]), numbers(table, "track").astype(np.int64)
    if len(elements["trackgroup"]) > 1 and "trackgroup" in tracks:
        table["track_group"] = tracks["trackgroup"].to_numpy()[ordinal] + 1
    if (
        "id" in tracks
        and tracks["id"].is_unique
        and tracks["id"].notna().all()
        and (tracks["id"] != -1).all()
    ):
        table["track"] = tracks["id"].to_numpy()[ordinal]
    return table if edges is None else table.assign(id=np.arange(len(table))), edges


def read(elements: Elements, keep_hidden: bool) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The detections with their tracks, and the pairs of ids that are linked if tracks divide or merge."""
    table = tabulate(elements["detection"]).rename(columns={"t": "frame", "particle": "track"})
    stated = (elements["Tracks"] or [{}])[0]
    units = space_units(stated.get("spaceUnits"), table.columns)
    interval = pd.to_numeric(stated.get("frameInterval", "nan"), errors="coerce")
    if interval > 0 and "frame" in table:
        table["t"] = pd.to_numeric(table["frame"], errors="coerce") * interval
        units["t"] = stated.get("timeUnits", "")
    table.attrs = {"units": units, "first_frame": 0}
    return _complete_icy(table, elements, keep_hidden) if elements["track"] else (table, None)
