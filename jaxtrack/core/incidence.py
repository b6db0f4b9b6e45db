"""Which links each hypothesis covers, and the sums over that incidence.

Every source has the same number of link slots, and every cell the same number of events, so the values of one
kind form a dense block of shape [events, cells]. Flat vectors are such blocks in row-major order.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable
from functools import cache, reduce
from operator import mul
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxtrack.core.arrays import gather_rows, segment_sum, select_rows
from jaxtrack.core.kinds import INCOMING_SLOT_COUNT, HypothesisKind, Slots
from jaxtrack.errors import InputError, unknown


class Hypotheses(tuple[Array, ...]):
    """An array for each hypothesis kind, as a named tuple: `move`, `divide`, `vanish`, `appear`, then users' kinds."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no hypothesis kind {name!r}")

    def flat(self) -> Float[Array, " hypotheses"]:
        return jnp.concatenate([jnp.ravel(each) for each in self])

    def plus(self, weight: ArrayLike, other: "Hypotheses") -> Self:
        """These values plus `weight` times those of `other`, which may be flat or in blocks."""
        return self._make(a + weight * b.reshape(a.shape) for a, b in zip(self, other, strict=True))


@cache
def _get_tuple_type(names: tuple[str, ...]) -> Any:
    return type("Hypotheses", (namedtuple("Hypotheses", names), Hypotheses), {})


@cache
def get_patterns(kind: HypothesisKind, slots: Slots) -> Int[np.ndarray, "events links"]:
    """The slots that each of a cell's events of `kind` covers. `slots` are those of the outgoing side."""
    slots = slots if kind.side == "outgoing" else Slots(INCOMING_SLOT_COUNT, 0)
    events = kind.enumerate_events(slots)
    if not events or any(len(set(event) & set(range(slots.total))) != kind.link_count for event in events):
        raise InputError(
            f"{type(kind).__name__}.enumerate_events must give tuples of {kind.link_count} distinct slots "
            f"below {slots.total}"
        )
    return np.array(events, dtype=np.int32).reshape(len(events), kind.link_count)


@cache
def _group_by_partners(
    kind: HypothesisKind, slots: Slots
) -> tuple[list[tuple[int, ...]], Int[np.ndarray, "events links"]]:
    """The distinct sets of slots that remain of an event without one link, and the index among them for each."""
    groups: dict[tuple[int, ...], int] = {}
    index = [
        [groups.setdefault(tuple(sorted(set(event) - {slot})), len(groups)) for slot in event]
        for event in get_patterns(kind, slots).tolist()
    ]
    return list(groups), np.array(index, dtype=np.int32)


class Incidence(eqx.Module):
    """Links from sources to cells, and the hypotheses that cover them. The sources are the first cells.

    Attributes:
        kinds, slots: the hypothesis kinds, and the number of links of each source.
        target: the cell that each link enters. An unused link enters its own source.
        incoming: the links that incoming events choose from, then -1; None if no such event has links.
        events: by kind, each event's row of `get_patterns`; absent if the events are the single links.
        allowed: which hypotheses exist, kind by kind.
        outside: for each cell, the summed weight of the links into it that are not part of this problem.
    """

    kinds: tuple[HypothesisKind, ...] = eqx.field(static=True)
    slots: Slots = eqx.field(static=True)
    target: Int[Array, " links"]
    incoming: Int[Array, "slots cells"] | None
    events: dict[str, Int[Array, "events cells"]]
    allowed: Bool[Array, " hypotheses"]
    outside: Float[Array, " cells"]

    @property
    def link_shape(self) -> tuple[int, int]:
        """The numbers of slots and of sources."""
        return self.slots.total, self.target.shape[-1] // self.slots.total

    @property
    def source_count(self) -> int:
        return self.link_shape[1]

    @property
    def cell_count(self) -> int:
        return self.outside.shape[-1]

    @property
    def source(self) -> Int[Array, " links"]:
        """The cell that each link leaves."""
        return np.tile(np.arange(self.source_count, dtype=np.int32), self.slots.total)

    def get_kind(self, name: str) -> HypothesisKind:
        for kind in self.kinds:
            if kind.name == name:
                return kind
        raise unknown("hypothesis kind", name, [kind.name for kind in self.kinds])

    def get_block_shape(self, kind: HypothesisKind) -> tuple[int, int]:
        """The number of events of `kind` that a cell has, and the number of cells that have them."""
        if kind.name in self.events:
            return self.events[kind.name].shape[-2:]  # type: ignore[return-value]
        return (
            self.link_shape
            if kind.link_count
            else (1, self.source_count if kind.side == "outgoing" else self.cell_count)
        )

    def collect(self, values: Iterable[Any]) -> Hypotheses:
        """A value for each kind, in order, as a named tuple."""
        return _get_tuple_type(tuple(kind.name for kind in self.kinds))(*values)

    def split(self, values: Array) -> Hypotheses:
        """A vector over all hypotheses, as a vector for each kind."""
        ends = np.cumsum([0, *(np.prod(self.get_block_shape(kind)) for kind in self.kinds)]).tolist()
        return self.collect(values[ends[n] : ends[n + 1]] for n in range(len(self.kinds)))

    def split_blocks(self, values: Array) -> Hypotheses:
        """A vector over all hypotheses, as a block of shape [events, cells] for each kind."""
        parts = zip(self.kinds, self.split(values), strict=True)
        return self.collect(part.reshape(self.get_block_shape(kind)) for kind, part in parts)

    def gather_slots(self, side: str, values: Float[Array, "slots sources ..."]) -> Array:
        """Values of links, arranged by the slots of the cells on one `side`."""
        if side == "outgoing":
            return values
        return gather_rows(values.reshape(-1, *values.shape[2:]), self.incoming)

    def get_slots(self, kind: HypothesisKind) -> list[Int[Array, "events cells"]]:
        """For each link of an event of a kind in `events`, its slot."""
        return [gather_rows(each, self.events[kind.name]) for each in get_patterns(kind, self.slots).T]

    def gather_links(self, kind: HypothesisKind, values: Float[Array, "slots sources ..."]) -> list[Array]:
        """For each link of an event of `kind`, a block of that link's `values`."""
        if kind.name not in self.events:
            return [values] * kind.link_count
        return [select_rows(self.gather_slots(kind.side, values), slots) for slots in self.get_slots(kind)]

    def get_links(self, kind: HypothesisKind) -> Int[Array, "links events cells"]:
        """The indices of the links of each event of `kind`."""
        if kind.side == "outgoing" and kind.name in self.events:
            return jnp.stack(self.get_slots(kind)) * self.source_count + jnp.arange(self.source_count)
        return jnp.stack(self.gather_links(kind, jnp.arange(self.target.shape[-1]).reshape(self.link_shape)))

    def sum_events(
        self, kind: HypothesisKind, values: Float[Array, "events cells ..."]
    ) -> Float[Array, "slots sources ..."]:
        """For each link, the sum of `values` over the events of `kind` that cover it."""
        if kind.name not in self.events:
            return values
        repeated = jnp.broadcast_to(values, (kind.link_count, *values.shape))
        return segment_sum(repeated, self.get_links(kind), self.target.shape[-1]).reshape(
            *self.link_shape, *values.shape[2:]
        )

    def prepare_link_sums(
        self, kind: HypothesisKind, weights: Float[Array, "events sources"]
    ) -> Callable[[Array], Array]:
        """A function from messages on links to, for each link, the sum over its events of the outgoing `kind` of the
        event's weight times the messages on its other links. The weights are spread over a dense table once, so
        that the function needs no gather or scatter."""
        if kind.name not in self.events:
            return lambda messages: weights
        (partners, group), link_count = _group_by_partners(kind, self.slots), self.target.shape[-1]
        index = jnp.take(group.T, self.events[kind.name], axis=1, mode="clip") * link_count + self.get_links(
            kind
        )
        table = segment_sum(
            jnp.broadcast_to(weights, index.shape), index, len(partners) * link_count
        ).reshape(-1, *self.link_shape)
        return lambda messages: reduce(
            jnp.add,
            (reduce(mul, (messages[slot] for slot in each), table[n]) for n, each in enumerate(partners)),
        )

    def sum_by_link(
        self, blocks: Hypotheses, include: Callable[[HypothesisKind], bool] = lambda kind: True
    ) -> Float[Array, "slots sources"]:
        """For each link, the sum of `blocks` over the events that cover it, of the kinds to `include`."""
        parts = zip(self.kinds, blocks, strict=True)
        sums = [self.sum_events(kind, block) for kind, block in parts if kind.link_count and include(kind)]
        return reduce(jnp.add, sums) if sums else jnp.zeros(self.link_shape, blocks[0].dtype)

    def sum_by_target(self, values: Float[Array, "slots sources ..."]) -> Float[Array, "cells ..."]:
        return segment_sum(values, self.target.reshape(self.link_shape), self.cell_count)

    def linked(self, assignments: Float[Array, " hypotheses"]) -> Float[Array, " links"]:
        """The probability of each link, summed over the hypotheses that cover it."""
        return self.sum_by_link(self.split_blocks(assignments)).ravel()

    def coverage(self, assignments: Float[Array, " hypotheses"]) -> tuple[Array, Array]:
        """How often each source is covered on its way out, and each cell on its way in."""
        blocks = self.split_blocks(assignments)
        covered = {
            "outgoing": self.sum_by_link(blocks, lambda kind: kind.side == "incoming").sum(axis=0),
            "incoming": self.sum_by_target(self.sum_by_link(blocks, lambda kind: kind.side == "outgoing")),
        }
        for kind, block in zip(self.kinds, blocks, strict=True):
            covered[kind.side] += block.sum(axis=0)
        return covered["outgoing"], covered["incoming"]

    def constrained(self) -> tuple[Bool[Array, " sources"], Bool[Array, " cells"]]:
        """Which outgoing and incoming constraints are active: those that some hypothesis covers."""
        outgoing, incoming = self.coverage(jnp.asarray(self.allowed, dtype=float))
        return outgoing > 0, incoming > 0
