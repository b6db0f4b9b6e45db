"""A lineage under review: its pins, its queue, and the history of corrections for undo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.lineage.decisions import rank_decisions
from jaxtrack.lineage.table import with_ids
from jaxtrack.review.choices import Decision, DecisionBuilder, Pin
from jaxtrack.tracking import Result, track
from jaxtrack.tracking.pin_tables import AXES, drop_superseded_pins, locate_pins, resolve_pins

Progress = Callable[[float], None] | bool


@dataclass(frozen=True, eq=False)
class ReviewState:
    """The lineage after a correction.

    Attributes:
        cells: the detections, as `track` takes them.
        table: the result's table.
        pins: the pins in force, resolved against `table`.
        result: None for a stored table that has not been solved again yet.
        options: the arguments of `track`.
        dismissed: (id, kind) of the decisions that were accepted, but that no pin can express.
    """

    cells: pd.DataFrame
    table: pd.DataFrame
    pins: pd.DataFrame
    result: Result | None
    options: dict[str, Any]
    dismissed: frozenset[tuple[int, str]] = field(default_factory=frozenset)

    @cached_property
    def queue(self) -> pd.DataFrame:
        queue = (
            rank_decisions(self.table, pins=self.pins)
            if self.result is None
            else self.result.rank_decisions()
        )
        is_dismissed = pd.MultiIndex.from_frame(queue[["id", "kind"]]).isin(self.dismissed)
        return queue[~is_dismissed].reset_index(drop=True)

    @cached_property
    def builder(self) -> DecisionBuilder:
        return DecisionBuilder(self.table, None if self.result is None else self.result.candidates)


def _select_resolvable_pins(pins: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """The located `pins` whose cells are among `cells`, found by bisection."""
    try:
        resolve_pins(pins, cells)
    except InputError:
        if len(pins) == 1:
            return pins.iloc[:0]
        middle = len(pins) // 2
        return pd.concat(
            [_select_resolvable_pins(half, cells) for half in (pins.iloc[:middle], pins.iloc[middle:])]
        )
    return pins


class ReviewSession:
    """Corrects a lineage step by step. A step that raises, or is cancelled by `progress`, changes nothing.

    Args:
        state: the first state; `ReviewSession.track` and `load_session` make one.
    """

    def __init__(self, state: ReviewState) -> None:
        self.history = [state]

    @classmethod
    def track(cls, cells: pd.DataFrame, progress: Progress = False, **options: Any) -> "ReviewSession":
        """Track `cells` with `options`, the arguments of `jaxtrack.track`, and start to review the result."""
        return cls(_solve(cells, options.pop("pins", None), options, progress))

    @property
    def state(self) -> ReviewState:
        return self.history[-1]

    def apply_choice(self, decision: Decision, pins: Sequence[Pin], progress: Progress = False) -> None:
        """Add the `pins` of an answer to `decision`, replace those that they contradict, and solve again."""
        state = self.state
        ids = np.append(state.table["id"].to_numpy(), -1)
        if not pins:
            self.history.append(
                replace(state, dismissed=state.dismissed | {(ids[decision.row], decision.kind)})
            )
            return
        rows = [(ids[pin.row], ids[pin.parent_row], pin.pin, pin.cell_count) for pin in pins]
        added = pd.DataFrame(rows, columns=["id", "parent", "pin", "count"])
        if state.result is None:
            remaining = drop_superseded_pins(pd.concat([state.pins, added]))
            solved = _solve(state.cells, locate_pins(remaining, state.table), state.options, progress)
            self.history.append(replace(solved, dismissed=state.dismissed))
        else:
            result = state.result.apply_pins(added)
            self.history.append(replace(state, table=result.table, pins=result.pins, result=result))

    def retrack(self, cells: pd.DataFrame, progress: Progress = False, **options: Any) -> int:
        """Track edited `cells`, or with other `options`, and return how many pins were dropped with their cells."""
        state, cells = self.state, with_ids(cells)
        located = _select_resolvable_pins(locate_pins(state.pins, state.table), cells)
        # A count of cells describes the mask as it was, so it lapses when the mask is edited.
        counts = located[located["pin"] == "cells"]
        axes = [axis for axis in AXES if axis in located]
        edited = cells.set_index("id").loc[resolve_pins(counts, cells)["id"], axes].to_numpy(dtype=float)
        is_edited = ~np.isclose(edited, counts[axes].to_numpy(dtype=float), rtol=1e-9, atol=0).all(axis=1)
        located = located.drop(index=counts.index[is_edited])
        pins = drop_superseded_pins(resolve_pins(located, cells))
        self.history.append(_solve(cells, pins, state.options | options, progress))
        return len(state.pins) - len(pins)

    def undo(self) -> None:
        """Return to the state before the last correction, if there is one."""
        if len(self.history) > 1:
            self.history.pop()


def _solve(
    cells: pd.DataFrame, pins: pd.DataFrame | None, options: dict[str, Any], progress: Progress
) -> ReviewState:
    result = track(cells, pins=pins, progress=progress, **options)
    return ReviewState(cells, result.table, result.pins, result, options)
