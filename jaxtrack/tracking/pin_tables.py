"""Tables of pins: resolving the cells that they name, and writing them so that they survive edits of the cells.

A pin names its cell by `id`, or by `frame` (or `t`) with `label`, a position or both. The same columns with the
prefix `parent_` name its parent. `condition`, `replicate` and `movie` apply to both.
"""

import re
from collections import Counter
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.table import MOVIE_KEYS, get_frame_indices, movies, positions

LINK_PINS = ("link", "no link")
PIN_KINDS = (*LINK_PINS, "division", "no division", "false", "cells")
AXES = ("x", "y", "z")
EXACT_FRACTION = 0.02  # A position within this fraction of a cell's radius differs from it by rounding only.


def get_reference_columns(table: pd.DataFrame) -> list[str]:
    """The columns of `table` that identify a cell within its movie, independently of `id`."""
    axes = AXES[: positions(table).shape[1]]
    return ["frame" if "frame" in table else "t", *(["label"] if "label" in table else []), *axes]


def _convert_to_floats(values: pd.Series) -> Float[np.ndarray, " rows"]:
    """NaN where a value is blank or no number."""
    return pd.to_numeric(values, errors="coerce").to_numpy(dtype=float, na_value=np.nan)


def _match_values(values: pd.Series, expected: object) -> Bool[np.ndarray, " rows"]:
    """Compare as text and, if that matches nothing, as numbers: a file may hold 7 as "7" or as 7.0."""
    equal = (values.astype(str) == str(expected)).to_numpy()
    if equal.any():
        return equal
    return np.isclose(
        _convert_to_floats(values), pd.to_numeric(expected, errors="coerce"), rtol=1e-12, atol=0
    )


class _CellIndex:
    """Finds the row of `table` that a reference, a mapping from column names to values, describes."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table.reset_index(drop=True)
        self.position = positions(table)
        self.axes = list(AXES[: self.position.shape[1]])
        self._frame_cache: dict[tuple, Int[np.ndarray, " cells"]] = {}

    @cached_property
    def frame_number(self) -> Int[np.ndarray, " rows"]:
        """A number for each frame of each movie."""
        frame = get_frame_indices(self.table)
        return movies(self.table) * (frame.max() + 1) + frame

    @cached_property
    def radius(self) -> Float[np.ndarray, " rows"]:
        """Each cell's radius, capped at half of a low percentile of the distances between neighbours."""
        from scipy.spatial import KDTree

        distances = np.concatenate(
            [
                KDTree(self.position[rows]).query(self.position[rows], k=[2])[0][:, 0]
                for rows in self.table.groupby(self.frame_number).indices.values()
            ]
        )
        distances = distances[np.isfinite(distances) & (distances > 0)]
        spacing = np.percentile(distances, 1) if len(distances) else np.ptp(self.position, axis=0).max() / 10
        size = self.table.reindex(columns=["area", "volume"]).apply(pd.to_numeric, errors="coerce")
        size = size.where(size > 0).astype(float)
        radius = (
            (size["area"] / np.pi) ** (1 / 2) if len(self.axes) == 2 else (size["volume"] / 4.19) ** (1 / 3)
        )
        # With a size, the cap only guards against a unit that differs from that of the positions.
        return np.minimum(radius, 2 * spacing).fillna(spacing / 2).to_numpy()

    def _get_frame_rows(self, reference: dict) -> Int[np.ndarray, " cells"]:
        clock = "frame" if "frame" in reference else "t"
        key = tuple((name, reference[name]) for name in (*MOVIE_KEYS, clock) if name in reference)
        if key not in self._frame_cache:
            selected = np.ones(len(self.table), dtype=bool)
            for name, value in key:
                codes, unique = pd.factorize(self.table[name], use_na_sentinel=False)
                selected &= _match_values(pd.Series(unique), value)[codes]
            if clock == "t":  # Time stamps may differ between the cells of one frame.
                selected = np.isin(self.frame_number, self.frame_number[selected])
            self._frame_cache[key] = np.flatnonzero(selected)
        return self._frame_cache[key]

    def find_row(self, reference: dict, id_row: int) -> int:
        """The row that `reference` describes. `id_row`, the row with the pin's id or -1, only breaks ties."""
        rows = self._get_frame_rows(reference)
        if not len(rows):
            raise LookupError("that frame has no cells")
        labelled = rows
        if "label" in reference:
            labelled = rows[_match_values(self.table["label"].iloc[rows], reference["label"])]
        if "x" in reference and "y" in reference:
            matches = self._match_position(reference, rows, labelled)
        elif "label" in reference:
            matches = labelled
        elif id_row in rows:
            return id_row
        else:
            raise LookupError("the cell with its id is in another frame; give its label or position")
        if not len(matches):
            raise LookupError("no cell matches")
        if len(matches) > 1 and id_row not in matches:
            raise LookupError(f"{len(matches)} cells match")
        return id_row if len(matches) > 1 else int(matches[0])

    def _match_position(self, reference: dict, rows: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        """The cells at the exact position, whatever their label; else the nearest, if it is unambiguous."""
        axes = [index for index, axis in enumerate(self.axes) if axis in reference]
        point = pd.to_numeric([reference[self.axes[index]] for index in axes], errors="coerce")
        distance = np.linalg.norm(self.position[rows][:, axes] - point, axis=1)
        has_label = np.isin(rows, labelled)
        if (exact := distance <= EXACT_FRACTION * self.radius[rows]).any():
            exact &= distance <= 2 * distance.min()
            return rows[exact & has_label if (exact & has_label).any() else exact]
        nearest = distance.argmin()
        if "label" in reference:  # An edit that keeps the label may move the centroid across the old mask.
            return rows[
                [nearest] if has_label[nearest] and distance[nearest] <= self.radius[rows[nearest]] else []
            ]
        is_isolated = (distance < 2 * distance[nearest]).sum() == 1
        return rows[[nearest] if is_isolated and distance[nearest] <= self.radius[rows[nearest]] / 2 else []]


def _resolve_rows(references: pd.DataFrame, role: str, table: pd.DataFrame) -> pd.Series:
    """The row of `table` for each of `references`, whose columns are `id` and any others of `table`."""
    ids = references["id"]
    if ids.dtype.kind not in "iu":  # Not through floats, which would round ids above 2**53.
        parsed = (pd.to_numeric(value, errors="coerce") for value in ids.astype(object).fillna(-1))
        ids = pd.Series(
            [int(value) if 0 <= value < 2**63 and value % 1 == 0 else -1 for value in parsed], dtype=np.int64
        )
    rows = pd.Index(table["id"]).get_indexer(pd.Index(ids))
    if references.shape[1] == 1 and (rows >= 0).all():
        return pd.Series(rows, index=references.index)
    details = references.drop(columns="id")
    is_given = details.notna().to_numpy(dtype=bool)
    has_time = details.reindex(columns=["frame", "t"]).notna().any(axis=1).to_numpy()
    is_equal = details.astype(object).where(is_given, None).to_numpy() == (
        table[details.columns].iloc[rows].to_numpy(dtype=object, na_value=None)
    )
    pending = np.flatnonzero((rows < 0) | (is_given & ~is_equal).any(axis=1))
    index = _CellIndex(table) if len(pending) else None
    for position, record in zip(pending, details.iloc[pending].to_dict("records"), strict=True):
        assert index is not None
        number, pin_id = references.index[position] + 1, references["id"].iloc[position]
        reference = {name: value for name, value in record.items() if pd.notna(value)}
        if not has_time[position] and rows[position] < 0:
            hint = " (write -1 for no parent)" if role == "parent" else ""
            if pd.isna(pin_id):
                raise InputError(f"pin {number} needs its {role}, or a frame with a label or position{hint}")
            raise InputError(f"pin {number} has the {role} {pin_id}, which is no cell's id{hint}")
        try:
            if not has_time[position]:  # Without a frame, the other columns only verify the id.
                reference |= table.iloc[[rows[position]]].filter(["frame", "t"]).to_dict("records")[0]
            rows[position] = index.find_row(reference, rows[position])
        except LookupError as error:
            description = ", ".join(f"{name} {value}" for name, value in reference.items())
            raise InputError(
                f"pin {number} names the {'cell' if role == 'id' else role} with {description}, but {error}; "
                "if the cells changed since the pin was made, correct or delete the pin"
            ) from None
    return pd.Series(rows, index=references.index)


def _parse_pins(pins: pd.DataFrame) -> pd.DataFrame:
    """Normalise the spelling of the headers and of `pin`, drop blank rows, and validate `count`."""
    pins = pins.rename(columns=lambda name: "_".join(str(name).lower().replace("-", " ").split()))
    if not {"id", "frame", "t"} & set(pins.columns):
        raise InputError(
            "pins need the columns id, parent and pin, or frame with label or x and y, "
            f"not {', '.join(pins.columns)}"
        )
    pins = pins.loc[:, ~pins.columns.duplicated()].reset_index(drop=True)
    for name in [name for name, dtype in pins.dtypes.items() if dtype.kind == "O"]:
        pins[name] = pins[name].mask(
            [isinstance(value, str) and not value.strip() for value in pins[name].tolist()]
        )
    pins = pins[~pd.isna(pins.filter(["id", "parent", "pin", "frame", "t"]).to_numpy()).all(axis=1)]
    pins = pins.reindex(columns=list(dict.fromkeys([*pins.columns, "id", "parent", "pin", "count"])))
    kinds = np.array(
        [
            "link" if pd.isna(value) else re.sub(r"[\s_-]+", " ", str(value).lower()).strip()
            for value in pins["pin"].tolist()
        ],
        dtype=str,
    )
    for kind in sorted(set(kinds.tolist()) - set(PIN_KINDS)):
        raise unknown("pin", kind, PIN_KINDS)
    count = np.where(kinds == "cells", _convert_to_floats(pins["count"]), 0)
    for row in pins.index[
        (kinds == "cells") & ~((count >= 1) & (count == count.round()) & np.isfinite(count))
    ]:
        raise InputError(
            f"pin {row + 1} (cells) has the count {pins['count'][row]}; expected an integer of at least 1"
        )
    return pins.assign(pin=kinds, count=count.astype(np.int64))


def _check_cell_counts(pins: pd.DataFrame) -> None:
    """Refuse pins that give one detection two cell counts, or that link a false detection."""
    counts = pins[pins["pin"].isin(["false", "cells"])]
    if counts.empty:
        return
    for cell_id, group in counts[counts["id"].duplicated(keep=False)].groupby("id"):
        numbers = " and ".join(str(row + 1) for row in group.index)
        raise InputError(f"pins {numbers} give the detection {cell_id} different numbers of cells")
    has_parent = (pins["pin"] == "link") & (pins["parent"] >= 0) | (pins["pin"] == "no link") & (
        pins["parent"] < 0
    )
    for row, cell_id in counts.loc[counts["pin"] == "false", "id"].items():
        is_linked = (has_parent | (pins["pin"] == "division")) & (pins["id"] == cell_id)
        for other in pins.index[is_linked | has_parent & (pins["parent"] == cell_id)]:
            raise InputError(f"pin {row + 1} says that {cell_id} is false, but pin {other + 1} links it")


def resolve_pins(pins: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Validate a user's pins against the cells, and return them as `id`, `parent`, `pin` and `count`.

    The index is the pin's row number in `pins`. `parent` is -1 except for links, and `count` is 0 except for
    "cells". Where a pin has a frame with a label or position, those identify the cell, and its id may be stale.

    Args:
        pins: a row for each pin.
        table: the cells, with `id`.
    """
    pins = pd.DataFrame(pins)
    pins = _parse_pins(pins if len(pins) else pd.DataFrame({"id": []}))
    ids = table["id"].to_numpy(dtype=np.int64)
    movie_columns = [name for name in MOVIE_KEYS if name in pins and name in table]
    columns = get_reference_columns(table)
    if columns[0] not in pins and "t" in pins and "t" in table:
        columns[0] = "t"
    cells = pins.filter(["id", *movie_columns, *columns])
    cell_ids = pd.Series(ids[_resolve_rows(cells, "id", table)], index=pins.index)

    names = {"parent": "id"} | {f"parent_{name}": name for name in columns}
    parents = pins.filter(list(names)).rename(columns=names)
    is_none = np.any(
        [_convert_to_floats(parents[name]) == -1 for name in ("id", "label") if name in parents], axis=0
    )
    is_located = (
        parents[columns[0]].notna().to_numpy() if columns[0] in parents else np.zeros(len(pins), dtype=bool)
    )
    has_parent = pins["pin"].isin(LINK_PINS).to_numpy() & (
        ~is_none | is_located & parents["id"].isna().to_numpy()
    )
    # Rows of an earlier result locate the cell, but name its parent by an id that may be stale as well.
    old_ids = pd.to_numeric(pins["id"], errors="coerce")
    by_id = has_parent & ~is_located
    if by_id.any() and (is_stale := old_ids.notna() & (old_ids != cell_ids)).any():
        renumbered = cell_ids.groupby(old_ids).first()
        parents["id"] = parents["id"].astype(object)
        parents.loc[by_id, "id"] = pd.to_numeric(parents.loc[by_id, "id"], errors="coerce").map(renumbered)
        for row in pins.index[by_id & parents["id"].isna()]:
            raise InputError(
                f"pin {row + 1} names its parent by id only, but the ids have changed: the cell of pin "
                f"{is_stale.idxmax() + 1} now has the id {cell_ids[is_stale].iloc[0]}; "
                "add parent_frame with parent_label or a position"
            )
    for name in movie_columns:
        parents[name] = pins[name].where(is_located)
    parent_ids = np.full(len(pins), -1, dtype=np.int64)
    parent_ids[has_parent] = ids[_resolve_rows(parents[has_parent], "parent", table)]
    resolved = pd.DataFrame(
        {"id": cell_ids, "parent": parent_ids, "pin": pins["pin"], "count": pins["count"]}
    )
    resolved = resolved.drop_duplicates()
    _check_cell_counts(resolved)
    return resolved


def locate_pins(pins: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Add the movie, frame, label and position of each pin's cell and parent, for saving.

    Such pins follow their cells when the ids change, and are refused when their cells are gone.

    Args:
        pins: a row for each pin, in any form that `track` accepts.
        table: the cells, with `id`.
    """
    pins = resolve_pins(pins, table).reset_index(drop=True)
    columns = get_reference_columns(table)
    cells = table.set_index("id").filter([*MOVIE_KEYS, *columns]).astype(object)
    parents = cells[columns].reindex(pins["parent"]).add_prefix("parent_").set_axis(pins.index)
    pins["count"] = pins["count"].astype("Int64").where(pins["pin"] == "cells")
    located = pd.concat([cells.loc[pins["id"]].set_axis(pins.index), parents], axis=1).convert_dtypes()
    return pd.concat([pins, located], axis=1)


def _list_assertions(cell: int, parent: int, pin: str, count: int) -> dict[tuple, int]:
    """What a pin asserts, as values of variables. Two pins contradict if they differ on a variable."""
    match pin:
        case "link" if parent >= 0:
            return {
                ("parent", cell): parent,
                ("link", cell, parent): 1,
                ("real", cell): 1,
                ("real", parent): 1,
            }
        case "link":
            return {("parent", cell): parent, ("link", cell, parent): 1}
        case "no link":
            return {("link", cell, parent): 0} | ({("real", cell): 1} if parent < 0 else {})
        case "division":
            return {("divides", cell): 1, ("real", cell): 1}
        case "no division":
            return {("divides", cell): 0}
    return {("real", cell): int(count > 0), ("count", cell): count}


def drop_superseded_pins(pins: pd.DataFrame) -> pd.DataFrame:
    """Resolved `pins` without those that a later row repeats or contradicts, so that a reviewer can change a decision.

    report/templates/pins.js applies the same rule in the browser.
    """
    rows = list(zip(*(pins[name].tolist() for name in ("id", "parent", "pin", "count")), strict=True))
    last_index = {row: index for index, row in enumerate(rows)}
    variables: dict[tuple, int] = {}
    child_count: Counter[int] = Counter()
    is_kept = np.zeros(len(rows), bool)
    for index in sorted(last_index.values(), reverse=True):
        cell, parent, pin, count = rows[index]
        assertions, is_child = _list_assertions(cell, parent, pin, count), pin == "link" and parent >= 0
        if is_child and child_count[parent]:
            assertions["divides", parent] = 1
        is_consistent = all(variables.get(name, value) == value for name, value in assertions.items())
        is_kept[index] = is_consistent and not (is_child and child_count[parent] == 2)
        if is_kept[index]:
            variables |= assertions
            child_count[parent] += is_child
    return pins[is_kept].reset_index(drop=True)
