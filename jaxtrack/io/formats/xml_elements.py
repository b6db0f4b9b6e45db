"""Parsing the XML of tracks into lists of attributes, without expanding entities."""

from collections import defaultdict
from typing import Any
from xml.parsers import expat

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError

MAX_DEPTH = 64
# The key under which an element's attributes hold its text, as a list of pieces.
TEXT = "#text"
# The elements that are read, and those around each whose ordinals it records.
_ANCESTORS = {
    "Edge": ("Track",),
    "detection": ("particle", "track"),
    "track": ("trackgroup",),
    **dict.fromkeys(("TrackMate", "Log", "Model", "Feature", "Spot", "Track", "FilteredTracks"), ()),
    **dict.fromkeys(("TrackID", "ImageData", "Tracks", "particle", "trackgroup", "link"), ()),
}

Elements = dict[str, list[dict[str, Any]]]


def parse_elements(text: str) -> Elements:
    """The attributes of the elements that matter, by tag, with the text of logs and outlines."""
    elements: Elements = defaultdict(list)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    depth = 0

    def start(tag: str, attributes: dict[str, Any]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_DEPTH:
            raise InputError(f"the XML is nested deeper than the limit of {MAX_DEPTH}")
        if tag not in _ANCESTORS:
            return
        for ancestor in _ANCESTORS[tag]:
            if count := len(elements[ancestor]):
                attributes[ancestor] = count - 1
        elements[tag].append(attributes)
        if tag == "Log" or "ROI_N_POINTS" in attributes:
            parser.CharacterDataHandler = attributes.setdefault(TEXT, []).append

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        if tag in ("Log", "Spot"):
            parser.CharacterDataHandler = None

    def refuse(*_: object) -> None:
        # Entities, which can swell without bound or name other files, need a DOCTYPE.
        raise InputError("the XML has a DOCTYPE, which no file of tracks needs and which is unsafe to read")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise InputError(f"the XML is damaged or cut short: {error}") from error
    return elements


def tabulate(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Attributes as columns, of numbers where they all are."""
    table = pd.DataFrame(rows, dtype=object)
    for name in table.columns.drop(["name", TEXT], errors="ignore"):
        for dtype in (np.int64, np.float64):
            try:
                table[name] = table[name].to_numpy().astype(dtype)
                break
            except (ValueError, OverflowError):
                continue
    return table.infer_objects()
