"""Programs that export spots and links as two tables: TrackMate, Mastodon and laptrack."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.tables.columns import whole
from jaxtrack.io.tables.dialects import LINKS
from jaxtrack.io.tables.headers import claim

# What distinguishes the two files' names.
_PAIRS = (("spot", "edge"), ("spot", "link"), ("node", "edge"), ("track", "split"))


def link_columns(raw: pd.DataFrame) -> dict[str, str]:
    """The headers of both ends, if this is a table of links between spots or between tracks."""
    named = claim(list(raw.columns), LINKS, {})
    for ends in (("source", "target"), ("parent_track", "child_track")):
        if all(end in named for end in ends):
            return {end: named[end] for end in ends}
    return {}


def beside(path: Path, of_links: bool) -> list[Path]:
    """The files in the same folder whose names make them this one's other half."""
    name = path.name.casefold()
    names = {
        name[: found.start()] + other + name[found.end() :]
        for word, other in (pair[::-1] if of_links else pair for pair in _PAIRS)
        for found in re.finditer(word, name)
    }
    return sorted(each for each in path.parent.iterdir() if each.name.casefold() in names) if names else []


def find_image_table(path: Path) -> Path | None:
    """CellProfiler's table of images, which holds the metadata: `Run_Image.csv` for `Run_Nuclei.csv`."""
    suffix = f"Image{path.suffix}"
    tables = [
        each
        for each in path.parent.iterdir()
        if each != path
        and each.name.endswith(suffix)
        and path.name.startswith(each.name.removesuffix(suffix))
    ]
    return max(tables, key=lambda each: len(each.name), default=None)


def join(table: pd.DataFrame, links: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The spots with their edges, or, from a table of divisions, with the mother of each track."""
    named = link_columns(links)
    if not named:
        raise InputError(
            "the table of links needs the columns source and target, or parent_track and child_track"
        )
    first, second = (whole(links[header]) for header in named.values())
    if "source" in named:
        return table, np.stack([first.to_numpy(), second.to_numpy()], axis=1)
    if "track" not in table or not second.is_unique or not second.isin(table["track"]).all():
        raise InputError(
            "the table of divisions must name each daughter once, by a track that the spots have"
        )
    return table.assign(parent_track=whole(table["track"].map(first.set_axis(second)))), None
