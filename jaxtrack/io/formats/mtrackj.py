"""MTrackJ's .mdf files. Its Points table is a dialect of the table reader."""

import pandas as pd

from jaxtrack.errors import InputError


def read(text: str) -> pd.DataFrame:
    """The points, in pixels and slices, with frames from 1."""
    within = {"Cluster": 1, "Track": 1}
    points = []
    for number, line in enumerate(text.split("\n"), start=1):
        kind, *fields = line.split() or [""]
        try:
            if kind in within:
                within[kind] = int(fields[0])
            elif kind == "Point":
                point, x, y, z, frame, channel = (float(field.replace(",", ".")) for field in fields[:6])
                points.append((*within.values(), int(point), frame, x, y, z, int(channel)))
        except (ValueError, IndexError, OverflowError) as error:
            raise InputError(f"line {number} is no MTrackJ {kind.lower()}: {line[:80]!r}") from error
    if "MTrackJ Data File" not in " ".join(text[-2000:].rpartition("End")[2].split()):
        raise InputError("the MTrackJ file is cut short: it lacks its last line")
    table = pd.DataFrame(points, columns=["cluster", "track", "PID", "frame", "x", "y", "z", "channel"])
    table.attrs["units"] = dict.fromkeys("xy", "pixel") | {"z": "slice"}
    table.attrs["first_frame"] = 1
    return table
