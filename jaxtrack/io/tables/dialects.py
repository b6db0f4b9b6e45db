"""How people and programs name their columns, as data.

A header is reduced to a key: its letters and digits in lower case, without its unit. A spelling
is a regular expression on keys. A name's spellings are separated by spaces, the likeliest first.
"""

from math import pi
from typing import NamedTuple

from jaxtrack.lineage.table import RESULTS

TIMES = "t time positiont (elapsed|abs|absolute)time timestamp"

COMMON = {
    **{name: name.replace("_", "") for name in RESULTS},
    **{f"overlap_{rank}": f"overlap{rank}" for rank in "123"},
    **{f"overlap_id_{rank}": f"overlapid{rank}" for rank in "123"},
    "frame": "frame frame(s|i|id|index|idx|n|no|nr|num|number) spotframe time(point|index|step|frame)",
    "t": TIMES,
    "id": "id (spot|node|detection)id",
    "parent": "parent parentid",
    "track": "track track(id|n|no|nr|num|number|label|index) tracklet(id)? particle(id)? trajectory(id)?",
    "parent_track": "parenttrack(let)?(id)?",
    "parent_label": "parentlabel",
    "parent_frame": "parentframe",
    "part_of": "partof",
    "label": "label",
    "movie": "movie movie(id|name)",
    "condition": "condition",
    "replicate": "replicate",
    "area": "area",
    "volume": "volume",
    "length": "length axismajorlength majoraxis(length)?",
    "width": "width axisminorlength minoraxis(length)?",
    "radius": "radius spotradius",
    "angle": "angle",
    "space_unit": "spaceunit",
    "time_unit": "timeunit",
}
# These number the frames only where nothing else gives the time: ImageJ's slice may also be depth.
LAST_RESORT = {"frame": "slice(n|no|nr|number)? imagenumber"}
# Frame columns that count from 1 in every program that writes them.
FRAMES_FROM_ONE = "slice(n|no|nr|number)? imagenumber groupind(ex)?"
# CellProfiler's metadata: frame numbers, times, and what else changes within a movie.
METADATA_FRAMES = "(image)?metadata(t|tp|frame(index|number|n|no)?|time(point|index|step|frame))"
METADATA_TIMES = (
    "(image)?metadata((elapsed)?time(stamp)?|elapsed|date(time)?|(day|hour|min(ute)?|sec(ond)?)s?)"
)
_SUFFIX = "(id|n|no|nr|num|number|name|index|idx|label)?"
# Columns that name a field of view, and columns that name a file, which may hold only a part of a movie.
FIELD_COLUMNS = (
    f"(plate|well|site|(stage|xy)?pos(ition)?|field(ofview)?|fov|series|scene|dish|chamber){_SUFFIX} "
    "well(row|col(umn)?) (image)?metadata.+"
)
SOURCE_COLUMNS = (
    f"(file|image|video|sample|dataset|experiment(folder)?){_SUFFIX} "
    ".*file(name|location).* (experiment)?date"
)
# What programs write for the track or parent of a spot that has none.
UNTRACKED = ("", "-", "?", "ø", "∅", "none", "null", "na", "n/a", "nan", "untracked")
# These may name a detection, a label within a frame or a track, so they keep their headers.
CELLS = "cell(id|n|no|nr|number)? objectid"

# The spellings of x, y and z, which are taken from one family.
_AXES = (
    "{}",
    "(spot)?position{}",
    "pos{}",
    "{}pos(ition)?",
    "centroid{}",
    "{}centroid",
    "cent(er|re){}",
    "{}cent(er|re)",
    "coord(inate)?s?{}",
    "{}coord(inate)?",
    "cell{}",
    ".*locationcenter{}",
    ".*areashapecenter{}",
    "loc(ation)?{}",
)
POSITIONS = (
    *(tuple(template.format(axis) for axis in "xyz") for template in _AXES),
    ("xm", "ym", "zm"),
    ("centroid2", "centroid1", "centroid0"),
    ("centroid1", "centroid0", ""),
    ("centeroftheobject0", "centeroftheobject1", "centeroftheobject2"),
    ("objectcenter0", "objectcenter1", "objectcenter2"),
    ("axis3", "axis2", "axis1"),
    ("axis2", "axis1", ""),
    ("col(umn)?", "row", "plane"),
)

# A table of links that accompanies a table of spots.
LINKS = {
    "source": "spotsourceid sourcespotid source(id)?",
    "target": "spottargetid targetspotid target(id)?",
    "parent_track": COMMON["parent_track"],
    "child_track": "childtrack(id)?",
}


class Dialect(NamedTuple):
    """A program's table: the keys that betray it, and its own spellings, which replace the common ones."""

    signature: str
    columns: dict[str, str]
    # The key of its orientation, and the factor and offset that make it radians from +x towards +y.
    angle: tuple[str, float, float] | None = None
    # The number of a movie's first frame.
    first_frame: int | None = None
    # The column that flags rows which are no detections, and what those rows are.
    hidden: tuple[str, str] | None = None


_CELLPROFILER = {
    "frame": "frame imagenumber groupind(ex)?",
    "movie": "movie groupnumber",
    "label": "label objectnumber .*numberobjectnumber",
    "parent_label": "parentlabel .*trackobjectsparentobjectnumber.*",
    "parent_frame": "parentframe .*trackobjectsparentimagenumber.*",
    "area": "area .*areashapearea",
    "volume": "volume .*areashapevolume",
    "length": "length .*areashapemajoraxislength",
    "width": "width .*areashapeminoraxislength",
}
_IMARIS = {
    "frame": "timeindex time",
    "t": "t time birth",
    "track": "trackid parent",
    "movie": "movie originalimagename",
    "space_unit": "units?",
}
_TRACKMATE = {"name": "name label", "track": "trackid track"}
_ACDC = {"frame": "framei", "track": "cellid", "area": "area cellareapxl", "volume": "volume cellvolvox3d"}
_ILASTIK = {"label": "labelimageid"}

DIALECTS = {
    "Imaris": Dialect("positionx (category|collection|unit)", _IMARIS, first_frame=1),
    "TrackMate": Dialect("(position|cell)x quality", _TRACKMATE, ("ellipsetheta", 1, 0), first_frame=0),
    "Mastodon": Dialect("spotframe", {"name": "label"}, first_frame=0),
    "MTrackJ": Dialect("tid pid", {"track": "track tid", "cluster": "cluster cid"}, first_frame=1),
    "CellProfiler": Dialect("(.*objectnumber|imagenumber)", _CELLPROFILER),
    "Cell-ACDC": Dialect(
        "framei cellid", _ACDC, first_frame=0, hidden=("is_cell_excluded", "cells excluded in Cell-ACDC")
    ),
    "btrack": Dialect(
        "dummy (root|parent|generation|state)", {}, hidden=("dummy", "placeholders that btrack put in gaps")
    ),
    "trackpy": Dialect("mass ecc", {}, first_frame=0),
    "ilastik, 3D": Dialect(
        "labelimageid .*(object|center)2", _ILASTIK | {"volume": "sizeinpixels0?"}, first_frame=0
    ),
    "ilastik": Dialect("labelimageid", _ILASTIK | {"area": "sizeinpixels0?"}, first_frame=0),
    "scikit-image, 3D": Dialect("centroid0 centroid2", {"volume": "volume area"}),
    "scikit-image": Dialect("centroid0 centroid1", {}, ("orientation", -1, pi / 2)),
    "ImageJ": Dialect("major minor", {"length": "major", "width": "minor"}, ("angle", -pi / 180, 0)),
    "napari points": Dialect("axis0 axis1 axis2", {"frame": "frame axis0"}, first_frame=0),
}
