"""Links and divisions that are forced or forbidden, and the rest solved around them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxtrack.core.movie import FREE, UNLIMITED, Constraints
from jaxtrack.errors import InputError
from jaxtrack.tracking.layout import Cells, Layout, rank_in_runs
from jaxtrack.tracking.windows import round_up

WORDS = ("link", "no link", "division", "no division")


@dataclass(frozen=True)
class Pins:
    """Pins on a movie's cells.

    Attributes:
        parent: each cell's forced parent, -1 for "none", or FREE.
        divides: 1 if a cell must divide, -1 if it must not, else 0.
        banned: the forbidden (parent, cell) pairs; the parent may be -1.
    """

    parent: Cells
    divides: Cells
    banned: Int[np.ndarray, "2 pins"]

    @classmethod
    def create_empty(cls, cell_count: int, divisions: bool = True) -> Self:
        return cls(np.full(cell_count, FREE), np.full(cell_count, divisions - 1), np.zeros((2, 0), dtype=int))

    @cached_property
    def may_vanish(self) -> Bool[np.ndarray, " cells"]:
        return (np.bincount(self.parent[self.parent >= 0], minlength=len(self.parent)) == 0) & (
            self.divides < 1
        )

    @cached_property
    def may_appear(self) -> Bool[np.ndarray, " cells"]:
        may_appear = self.parent < 0
        may_appear[self.banned[1, self.banned[0] < 0]] = False
        return may_appear

    def with_links(self, parent: Cells) -> Self:
        """These pins, with the links of a lineage forced too; cells without a parent stay free."""
        return type(self)(np.where(parent >= 0, parent, self.parent), self.divides, self.banned)

    def with_moves_only(self) -> Self:
        """These pins, with every division forbidden that they do not force.

        A cell that must have a parent may be an extra sister, so here it may go without.
        """
        is_forced = (self.divides > 0) | (
            np.bincount(self.parent[self.parent >= 0], minlength=len(self.parent)) == 2
        )
        return type(self)(
            self.parent, np.where(is_forced, self.divides, -1), self.banned[:, self.banned[0] >= 0]
        )

    def _list_by_cell(self, owners: Cells, values: Cells) -> Int[np.ndarray, "slots cells"]:
        order = np.argsort(owners, kind="stable")
        rank = rank_in_runs(owners[order])
        lists = np.full((round_up(max(int(rank.max(initial=0)) + 1, 2), 1), len(self.parent)), -1)
        lists[rank, owners[order]] = values[order]
        return lists

    def to_constraints(self) -> Constraints:
        children, (sources, targets) = np.flatnonzero(self.parent >= 0), self.banned[:, self.banned[0] >= 0]
        fields: tuple[Any, ...] = (
            self.parent,
            self._list_by_cell(self.parent[children], children),
            2 * (self.divides > 0),
            np.where(self.divides < 0, 1, UNLIMITED),
            ~self.may_appear,
            self._list_by_cell(targets, sources),
        )
        return Constraints(*fields)


def get_movie_pins(pins: pd.DataFrame | None, ids: np.ndarray, layout: Layout, divisions: bool) -> Pins:
    """The resolved pins that concern one movie, whose rows have `ids`. Contradictions are named."""
    free = Pins.create_empty(len(layout), divisions)
    if pins is None or pins.empty:
        return free
    index, cells = pd.Index(ids), np.append(layout.cells, -1)
    cell, source = (cells[index.get_indexer(pins[name])] for name in ("id", "parent"))
    has_parent, word = pins["parent"].to_numpy() >= 0, pins["pin"].to_numpy(str)
    is_link, is_ban, is_split, is_single = ((word == each) & (cell >= 0) for each in WORDS)

    def refuse(reason: str, is_refused: Bool[np.ndarray, " pins"]) -> None:
        if is_refused.any():
            named = [
                f"pin {number + 1} ({pin} {f'{parent} ->' if pin.endswith('link') else 'of'} {id})"
                for number, id, parent, pin in pins.loc[is_refused, ["id", "parent", "pin"]]
                .head(6)
                .itertuples()
            ]
            raise InputError(f"{reason}: {', '.join(named)}")

    def count_equal(values: np.ndarray, is_counted: np.ndarray) -> Int[np.ndarray, " pins"]:
        """For each counted pin, how many counted pins have its value; 0 for the others."""
        group = np.unique(values, return_inverse=True)[1]
        return np.bincount(group[is_counted], minlength=len(values))[group] * is_counted

    is_child = is_link & has_parent
    refuse("a parent must be in the same movie", is_child & (source < 0))
    refuse("a parent must be in an earlier frame", is_child & (layout.frame[source] >= layout.frame[cell]))
    refuse("a cell has one parent, but these pins give it more", count_equal(cell, is_link) > 1)
    child_count = count_equal(source, is_child)
    refuse("a cell has at most two daughters, but these pins give it more", child_count > 2)
    is_ban &= (source >= 0) | ~has_parent
    refuse(
        "a link is both forced and forbidden",
        count_equal(cell * len(layout) + cell + source, is_link | is_ban) > 1,
    )
    refuse("a division is both forced and forbidden", count_equal(cell, is_split | is_single) > 1)
    refuse(
        "a cell that must not divide has two daughters",
        count_equal(np.where(is_single, cell, source), is_single | (child_count == 2)) > 2,
    )
    refuse("a cell in the last frame cannot divide", is_split & (cell >= layout.starts[-2]))
    refuse("a cell in the first frame can have no parent", is_ban & ~has_parent & (layout.frame[cell] == 0))
    refuse(
        "divisions are switched off, but these pins make one",
        (is_split | (child_count == 2)) & (not divisions),
    )

    free.parent[cell[is_link]] = source[is_link]
    free.divides[cell[is_split]], free.divides[cell[is_single]] = 1, -1
    return Pins(free.parent, free.divides, np.stack([source, cell])[:, is_ban])
