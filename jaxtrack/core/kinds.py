"""Hypothesis kinds: the events that can explain how a detection begins or ends."""

from itertools import combinations, product
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Int

INCOMING_SLOT_COUNT = 4  # Incoming events choose among this many of the links that enter a cell.


class Slots(NamedTuple):
    """The candidate links of each cell: first those to the adjacent frame, nearest first, then those across gaps.

    Without `divisions` a cell has only one, forbidden, division event, which saves the work on the others.
    """

    direct: int
    gap: int
    divisions: bool = True

    @classmethod
    def from_total(cls, total: int) -> "Slots":
        """The split of the passes: a quarter of the slots is for links across gaps."""
        return cls(total - total // 4, total // 4)

    @property
    def total(self) -> int:
        return self.direct + self.gap


class HypothesisKind:
    """A kind of event. Each detection takes part in exactly one event on its way out and one on its way in.

    An event belongs to one cell, and covers `link_count` links: to successors if `side` is "outgoing", from
    predecessors if it is "incoming". It also explains the other end of each of those links. A term prices it
    with the method called `name`, which takes the cell and then the cell at the other end of each link. To add
    a kind, subclass this, and list an instance in the `kinds` of a term.

    Attributes:
        name: the name of the Term method, and of the kind in `Problem.split`.
        side: whether the links leave or enter the cell that the event belongs to.
        link_count: how many links an event covers.
        max_slots: only this many of a cell's nearest candidates are combined into events.
    """

    name: ClassVar[str]
    side: ClassVar[Literal["outgoing", "incoming"]] = "outgoing"
    link_count: ClassVar[int]
    max_slots: ClassVar[int] = 6

    def enumerate_events(self, slots: Slots) -> list[tuple[int, ...]]:
        """The candidate events of a cell, each as the indices of its links among the cell's `slots`."""
        return list(combinations(range(min(slots.direct, self.max_slots)), self.link_count))

    def get_event_count(self, slots: Slots) -> int | None:
        """How many of those a cell keeps, or None for all. It keeps the outgoing events whose successors' centre and
        summed size are closest to its own."""
        return None

    def write_columns(
        self, rows: Int[np.ndarray, " events"], linked_ids: Int[np.ndarray, "events links"], row_count: int
    ) -> dict[str, np.ndarray]:
        """The columns that the chosen events add to the result, besides their links in `parent`.

        By default a boolean column called `name` marks the `rows` that they belong to. An incoming event's first
        predecessor is the `parent`, and its other `linked_ids` go to `other_parents`.
        """
        columns = {self.name: np.isin(np.arange(row_count), rows)}
        if self.side == "incoming" and self.link_count > 1:
            columns["other_parents"] = np.full(row_count, None, dtype=object)
            columns["other_parents"][rows] = [" ".join(map(str, ids[1:])) for ids in linked_ids]
        return columns

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _ImpliedByParents(HypothesisKind):
    """A kind that the column `parent` already records."""

    def write_columns(
        self, rows: np.ndarray, linked_ids: np.ndarray, row_count: int
    ) -> dict[str, np.ndarray]:
        return {}


class Move(_ImpliedByParents):
    """A cell becomes one later cell."""

    name, link_count = "move", 1

    def enumerate_events(self, slots: Slots) -> list[tuple[int, ...]]:
        return [(slot,) for slot in range(slots.total)]


class Divide(_ImpliedByParents):
    """A cell becomes two. One daughter, or both, may first be detected after a gap."""

    name, link_count = "divide", 2

    def enumerate_events(self, slots: Slots) -> list[tuple[int, ...]]:
        if not slots.divisions:
            return [(0, 1)]
        gaps = range(slots.direct, slots.direct + min(slots.gap, 2))
        return [
            *combinations(range(slots.direct), 2),
            *product(range(slots.direct // 2), gaps),
            *combinations(gaps, 2),
        ]

    def get_event_count(self, slots: Slots) -> int | None:
        return 3 * max(slots.direct - 3, 1) if slots.divisions else 1


class Vanish(_ImpliedByParents):
    """A cell has no successor."""

    name, link_count = "vanish", 0


class Appear(_ImpliedByParents):
    """A cell has no parent."""

    name, side, link_count = "appear", "incoming", 0


DEFAULT_KINDS: tuple[HypothesisKind, ...] = (Move(), Divide(), Vanish(), Appear())
