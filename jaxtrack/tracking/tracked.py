"""One movie after tracking, and solving part of it again under new pins."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxtrack.errors import InputError
from jaxtrack.tracking.driver import Tracker
from jaxtrack.tracking.events import Events, Links
from jaxtrack.tracking.layout import Cells
from jaxtrack.tracking.outputs import Lineage
from jaxtrack.tracking.pins import Pins
from jaxtrack.tracking.rounding import round_assignments
from jaxtrack.tracking.windows import select_patches, select_sources

INFLUENCE_DEPTH = 3  # A pin reaches the sources within this many steps of shared candidates.
CORRECTION_PASSES = 2


def check_pins_hold(pins: Pins, parent: Cells, ids: np.ndarray) -> None:
    """Pins that contradict nothing may still ask for cells that are not there. `ids` are by cell."""
    children = np.bincount(parent[parent >= 0], minlength=len(parent))
    for cell in np.flatnonzero((pins.divides > 0) & (children < 2)):
        raise InputError(
            f"the pin (division of {ids[cell]}) cannot be met: no two free cells are near enough"
        )
    for cell in np.flatnonzero(~pins.may_appear & (parent < 0)):
        raise InputError(f"the pins leave no parent for {ids[cell]}, yet one says that it has a parent")


@dataclass(frozen=True)
class Tracked:
    """One movie of a table after tracking.

    Attributes:
        rows: the movie's rows in the table.
        tracker: the state that the final pass read, with the beliefs that it left.
        selected, links: the events of the lineage, and the probabilities of all links.
        optimality_gap: how much more the rounded lineage cost than the exact solver's, if that ran.
        is_static: whether these rows are the static objects of a movie, whose cells are tracked apart.
    """

    rows: Cells
    tracker: Tracker
    pins: Pins
    selected: Events
    links: Links
    converged: bool
    optimality_gap: float | None = None
    is_static: bool = False

    @property
    def cell_rows(self) -> Cells:
        """The row in the table of each cell, or -1."""
        return np.append(self.rows, -1)[self.tracker.layout.rows]

    @property
    def parent(self) -> Cells:
        return self.selected.get_parents(len(self.tracker.layout))

    @property
    def lineage(self) -> Lineage:
        return Lineage(self.cell_rows, self.selected, self.links)

    @cached_property
    def tracks(self) -> Float[np.ndarray, "cells dim"]:
        """The track coordinates of the cells."""
        tracker = self.tracker
        if tracker.config.joint and tracker.is_local and len(tracker.layout.step) > 1:
            windows = select_patches(tracker.layout, tracker.layout.source_patches, tracker.shape)
            tracker = tracker.copy_state().solve(windows, tracker.final_settings)
        return np.asarray(tracker.state.beliefs.tracks).T

    def _find_affected_sources(self, pins: Pins) -> Cells:
        """The sources whose links the difference between `pins` and the earlier ones can change."""
        old, target = self.pins, np.asarray(self.tracker.state.beliefs.departures.candidates)
        is_source, is_target = (
            np.append(pins.divides != old.divides, False),
            np.append(pins.parent != old.parent, False),
        )
        for parent in (pins.parent, old.parent):
            is_source[np.maximum(parent[is_target[:-1]], -1)] = True
        for source, cell in set(zip(*pins.banned, strict=True)) ^ set(zip(*old.banned, strict=True)):
            is_source[source] = is_target[cell] = True
        for _ in range(INFLUENCE_DEPTH):
            is_target[target[:, is_source[:-1]]], is_target[-1] = True, False
            is_source[:-1] |= is_target[target].any(axis=0)
        return np.flatnonzero(is_source[:-1])

    def with_pins(self, pins: Pins) -> Self:
        """The movie under `pins`, solved again around those that changed, with its maps and calibration held."""
        sources = self._find_affected_sources(pins)
        if not len(sources):
            return dataclasses.replace(self, pins=pins)
        tracker = self.tracker.copy_state().with_constraints(pins.to_constraints())
        settings = tracker.final_settings
        for index in range(CORRECTION_PASSES):
            if index:
                tracker = tracker.update_context(0.0)[0]
            tracker = tracker.solve(select_sources(sources, tracker.shape), settings)
        beliefs = tracker.state.beliefs
        selected = round_assignments(
            Events.from_beliefs(beliefs, tracker.base_energy.kinds), pins.may_vanish, pins.may_appear
        )
        links = Links.from_beliefs(beliefs)
        return dataclasses.replace(
            self, tracker=tracker, pins=pins, selected=selected, links=links, optimality_gap=None
        )
