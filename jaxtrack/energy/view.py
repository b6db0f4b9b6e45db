"""A problem as the methods of a term see it: the cells of one hypothesis at a time."""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import Vector, gather_rows, select_rows
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.kinds import HypothesisKind
from jaxtrack.core.problem import Problem, State
from jaxtrack.errors import unknown

FORBIDDEN = 1e4  # An infinite cost is clipped to this, far beyond any that can be selected.
Arguments = list[dict[str, Array]]  # The features of the cell that owns each event, then of each linked cell.


class Cell(Mapping[str, Array]):
    """One cell: the table's numeric columns, and the declared features (see docs/extending.md)."""

    def __init__(self, features: Mapping[str, Any]) -> None:
        self._features = features

    def __getitem__(self, name: str) -> Array:
        if name not in self._features:
            raise unknown("feature", name, self._features)
        return self._features[name]

    def __contains__(self, name: object) -> bool:
        return name in self._features

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._features else default

    def get_vector(self, name: str) -> Vector:
        """A feature that is a short vector, by components."""
        return Vector(self[f"{name}/{axis}"] for axis in range(3) if f"{name}/{axis}" in self)

    def with_features(self, **features: Array) -> "Cell":
        return Cell(ChainMap(features, self))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)


class _Probe(Cell):
    """A cell of zeros that records which features are read, so that only those are gathered."""

    def __init__(self, features: Mapping[str, Array]) -> None:
        super().__init__(features)
        self.names: set[str] = set()

    def __getitem__(self, name: str) -> Array:
        values = super().__getitem__(name)
        self.names.add(name)
        return jnp.zeros(values.shape[1:], values.dtype)

    def get_vector(self, name: str) -> Vector:
        values = super().__getitem__(name)
        self.names.update(f"{name}/{axis}" for axis in range(values.shape[1]))
        return Vector(jnp.zeros((), values.dtype) for _ in range(values.shape[1]))


def _select_feature(features: Mapping[str, Array], key: str) -> Array:
    """The feature `key`, which may be a component such as "position/0"."""
    if key in features:
        return features[key]
    name, _, axis = key.rpartition("/")
    return features[name][:, int(axis)]


def apply_to_events(function: Callable[..., Any], arguments: Arguments, shape: tuple[int, int]) -> Any:
    """`function` of the cells of each event, as blocks of `shape`. The owners' features have no event axis."""
    by_cell = jax.vmap(lambda *cells: function(*map(Cell, cells)), axis_size=shape[1])
    return jax.vmap(lambda *linked: by_cell(arguments[0], *linked), axis_size=shape[0])(*arguments[1:])


class View:
    """The features of a problem's cells under given maps and track coordinates.

    Attributes:
        cells: the features, with `warped` and `smoothed`.
        shared: the shared costs: by name, the weighted sum over the terms that provide each.
        read: the features that terms have read, which tells whether a cost depends on the maps.
        likely_events: for each kind, the indices of each cell's most probable events; set for calibration.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.cells = problem, problem.cells
        self.shared: dict[str, Hypotheses] = {}
        self.read: set[str] = set()
        self.likely_events: dict[str, Int[Array, "events cells"]] = {}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> "View":
        warped = state.tracks[: problem.source_count] + problem.displacement(state.maps)
        return cls(problem).with_geometry(warped, state.tracks)

    def with_geometry(self, warped: Float[Array, "sources dim"], tracks: Float[Array, "cells dim"]) -> Self:
        """The same view with the sources expected at `warped`, and `tracks` as the smoothed positions."""
        view = copy.copy(self)
        view.cells = self.cells | {
            "warped": jnp.concatenate([warped, tracks[len(warped) :]]),
            "smoothed": tracks,
        }
        view.shared, view.read = dict(self.shared), set()
        return view

    def get_shared_cost(self, name: str, kind: str) -> Float[Array, "events cells"]:
        """A shared cost of the hypotheses of one kind; 0 if no term provides it."""
        if name in self.shared:
            return getattr(self.shared[name], kind)
        return jnp.zeros(self.problem.get_block_shape(self.problem.get_kind(kind)))

    def get_cell_feature(self, name: str) -> Float[Array, "cells ..."]:
        return _select_feature(self.cells, name)

    def get_link_feature(
        self, name: str, side: str = "outgoing", undo_drift: bool = True
    ) -> Float[Array, "slots sources ..."]:
        """A feature of each link, or of the cell at its far end as seen from `side`."""
        problem = self.problem
        feature, slash, axis = name.partition("/")
        if name in problem.links or (feature in problem.links and name not in self.cells):
            values = _select_feature(problem.links, name)
            return values.reshape(*problem.link_shape, *values.shape[1:])
        values = _select_feature(self.cells, name)
        if side == "incoming":
            return jnp.broadcast_to(values[: problem.source_count], (*problem.link_shape, *values.shape[1:]))
        values = gather_rows(values, problem.target.reshape(problem.link_shape))
        # Seen from its source, a cell beyond a gap is moved back to the very next frame.
        return (
            values - self.get_link_feature(f"drift{slash}{axis}")
            if undo_drift and feature in ("position", "smoothed")
            else values
        )

    def find_read_features(self, function: Callable[..., Any], is_linked: list[bool]) -> list[list[str]]:
        """The features that `function` reads of each of its cells. Those that end a link offer the link's too.

        They are sorted, since a trace that depends on the order of a set misses the compilation cache.
        """
        probes = [_Probe(self.cells | self.problem.links if each else self.cells) for each in is_linked]
        jax.eval_shape(lambda: function(*probes))
        self.read.update(*(probe.names for probe in probes))
        return [sorted(probe.names) for probe in probes]

    def gather_arguments(
        self, kind: HypothesisKind, function: Callable[..., Any], events: Array | None = None
    ) -> Arguments:
        """The features that `function` reads, for all events of `kind` or for those at `events`."""
        problem = self.problem
        own, *linked = self.find_read_features(function, [False] + [True] * kind.link_count)
        owner_count = problem.get_block_shape(kind)[1]
        arguments = [{name: _select_feature(self.cells, name)[:owner_count] for name in own}]
        names = sorted(set().union(*linked))
        by_link = {name: self.get_link_feature(name, kind.side) for name in names}
        if events is None:
            blocks = {name: problem.gather_links(kind, values) for name, values in by_link.items()}
        else:
            slots = (
                [select_rows(each, events) for each in problem.get_slots(kind)]
                if kind.name in problem.events
                else [events]
            )
            blocks = {
                name: [select_rows(problem.gather_slots(kind.side, values), each) for each in slots]
                for name, values in by_link.items()
            }
        return arguments + [{name: blocks[name][n] for name in read} for n, read in enumerate(linked)]

    def each(self, kind: str, function: Callable[..., Any], events: Array | None = None) -> Any:
        """`function` of the cells of each hypothesis of a kind, or of those at `events`, as [events, cells] blocks."""
        found = self.problem.get_kind(kind)
        shape = self.problem.get_block_shape(found) if events is None else events.shape
        return apply_to_events(function, self.gather_arguments(found, function, events), shape)  # type: ignore[arg-type]

    def each_owner(self, kind: str, function: Callable[[Cell], Any]) -> Any:
        """`function` of each cell that can own an event of a kind."""
        count = self.problem.get_block_shape(self.problem.get_kind(kind))[1]
        features = {
            name: self.get_cell_feature(name)[:count]
            for name in self.find_read_features(function, [False])[0]
        }
        return jax.vmap(lambda cell: function(Cell(cell)), axis_size=count)(features)


def evaluate_masked(view: View, name: str, method: Callable[..., Array]) -> Float[Array, "events cells ..."]:
    """`apply_masked` to each hypothesis of the kind `name`."""
    problem, kind = view.problem, view.problem.get_kind(name)
    shape = problem.get_block_shape(kind)
    is_used = problem.target.reshape(problem.link_shape) != jnp.arange(problem.source_count)
    exists = reduce(jnp.logical_and, problem.gather_links(kind, is_used), problem.rows[: shape[1]] >= 0)
    return apply_masked(method, view.gather_arguments(kind, method), jnp.broadcast_to(exists, shape))


def apply_masked(
    method: Callable[..., Array], arguments: Arguments, exists: Bool[Array, "events cells"]
) -> Float[Array, "events cells ..."]:
    """`method` of the cells of each event, with 0 for NaN, in values and in gradients."""
    shape = exists.shape[0], exists.shape[1]
    values = jax.lax.stop_gradient(apply_to_events(method, arguments, shape)).astype(float)
    is_valid = exists & jnp.isfinite(values).reshape(*shape, -1).all(axis=2)

    # Masking the result would leave NaN in the gradient, so a valid hypothesis replaces each invalid one.
    def substitute(block: Array) -> Array:
        valid_value = block.reshape(-1, *block.shape[2:])[jnp.argmax(is_valid)]
        return jnp.where(jnp.expand_dims(is_valid, range(2, block.ndim)), block, valid_value)

    owners = {key: jnp.broadcast_to(each, (shape[0], *each.shape)) for key, each in arguments[0].items()}
    substituted = jax.tree.map(substitute, [owners, *arguments[1:]])
    recomputed = apply_to_events(lambda _, *cells: method(*cells), [{}, *substituted], shape)
    fallback = jnp.nan_to_num(values, posinf=FORBIDDEN, neginf=-FORBIDDEN)
    return jnp.where(jnp.expand_dims(is_valid, range(2, values.ndim)), recomputed, fallback)
