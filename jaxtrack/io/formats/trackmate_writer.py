"""Writing TrackMate's model XML, the only form in which it imports divisions."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxtrack.io.formats.features import describe_table, identifiers
from jaxtrack.io.formats.trackmate import REQUIRED_FEATURES, SIGNATURE
from jaxtrack.io.formats.trackmate_image import RowOutlines, describe_image
from jaxtrack.io.frames import get_image_indices
from jaxtrack.io.safety import note
from jaxtrack.io.tables.columns import encode_status
from jaxtrack.io.tables.links import edge_rows, flag_blank_parents, graph_of, renumber_ids
from jaxtrack.io.units import units_of
from jaxtrack.lineage.table import numbers

MAX_INT = 2**31 - 1  # Java's
_DIMENSIONS = {"area": "AREA", "length": "LENGTH", "width": "LENGTH", "angle": "ANGLE"}
_SETTINGS = """  <Settings>
    <ImageData {image} />
    <InitialSpotFilter feature="QUALITY" value="0.0" isabove="true" />
    <SpotFilterCollection />
    <TrackFilterCollection />
    <AnalyzerCollection><SpotAnalyzers /><EdgeAnalyzers /><TrackAnalyzers /></AnalyzerCollection>
  </Settings>
  <GUIState state="ConfigureViews" />
"""


def _quoted(value: object) -> str:
    return quoteattr(re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", str(value)))


def _declarations(kind: str, features: Mapping[str, tuple[object, str, bool]]) -> Iterator[str]:
    yield f"      <{kind}Features>\n"
    for key, (name, dimension, is_int) in features.items():
        yield (
            f'        <Feature feature="{key}" name={_quoted(name)} shortname={_quoted(name)} '
            f'dimension="{dimension}" isint="{str(is_int).lower()}" />\n'
        )
    yield f"      </{kind}Features>\n"


def _complete(table: pd.DataFrame) -> pd.DataFrame:
    """The table with a number in every row of the features that TrackMate needs."""
    frame = get_image_indices(table)
    extent = max(np.ptp(numbers(table, "x")), np.ptp(numbers(table, "y"))) or 1.0
    radius = pd.Series(extent / 100, index=table.index)
    if "volume" in table:
        radius = np.cbrt(table["volume"] * 0.75 / np.pi).where(table["volume"] > 0, radius)
    elif "area" in table:
        radius = np.sqrt(table["area"].abs() / np.pi).where(table["area"] > 0, radius)
    defaults = {"z": 0.0, "t": pd.Series(frame, dtype=float), "radius": radius, "QUALITY": 1.0}
    filled = {
        name: pd.to_numeric(table[name], errors="coerce").fillna(value) if name in table else value
        for name, value in defaults.items()
    }
    return table.assign(**filled, frame=frame, VISIBILITY=1)


def _close_spot(outline: np.ndarray | None) -> str:
    """The end of a `Spot` element, with its outline as text."""
    if outline is None:
        return " />\n"
    return (
        f' ROI_N_POINTS="{len(outline)}">{" ".join(map("{:.6g}".format, outline.ravel().tolist()))}</Spot>\n'
    )


def _spots(spots: pd.DataFrame, keys: Mapping[object, str], outlines: RowOutlines) -> Iterator[str]:
    yield f'    <AllSpots nspots="{len(spots)}">\n'
    for frame, rows in spots.groupby("frame"):
        names = rows["name"].fillna("") if "name" in rows else "ID" + rows["id"].astype(str)
        attributes = [
            [f'ID="{id_}" name={_quoted(name)}' for id_, name in zip(rows["id"], names, strict=True)]
        ]
        for name, key in keys.items():
            values = (rows[name] * 1).to_numpy(dtype=object, na_value=None).tolist()
            attributes.append(["" if value is None else f' {key}="{value}"' for value in values])
        yield f'      <SpotsInFrame frame="{frame}">\n'
        for row, (opening, *parts) in zip(rows.index, zip(*attributes, strict=True), strict=True):
            features = "".join(parts).replace('inf"', 'Infinity"')
            yield f"        <Spot {opening}{features}{_close_spot(outlines[row])}"
        yield "      </SpotsInFrame>\n"
    yield "    </AllSpots>\n"


def _tracks(ids: np.ndarray, edges: np.ndarray) -> Iterator[str]:
    """One of TrackMate's tracks is a whole family. All are listed as shown."""
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(ids), len(ids)))
    family = pd.factorize(connected_components(graph, directed=False)[1][edges[:, 0]], sort=True)[0]
    order = np.argsort(family, kind="stable")
    families = np.split(ids[edges[order]], np.flatnonzero(np.diff(family[order])) + 1) if len(edges) else []
    yield "    <AllTracks>\n"
    for index, pairs in enumerate(families):
        yield f'      <Track name="Track_{index}" TRACK_ID="{index}" TRACK_INDEX="{index}">\n'
        for source, target in pairs.tolist():
            yield f'        <Edge SPOT_SOURCE_ID="{source}" SPOT_TARGET_ID="{target}" LINK_COST="0.0" />\n'
        yield "      </Track>\n"
    yield "    </AllTracks>\n    <FilteredTracks>\n"
    yield from (f'      <TrackID TRACK_ID="{index}" />\n' for index in range(len(families)))
    yield "    </FilteredTracks>\n"


def write(table: pd.DataFrame, path: Path) -> None:
    """Write every row, link, outline and column of numbers. Of text, TrackMate holds only `name` and `status`."""
    table, parent = graph_of(table)
    edges = edge_rows(table, parent)
    if table["id"].max() > MAX_INT:
        table = renumber_ids(table)
    table = encode_status(flag_blank_parents(table)).drop(
        columns=["parent", "other_parents"], errors="ignore"
    )
    spots, units = _complete(table), units_of(table)
    image, outlines = describe_image(table, spots)
    others = [name for name in table if name not in (*REQUIRED_FEATURES, "id", "name")]
    numeric = [name for name in others if table[name].dtype.kind in "iufb"]
    if lost := [str(name) for name in others if name not in numeric]:
        note(f"TrackMate holds only numbers, so {path.name} lacks the columns {', '.join(lost)}.")
    keys: dict[object, str] = {name: key for name, (key, _) in REQUIRED_FEATURES.items()}
    keys |= identifiers(numeric, [*keys.values(), "ID", "name", "ROI_N_POINTS", "TRACK_ID", "TRACK_INDEX"])
    dimensions = _DIMENSIONS | {name: dimension for name, (_, dimension) in REQUIRED_FEATURES.items()}
    features = {
        key: (
            name,
            dimensions.get(str(name), "NONE"),
            spots[name].dtype.kind in "iub" and not ((spots[name] * 1).abs() > MAX_INT).any(),
        )
        for name, key in keys.items()
    }
    log = describe_table(table, keys | {"id": "ID", "name": "name"})
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<TrackMate version="7.11.1">\n')
        file.write(f"  <Log>{escape(SIGNATURE + json.dumps(log))}</Log>\n")
        space, time = _quoted(units.get("x", "pixel")), _quoted(units.get("t", "frame"))
        file.write(f"  <Model spatialunits={space} timeunits={time}>\n    <FeatureDeclarations>\n")
        file.writelines(_declarations("Spot", features))
        ends = {key: (key, "NONE", True) for key in ("SPOT_SOURCE_ID", "SPOT_TARGET_ID")}
        file.writelines(_declarations("Edge", ends | {"LINK_COST": ("Edge cost", "COST", False)}))
        file.writelines(
            _declarations("Track", {key: (key, "NONE", True) for key in ("TRACK_ID", "TRACK_INDEX")})
        )
        file.write("    </FeatureDeclarations>\n")
        file.writelines(_spots(spots, keys, outlines))
        file.writelines(_tracks(table["id"].to_numpy(dtype=np.int64), edges))
        settings = _SETTINGS.format(image=" ".join(f"{key}={_quoted(value)}" for key, value in image.items()))
        file.write(f"  </Model>\n{settings}</TrackMate>\n")
