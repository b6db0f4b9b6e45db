"""Beliefs on the host, without their padding: the probable links, and the probable events."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxtrack.core.kinds import HypothesisKind
from jaxtrack.pipeline.state import Beliefs
from jaxtrack.tracking.layout import Cells

NEGLIGIBLE = 1e-4  # Links and events that are less probable are dropped.


def find_group_maxima(
    groups: Int[np.ndarray, " n"], values: np.ndarray, size: int
) -> Int[np.ndarray, " size"]:
    """For each of `size` groups, the first index of its largest value, or -1 if it is empty."""
    peak = np.full(size, -np.inf, dtype=values.dtype)
    np.maximum.at(peak, groups, values)
    best, winners = np.full(size, -1), np.flatnonzero(values == peak[groups])[::-1]
    best[groups[winners]] = winners
    return best


class Links(NamedTuple):
    """Links between cells, with their probabilities."""

    source: Int[np.ndarray, " links"]
    target: Int[np.ndarray, " links"]
    probability: Float[np.ndarray, " links"]

    @classmethod
    def from_beliefs(cls, beliefs: Beliefs) -> Self:
        departures = jax.device_get(beliefs.departures)
        linked = (departures.single + departures.multiple).ravel()
        index = np.flatnonzero(linked > NEGLIGIBLE)
        return cls(index % len(departures.ends), departures.target.ravel()[index], linked[index])

    def add_appearances(self, cell_count: int) -> "Links":
        """With a link from -1 to each cell, so that the probabilities of each cell's parents sum to 1."""
        claimed = np.bincount(self.target, self.probability, cell_count)
        return Links(
            np.append(self.source, np.full(cell_count, -1)),
            np.append(self.target, np.arange(cell_count)),
            np.append(self.probability / np.maximum(claimed, 1)[self.target], np.maximum(1 - claimed, 0)),
        )

    def get_confidence(self, parent: Cells) -> tuple[np.ndarray, Cells, np.ndarray]:
        """The probability of each cell's `parent`, its likeliest other parent (-1 is "none"), and that one's."""
        source, cell, probability = self.add_appearances(len(parent))
        is_chosen = source == parent[cell]
        second = find_group_maxima(cell, np.where(is_chosen, -1.0, probability), len(parent))
        chosen = np.minimum(np.bincount(cell, probability * is_chosen, len(parent)), 1)
        return chosen, source[second], np.where(is_chosen, 0, probability)[second]


class Events(NamedTuple):
    """Events that have links. One with fewer links than others repeats its last.

    Attributes:
        kind: the index of each event's kind among the energy's.
        source, target: the cells of each of its links.
    """

    kind: Int[np.ndarray, " events"]
    source: Int[np.ndarray, "links events"]
    target: Int[np.ndarray, "links events"]
    probability: Float[np.ndarray, " events"]

    @classmethod
    def from_beliefs(cls, beliefs: Beliefs, kinds: tuple[HypothesisKind, ...]) -> Self:
        """The probable events. A cell that surely divides keeps all its recorded ways to, since a pin may need one."""
        departures, arrivals = jax.device_get((beliefs.departures, beliefs.arrivals))
        recorded, parts = departures.events | arrivals, []
        for kind in kinds:
            if not kind.link_count:
                continue
            linked, probability = recorded.get(kind.name, (departures.target[None], departures.single))
            floor = (
                np.where(departures.splits > 0.99, 0, NEGLIGIBLE)
                if kind.name in departures.events
                else NEGLIGIBLE
            )
            row, owner = np.nonzero(probability > floor)
            parts.append(cls.from_kind(kind, kinds, owner, linked[:, row, owner], probability[row, owner]))
        return cls.concatenate(parts)

    @classmethod
    def from_kind(
        cls,
        kind: HypothesisKind,
        kinds: tuple[HypothesisKind, ...],
        owner: Cells,
        linked: np.ndarray,
        probability: np.ndarray,
    ) -> Self:
        """Events of one of `kinds`, from their own cells and the cells at the far ends of their links."""
        others = linked[np.minimum(np.arange(max(each.link_count for each in kinds)), kind.link_count - 1)]
        source, target = [np.broadcast_to(owner, others.shape), others][
            :: 1 if kind.side == "outgoing" else -1
        ]
        return cls(np.full(len(owner), kinds.index(kind)), source, target, probability)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def select(self, index: np.ndarray) -> "Events":
        return Events(*(each[..., index] for each in self))

    def get_parents(self, cell_count: int) -> Cells:
        """Each cell's parent under events that do not conflict, or -1. Of several, the first."""
        parent = np.full(cell_count, -1)
        for source, target in zip(self.source[::-1], self.target[::-1], strict=True):
            parent[target] = source
        return parent
