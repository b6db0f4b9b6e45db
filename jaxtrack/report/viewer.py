"""The data behind the report's movie, tree and galleries, packed as typed arrays so that the page opens quickly."""

import base64
import hashlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxtrack.lineage import status
from jaxtrack.lineage.families import frame_column
from jaxtrack.lineage.table import MOVIE_KEYS, get_frame_indices, movies, numbers
from jaxtrack.plot import style
from jaxtrack.plot.sample import DOUBTFUL
from jaxtrack.report.imagery import CropRequest, collect_imagery, trace_merged_parts
from jaxtrack.review.choices import Decision, DecisionBuilder, list_cell_choices
from jaxtrack.review.geometry import compute_row_heights
from jaxtrack.tracking.pin_tables import get_reference_columns, locate_pins, resolve_pins

MAX_ROW_COUNT = 300_000
MAX_QUEUE_LENGTH = 300
MAX_DIVISION_COUNT = 5_000
MAX_CROPPED_DECISION_COUNT = 400
"""The other decisions' strips are cut from the movie's frames, at the frames' resolution."""
STRIP_SIDE_COUNT = 3
"""The number of frames that a strip shows before the decision, and after it."""


class Review(NamedTuple):
    """The real cells of a lineage, and its queue, candidate links and pins as far as they are known."""

    cells: pd.DataFrame
    queue: pd.DataFrame | None
    candidates: pd.DataFrame | None
    pins: pd.DataFrame | None


def select_excerpt(table: pd.DataFrame) -> tuple[pd.DataFrame, Int[np.ndarray, " frames+1"]]:
    """The rows sorted by movie and frame, and each frame's first row. At least two whole frames are kept."""
    movie, frame = movies(table), get_frame_indices(table)
    order = np.lexsort((frame, movie))
    starts = np.flatnonzero(np.r_[True, (np.diff(movie[order]) != 0) | (np.diff(frame[order]) != 0), True])
    starts = starts[: max(3, int((starts <= MAX_ROW_COUNT).sum()))]
    return table.iloc[order[: starts[-1]]], starts


def _pack(values: Any, dtype: str) -> str:
    return base64.b64encode(np.ascontiguousarray(values, dtype=dtype).tobytes()).decode()


def _pack_outlines(polygons: list[np.ndarray]) -> dict[str, Any]:
    vertices = np.concatenate(polygons)
    unit = np.abs(vertices).max(initial=0) / np.iinfo(np.int16).max or 1.0
    offsets = np.cumsum([0, *map(len, polygons)]) if len(vertices) else []
    return {
        "offsets": _pack(offsets, "<i4"),
        "vertices": _pack(np.round(vertices / unit), "<i2"),
        "unit": unit,
    }


def _format_frame_titles(first_rows: pd.DataFrame, is_multi_movie: bool) -> list[str]:
    time_unit, parts = first_rows.attrs.get("units", {}).get("t", ""), []
    if is_multi_movie:
        parts += [first_rows[key].astype(str) for key in MOVIE_KEYS if key in first_rows]
    if "frame" in first_rows:
        parts.append([f"frame {frame:.0f}" for frame in numbers(first_rows, "frame")])
    if "t" in first_rows and first_rows["t"].dtype.kind in "iuf":
        parts.append([f"time {time:g} {time_unit}".strip() for time in first_rows["t"].astype(float)])
    return [", ".join(map(str, each)) for each in zip(*parts, strict=True)]


def _select_strip_frames(decision: Decision, parent: int, frame: np.ndarray, movie: np.ndarray) -> list[int]:
    """Frames before and after the decision, padded with -1. Those of the cells that it names take precedence."""
    boundary = frame[decision.row] + (decision.kind == "end")
    rows = [decision.row, parent, *decision.related_rows, *(each.marked_row for each in decision.choices)]
    frames = [*(frame[row] for row in rows if row >= 0)]
    frames += [
        each for offset in range(STRIP_SIDE_COUNT) for each in (boundary + offset, boundary - 1 - offset)
    ]
    frames = [
        int(each)
        for each in dict.fromkeys(frames)
        if 0 <= each < len(movie) and movie[each] == movie[frames[0]]
    ]
    before = sorted([each for each in frames if each < boundary][:STRIP_SIDE_COUNT])
    after = sorted([each for each in frames if each >= boundary][:STRIP_SIDE_COUNT])
    return [-1] * (STRIP_SIDE_COUNT - len(before)) + before + after + [-1] * (STRIP_SIDE_COUNT - len(after))


def _build_galleries(builder: DecisionBuilder, queue: pd.DataFrame | None) -> tuple[list[Decision], dict]:
    """The decisions, and the indices into them of each gallery. A division that is in both is one decision."""
    entries = (
        [] if queue is None else queue[queue["id"].isin(builder.ids)].head(MAX_QUEUE_LENGTH).itertuples()
    )
    decisions = [builder.build_decision(each.id, each.kind, each.probability) for each in entries]
    galleries = {"queue": list(range(len(decisions))), "divisions": []}
    queued = {
        builder.parent[each.row]: index for index, each in enumerate(decisions) if each.kind == "division"
    }
    for row in builder.list_daughters()[:MAX_DIVISION_COUNT]:
        galleries["divisions"].append(queued.get(builder.parent[row], len(decisions)))
        if builder.parent[row] not in queued:
            decisions.append(builder.build_decision(builder.ids[row]))
    return decisions, galleries


def _describe_pin_file(
    table: pd.DataFrame, shown: pd.DataFrame, starts: np.ndarray, pins: Any
) -> dict[str, Any]:
    """What pins.js needs to write the columns of `locate_pins`, and the pins that are already in force."""
    has_labels = "label" in table and table["label"].dtype.kind in "iu" and table["label"].notna().all()
    table = table if has_labels else table.drop(columns="label", errors="ignore")
    resolved = resolve_pins(pd.DataFrame() if pins is None else pins, table)
    located = locate_pins(resolved, table).astype("string").fillna("")
    # Cells beyond the excerpt get the row numbers that follow it.
    ids = pd.Index(pd.unique(np.concatenate([shown["id"], table["id"]])))
    rows = zip(
        resolved["pin"],
        *(ids.get_indexer(resolved[name]).tolist() for name in ("id", "parent")),
        resolved["count"].tolist(),
        strict=True,
    )
    first_rows = shown.iloc[starts[:-1]]
    return {
        "header": located.columns.tolist(),
        "movieKeys": first_rows.filter(MOVIE_KEYS).astype("string").fillna("").to_numpy().tolist(),
        "clock": numbers(first_rows, get_reference_columns(table)[0]).tolist(),
        "label": _pack(shown["label"], "<i8") if has_labels else None,
        "existing": [[*pin, fields] for pin, fields in zip(rows, located.to_numpy().tolist(), strict=True)],
    }


def build_payload(
    table: pd.DataFrame,
    shown: pd.DataFrame,
    starts: np.ndarray,
    review: Review,
    images: Any,
    pixel: float | None,
) -> dict[str, Any]:
    """What the scripts in templates/ read. `shown` and `starts` come from `select_excerpt(table)`."""
    builder = DecisionBuilder(shown, review.candidates)
    frame, frame_movie = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), builder.movie[starts[:-1]]
    decisions, galleries = _build_galleries(builder, review.queue)
    strips = [_select_strip_frames(each, builder.parent[each.row], frame, frame_movie) for each in decisions]
    requests = [
        CropRequest(f"{index},{each}", each, decision.center, decision.radius)
        for index, decision in enumerate(decisions[:MAX_CROPPED_DECISION_COUNT])
        for each in strips[index]
    ]
    imagery = collect_imagery(shown, starts, requests, images, pixel)
    parts = trace_merged_parts(shown, review.cells)
    origin, units = builder.position.min(axis=0), shown.attrs.get("units", {})
    track, track_names = pd.factorize(shown["track"], use_na_sentinel=False)
    probability = pd.to_numeric(shown.reindex(columns=["probability"])["probability"], errors="coerce")
    columns = {
        "points": [_pack(axis, "<f4") for axis in (builder.position - origin).T],
        "parent": _pack(builder.parent, "<i4"),
        "id": _pack(shown["id"], "<i8"),
    }
    return columns | {
        "fingerprint": hashlib.sha256(
            repr((columns, galleries, [each.question for each in decisions])).encode()
        ).hexdigest(),
        "starts": starts.tolist(),
        "titles": _format_frame_titles(shown.iloc[starts[:-1]], bool(builder.movie.any())),
        "clockName": "frame" if frame_column(shown) == "frame" else f"time {units.get('t', '')}",
        "movies": frame_movie.tolist(),
        "axes": [style.label(shown, axis) for axis in "xyz"[: len(origin)]],
        "origin": origin.tolist(),
        "radius": _pack(builder.radius, "<f4"),
        "treeHeight": _pack(compute_row_heights(shown), "<f4"),
        "status": _pack(
            np.argmax([status.has_status(shown, each) for each in status.STATUSES], axis=0), "u1"
        ),
        "statusNames": status.STATUSES,
        "track": _pack(track, "<i4"),
        "trackNames": [str(name) for name in track_names],
        "probability": _pack(probability.to_numpy(dtype=float, na_value=np.nan), "<f4"),
        "doubtful": DOUBTFUL,
        "images": imagery.frames,
        "bounds": imagery.bounds,
        "crops": imagery.crops,
        # The outlines of the parts of split masks follow those of the rows.
        "outlines": [
            _pack_outlines([*each, *(part[plane] for _, part in parts)])
            for plane, each in enumerate(imagery.outlines)
        ],
        "partRows": [row for row, _ in parts],
        "decisions": [
            each._asdict()
            | {
                "probability": None if np.isnan(each.probability) else each.probability,
                "center": (each.center - origin).tolist(),
                "frames": strip,
            }
            for each, strip in zip(decisions, strips, strict=True)
        ],
        "galleries": galleries,
        "divisionCount": len(builder.list_daughters()),
        "cellChoices": list_cell_choices(0),
        "pinFile": _describe_pin_file(table, shown, starts, review.pins),
    }
