"""Reading TrackMate's model XML."""

import json
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.formats.features import restore_table
from jaxtrack.io.formats.xml_elements import TEXT, Elements, tabulate
from jaxtrack.io.safety import note
from jaxtrack.io.tables.headers import meaning
from jaxtrack.io.units import space_units
from jaxtrack.lineage.table import numbers

# Stands in the log of a file that jaxtrack wrote. The table's own column names and units follow as JSON.
SIGNATURE = "Written by jaxtrack from the columns "
# The features that TrackMate needs of every spot, by our name for them: its key and dimension.
REQUIRED_FEATURES = {
    "x": ("POSITION_X", "POSITION"),
    "y": ("POSITION_Y", "POSITION"),
    "z": ("POSITION_Z", "POSITION"),
    "t": ("POSITION_T", "TIME"),
    "frame": ("FRAME", "NONE"),
    "radius": ("RADIUS", "LENGTH"),
    "QUALITY": ("QUALITY", "QUALITY"),
    "VISIBILITY": ("VISIBILITY", "NONE"),
}


def _get_units(elements: Elements) -> dict[str, Any]:
    model = (elements["Model"] or [{}])[0]
    space, time = model.get("spatialunits", "").strip(), model.get("timeunits", "").strip()
    dimensions = {"POSITION": space, "LENGTH": space, "AREA": space and f"{space}²", "TIME": time}
    declared = {
        each.get("feature", ""): dimensions.get(each.get("dimension", "")) for each in elements["Feature"]
    }
    return {f"POSITION_{axis}": space for axis in "XYZ"} | {"POSITION_T": time} | declared


def _measure_outlines(spots: pd.DataFrame) -> pd.DataFrame:
    """Replace the text of the outlines by the shapes and overlaps that the spots lack."""
    from jaxtrack.io.formats import polygons

    texts = spots.pop(TEXT).dropna()
    try:
        outlines = {row: np.array("".join(text).split(), float).reshape(-1, 2) for row, text in texts.items()}
    except ValueError as error:
        raise InputError(f"an outline is no list of x and y coordinates: {error}") from error
    outlines = {row: each for row, each in outlines.items() if len(each) > 2 and np.isfinite(each).all()}
    if not outlines:
        return spots
    vertices = list(outlines.values())
    if max(map(len, vertices)) > polygons.MAX_VERTEX_COUNT:
        raise InputError(f"an outline has more than the limit of {polygons.MAX_VERTEX_COUNT:,} points")
    x, y, frame, ids = (
        numbers(spots, name)[list(outlines)] for name in ("POSITION_X", "POSITION_Y", "FRAME", "ID")
    )
    present = set(map(meaning, spots)) | ({"angle"} if "ELLIPSE_THETA" in spots else set())
    columns = polygons.measure_shapes(vertices)
    if "overlap_1" not in present:
        columns |= polygons.measure_overlaps(vertices, np.stack([x, y], axis=1), frame, ids.astype(np.int64))
    for name in [name for name in columns if name not in present]:
        missing = -1 if name.startswith("overlap_id") else np.nan
        spots[name] = pd.Series(columns[name], list(outlines)).reindex(spots.index, fill_value=missing)
    spots.attrs["units"] |= space_units(spots.attrs["units"]["POSITION_X"], spots.columns)
    keys = pd.MultiIndex.from_arrays([ids.astype(np.int64), x, y])
    spots.attrs["outlines"] = polygons.Outlines(keys, vertices)
    return spots


def read(elements: Elements, keep_hidden: bool, tracks: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """The spots under TrackMate's names, and the pairs of ids that are linked."""
    if not elements["Spot"]:
        known = elements["TrackMate"] or elements["Tracks"] or elements["trackgroup"]
        raise InputError(
            "the file has no spots, so no rows"
            if known
            else "this XML is neither TrackMate's, Icy's nor ISBI's"
        )
    spots = tabulate(elements.pop("Spot")).drop(columns="ROI_N_POINTS", errors="ignore")
    record = "".join(elements["Log"][0][TEXT]).partition(SIGNATURE)[2] if elements["Log"] else ""
    try:
        links = [
            (int(edge["SPOT_SOURCE_ID"]), int(edge["SPOT_TARGET_ID"]), edge["Track"])
            for edge in elements["Edge"]
        ]
        edges = np.array(links, dtype=np.int64).reshape(-1, 3)
        listed = {int(track["TRACK_ID"]) for track in elements["TrackID"]}
        shown = [index for index, track in enumerate(elements["Track"]) if int(track["TRACK_ID"]) in listed]
        ids = spots["ID"]
        ours = json.JSONDecoder().raw_decode(record)[0] if record else None
    except (KeyError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"a spot, edge or track lacks a whole number for its id: {error}") from error

    keep = np.ones(len(spots), dtype=bool)
    if not keep_hidden:
        if "VISIBILITY" in spots:
            keep &= (spots["VISIBILITY"] != 0).to_numpy()
        if tracks and len(edges) and elements["FilteredTracks"]:
            # TrackMate's tables show only the listed tracks. A lone cell of ours is a track too.
            lone = ~ids.isin(edges[:, :2].ravel()) & bool(ours)
            keep &= (ids.isin(edges[np.isin(edges[:, 2], shown), :2].ravel()) | lone).to_numpy()
    if not keep.any():
        raise InputError("TrackMate's filters hide every spot; --keep-hidden reads them all")
    if not keep.all():
        note(
            f"Left out {np.sum(~keep)} of {len(keep)} spots, which TrackMate hides or has in no track shown; "
            "--keep-hidden (keep_hidden=True) keeps them."
        )
        edges = edges[~np.isin(edges[:, :2], ids[~keep]).any(axis=1)]
        spots = spots[keep].reset_index(drop=True)

    spots.attrs["units"] = _get_units(elements)
    if elements["ImageData"] and elements["ImageData"][0].get("filename"):
        spots.attrs["trackmate_image"] = elements["ImageData"][0]
    if TEXT in spots:
        spots = _measure_outlines(spots)
    if ours:
        spots = restore_table(spots, ours, ["name", *(key for key, _ in REQUIRED_FEATURES.values())])
    return spots, edges[:, :2]
