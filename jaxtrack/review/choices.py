"""The question that each entry of the review queue asks, and the pins that each answer makes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.lineage import status
from jaxtrack.lineage.decisions import find_alternatives
from jaxtrack.lineage.numbering import Rows, child_counts, parent_rows
from jaxtrack.lineage.table import get_frame_indices, movies, positions
from jaxtrack.review.geometry import estimate_radii

MAX_ALTERNATIVE_COUNT = 4
MIN_ALTERNATIVE_PROBABILITY = 0.005
SEARCH_RADIUS = 4.0
"""Cells within so many cell radii are offered as alternatives even if the tracker rules them out."""
SEARCH_FRAME_COUNT = 4
"""Tracks that end or start within so many frames are offered too."""


class Pin(NamedTuple):
    """A pin whose cells are row positions in the table."""

    pin: str
    row: int
    parent_row: int = -1
    cell_count: int = 0


class Choice(NamedTuple):
    """An answer. `key` selects it on the keyboard, and `marked_row` is the alternative cell that it names, or -1."""

    key: str
    label: str
    pins: list[Pin]
    marked_row: int = -1


class Decision(NamedTuple):
    """An entry of the queue.

    Attributes:
        row: the position in the table of the cell in question.
        related_rows: its sisters, or the cell that a fragment belongs to.
        center, radius: a window, in the table's units, that holds every cell that the choices name.
    """

    kind: str
    row: int
    related_rows: list[int]
    probability: float
    question: str
    choices: list[Choice]
    center: Float[np.ndarray, " dim"]
    radius: float


def list_cell_choices(row: int) -> list[Choice]:
    """The corrections of the segmentation, which apply to any cell."""
    return [
        Choice("F", "It is not a cell", [Pin("false", row)]),
        Choice("M", "The mask holds two cells", [Pin("cells", row, cell_count=2)]),
    ]


class DecisionBuilder:
    """Turns entries of the queue of `table`, a lineage with `track`, into decisions with choices."""

    def __init__(self, table: pd.DataFrame, candidates: pd.DataFrame | None = None) -> None:
        self.table, self.candidates = table, candidates
        self.ids = pd.Index(table["id"])
        self.parent = parent_rows(table)
        self.child_count = child_counts(self.parent)
        self.position, self.radius = positions(table), estimate_radii(table)
        self.frame, self.movie = get_frame_indices(table), movies(table)
        self.is_real = status.is_real_cell(table)
        self.track = table["track"].to_numpy()

    @cached_property
    def _frame_rows(self) -> dict:
        return self.table.groupby([self.movie, self.frame]).indices

    @cached_property
    def _alternatives(self) -> tuple[Rows, Rows, np.ndarray]:
        found = find_alternatives(self.table, self.candidates).query(
            f"probability >= {MIN_ALTERNATIVE_PROBABILITY}"
        )
        found = found.sort_values("probability", ascending=False)
        return found["row"].to_numpy(), found["parent_row"].to_numpy(), found["probability"].to_numpy()

    def _find_nearby_rows(self, row: int, direction: int) -> Rows:
        """Cells before (`direction` -1) or after (1) `row` that could continue it, the nearest first."""
        frames = [
            self._frame_rows.get(
                (self.movie[row], self.frame[row] + direction * offset), np.zeros(0, dtype=int)
            )
            for offset in range(1, SEARCH_FRAME_COUNT + 1)
        ]
        rows = np.concatenate(frames)
        if not len(rows):
            return rows
        is_free = self.child_count[rows] == 0 if direction < 0 else self.parent[rows] < 0
        is_adjacent = self.frame[rows] == self.frame[rows[0]]
        distance = np.linalg.norm(self.position[rows] - self.position[row], axis=1)
        is_offered = (is_free | is_adjacent) & self.is_real[rows] & (rows != self.parent[row])
        order = np.argsort(distance, kind="stable")
        return rows[order][(is_offered & (distance <= SEARCH_RADIUS * self.radius[row]))[order]]

    def _list_alternatives(self, row: int, direction: int) -> list[Choice]:
        """Other parents (`direction` -1) or successors (1) of `row`: the tracker's candidates, then nearby cells."""
        children, parents, probabilities = self._alternatives
        own, others = (children, parents) if direction < 0 else (parents, children)
        probability = dict(zip(others[own == row].tolist(), probabilities[own == row], strict=True))
        rows = list(dict.fromkeys([*probability, *self._find_nearby_rows(row, direction).tolist()]))
        choices = []
        for number, other in enumerate(rows[:MAX_ALTERNATIVE_COUNT], start=1):
            if direction < 0:
                label = f"It comes from track {self.track[other]}" + " (lost)" * int(
                    self.child_count[other] == 0
                )
            else:
                label = f"It continues as track {self.track[other]}" + " (new)" * int(self.parent[other] < 0)
            label += f", {probability[other]:.0%}" if other in probability else ""
            pin = Pin("link", row, other) if direction < 0 else Pin("link", other, row)
            choices.append(Choice(str(number), label, [pin], other))
        return choices

    def _ask_about_parent(self, row: int, sisters: list[int]) -> tuple[str, list[Choice]]:
        parent, track = int(self.parent[row]), self.track[row]
        accept, reject = [Pin("link", row, parent)], [Pin("no link", row, parent)]
        if parent < 0:
            question = f"Does track {track} start here, with no earlier cell?"
            choices = [Choice("A", "Yes", accept), Choice("R", "No, it has a parent", reject)]
        elif sisters:
            daughters = " and ".join(str(self.track[each]) for each in [row, *sisters])
            question = f"Does track {self.track[parent]} divide into {daughters}?"
            choices = [
                Choice("A", "Yes", [*accept, Pin("link", sisters[0], parent)]),
                Choice("R", "No division", [Pin("no division", parent)]),
                Choice(
                    "S",
                    f"Only {track} is right, not {self.track[sisters[0]]}",
                    [*accept, Pin("no link", sisters[0], parent)],
                ),
            ]
        else:
            question = f"Is track {track} the same cell before and after?"
            choices = [Choice("A", "Yes", accept), Choice("R", "No", reject)]
        choices += self._list_alternatives(row, -1)
        if parent >= 0:
            choices.append(Choice("N", "It has no earlier cell", [Pin("link", row, -1)]))
        return question, choices + list_cell_choices(row)

    def _ask_about_end(self, row: int) -> tuple[str, list[Choice]]:
        successors = self._list_alternatives(row, 1)
        accept = [Pin("no division", row), *(Pin("no link", each.marked_row, row) for each in successors)]
        choices = [Choice("A", "Yes", accept), *successors, *list_cell_choices(row)]
        return f"Does track {self.track[row]} end here?", choices

    def _ask_about_status(self, row: int, kind: str) -> tuple[str, list[Choice]]:
        single = [Pin("cells", row, cell_count=1)]
        reject, (false, merged) = Choice("R", "No, it is one cell", single), list_cell_choices(row)
        match kind:
            case status.FALSE:
                return "Is this a false detection?", [Choice("A", "Yes", false.pins), reject, merged]
            case status.FRAGMENT:
                return "Is this a fragment of its neighbour?", [Choice("A", "Yes", []), reject, false]
            case status.MERGED:
                counts = [
                    Choice(str(n), f"It holds {n}", [Pin("cells", row, cell_count=n)]) for n in (2, 3, 4)
                ]
                return "Does this mask hold several cells?", [Choice("A", "Yes", []), reject, *counts, false]
        return "Is this mask exactly one cell?", [Choice("A", "Yes", single), false, merged]

    def build_decision(
        self, cell_id: int, kind: str | None = None, probability: float | None = None
    ) -> Decision:
        """The decision of `kind` about a cell; by default that about its parent, or about its repair."""
        row = int(self.ids.get_indexer([cell_id])[0])
        parent, related = int(self.parent[row]), []
        if parent >= 0 and self.child_count[parent] > 1 and kind in (None, "division"):
            related = [each for each in np.flatnonzero(self.parent == parent).tolist() if each != row]
        if kind is None and not self.is_real[row]:
            kind, probability = self.table["status"].iloc[row], self._get_value(row, "status_probability")
        elif kind is None:
            kind = "start" if parent < 0 else "division" if related else "link"
        if kind == "end":
            question, choices = self._ask_about_end(row)
        elif kind in status.STATUSES:
            question, choices = self._ask_about_status(row, kind)
            whole = self.ids.get_indexer(self.table["part_of"].iloc[[row]]) if "part_of" in self.table else []
            related = [int(each) for each in whole if each >= 0]
        else:
            question, choices = self._ask_about_parent(row, related)
        rows = [each for each in (row, parent, *related, *(each.marked_row for each in choices)) if each >= 0]
        low, high = self.position[rows].min(axis=0), self.position[rows].max(axis=0)
        radius = max((high - low)[:2].max() / 2 + 1.3 * self.radius[rows].max(), 2.2 * self.radius[row])
        probability = self._get_value(row, "probability") if probability is None else probability
        return Decision(
            kind, row, related, float(probability), question, choices, (low + high) / 2, float(radius)
        )

    def _get_value(self, row: int, column: str) -> float:
        return (
            pd.to_numeric(self.table[column].iloc[row], errors="coerce") if column in self.table else np.nan
        )

    def list_daughters(self) -> Rows:
        """The row of one daughter of each division."""
        daughters = np.flatnonzero((self.parent >= 0) & (self.child_count[self.parent] > 1))
        return daughters[~pd.Series(self.parent[daughters]).duplicated().to_numpy()]
