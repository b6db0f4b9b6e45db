"""The corrections of the final pass: a small network, and the tempering of the other terms."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxtrack.core.arrays import (
    Vector,
    dot,
    fill_missing,
    gather_rows,
    squared_norm,
)
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell, View

WIDTH, HEAD = 32, 16
# Only what means the same in every kind of movie goes in. Raw sizes and distances do not: a network that sees
# them learns the training movies' cells, and on others does worse than none.
SURROUNDINGS = ("border", "exposure", "sparseness", "restless_nearby")
PAST = ("restless_before", "born", "orphan", "youth", "ripeness", "history", "sure_before")
FUTURE = ("restless_after", "splits", "dies", "soon", "future", "sure_after")
# The shared costs that the network reads, which carry the movie's calibration, each with the weight that it
# has in the default energy. New ones go last, where the migration of stored networks pads them.
SHARED_COSTS = {
    "past": {"vanishing_cost": 1.0},
    "future": {"appearance_cost": 1.0},
    "link": {
        "size_cost": 1.0,
        "width_cost": 0.6,
        "orientation_cost": 0.8,
        "gap_cost": 1.0,
        "cycle_cost": 0.3,
        "distance_cost": 1.0,
    },
    "pair": dict.fromkeys(
        (
            "division_cost",
            "sister_distance_cost",
            "division_axis_cost",
            "size_conservation_cost",
            "sister_sizes_cost",
        ),
        1.0,
    )
    | {"cycle_cost": 0.3, "midpoint_cost": 1.0},
}


def _get_log_length(vector: Vector, cell: Cell) -> Array:
    """A length on a log scale, in units of the cell's motility."""
    return jnp.log(1 + squared_norm(vector) * jnp.exp(-2 * cell["log_motility"])) / 2


def _get_cosine(one: Vector, other: Vector, cell: Cell) -> Array:
    """Of the angle between two steps, shrunk towards 0 when they are short."""
    unit = jnp.exp(2 * cell["log_motility"])
    return 2 * dot(one, other) * jax.lax.rsqrt((squared_norm(one) + unit) * (squared_norm(other) + unit))


def _get_residual(cell: Cell, successor: Cell) -> Vector:
    return successor.get_vector("position") - cell.get_vector("position") - cell.get_vector("shift")


def _encode_surroundings(cell: Cell) -> list[ArrayLike]:
    return [*(2 * cell[name] for name in SURROUNDINGS), cell["log_motility"] - cell["log_spacing"] + 2.3]


def _encode_past(cell: Cell) -> list[ArrayLike]:
    return [
        *_encode_surroundings(cell),
        *(2 * cell[name] for name in PAST),
        _get_log_length(cell.get_vector("came"), cell),
    ]


def _encode_future(cell: Cell) -> list[ArrayLike]:
    return [
        *_encode_surroundings(cell),
        *(2 * cell[name] for name in FUTURE),
        _get_log_length(cell.get_vector("goes"), cell),
    ]


def _encode_link(cell: Cell, successor: Cell) -> list[ArrayLike]:
    residual = _get_residual(cell, successor)
    step, axis = residual + cell.get_vector("lead"), Vector(map(fill_missing, cell.get_vector("axis")))
    halving = fill_missing(successor["log_size"] - cell["log_size"], 5.0) - cell["growth"] + 0.8
    return [
        _get_log_length(residual - successor.get_vector("lag"), cell),
        _get_log_length(step, cell),
        _get_log_length(Vector([residual[0] * axis[1] - residual[1] * axis[0]]), cell),
        _get_log_length(step - cell.get_vector("came"), cell),
        _get_log_length(step - successor.get_vector("goes"), cell),
        2 * jnp.sqrt(squared_norm(residual) + 1e-8) / cell["spacing"],
        _get_cosine(step, cell.get_vector("came"), cell),
        _get_cosine(step, successor.get_vector("goes"), cell),
        _get_cosine(cell.get_vector("came"), successor.get_vector("goes"), cell),
        2 * jnp.exp(-8 * halving**2),
        successor["missed"],
    ]


def _encode_pair(cell: Cell, first: Cell, second: Cell) -> list[ArrayLike]:
    apart = first.get_vector("position") - second.get_vector("position")
    return [
        _get_log_length((_get_residual(cell, first) + _get_residual(cell, second)) * 0.5, cell),
        _get_cosine(apart, first.get_vector("goes") - second.get_vector("goes"), cell),
        jnp.abs(first["missed"] - second["missed"]),
    ]


INPUTS: dict[str, tuple[str, Callable[..., list[ArrayLike]], int]] = {
    "past": ("vanish", _encode_past, 14),
    "future": ("appear", _encode_future, 13),
    "link": ("move", _encode_link, 17),
    "pair": ("divide", _encode_pair, 10),
}


@cache
def _load_shipped_weights() -> dict[str, np.ndarray]:
    with (files("jaxtrack.energy") / "learned.npz").open("rb") as file:
        return dict(np.load(file))


class Learned(Term):
    """A correction to every hypothesis, from dimensionless features and the context along tracks.

    It is silent until a pass has given that context. A cell's past and a successor's future are each embedded
    once; a link adds its own features to the two, and a division adds its own to the sum of its links.
    """

    weights: dict[str, Float[Array, "..."]] = eqx.field(default_factory=lambda: dict(_load_shipped_weights()))
    requires: ClassVar[tuple[str, ...]] = tuple(dict.fromkeys(chain(*SHARED_COSTS.values())))
    columns: ClassVar[tuple[str, ...] | None] = ()
    charge_daughters: ClassVar[bool] = False
    min_training_links: ClassVar[int] = 2000

    @classmethod
    def untrained(cls, seed: int = 0) -> Self:
        """Random weights whose output is zero."""
        rng, weights = np.random.default_rng(seed), {}
        for name, (_, _, inputs) in INPUTS.items():
            shapes = {"in": (inputs, WIDTH), "on": (WIDTH, WIDTH), "hidden": (WIDTH, HEAD)}
            for part, shape in shapes.items():
                if (name, part) != ("pair", "on"):
                    weights[f"{name}_{part}"] = rng.normal(
                        0, (0.4 if part == "on" else 1) * shape[0] ** -0.5, shape
                    )
            zeros = {"in_bias": WIDTH, "hidden_bias": HEAD, "out": (HEAD, 1)}
            weights |= {f"{name}_{part}": np.zeros(shape) for part, shape in zeros.items()}
        return cls({name: each.astype(np.float32) for name, each in weights.items()})

    def _embed_inputs(
        self, view: View, name: str, given: ArrayLike = 0.0
    ) -> Float[Array, "events cells width"]:
        kind, encode, _ = INPUTS[name]
        inputs = view.each(kind, encode)
        inputs += [
            view.get_shared_cost(cost, kind) / (3 * weight) for cost, weight in SHARED_COSTS[name].items()
        ]
        stacked = jnp.stack(
            [jnp.clip(fill_missing(each), -5, 5) for each in inputs],
            axis=-1,
        )
        return jax.nn.relu(stacked @ self.weights[f"{name}_in"] + self.weights[f"{name}_in_bias"] + given)

    def _read_out(self, name: str, layer: Float[Array, "events cells width"]) -> Float[Array, "events cells"]:
        hidden = jax.nn.relu(layer @ self.weights[f"{name}_hidden"] + self.weights[f"{name}_hidden_bias"])
        return (hidden @ self.weights[f"{name}_out"])[..., 0]

    def _evaluate_network(self, view: View) -> Hypotheses:
        problem, weights = view.problem, self.weights
        past, future = self._embed_inputs(view, "past"), self._embed_inputs(view, "future")
        targets = gather_rows(future[0] @ weights["future_on"], problem.target.reshape(problem.link_shape))
        link = self._embed_inputs(view, "link", past @ weights["past_on"] + targets)
        pair = self._embed_inputs(
            view, "pair", sum(problem.gather_links(problem.get_kind("divide"), link @ weights["link_on"]))
        )
        layers = {"link": link, "pair": pair, "past": past, "future": future}
        costs = {INPUTS[name][0]: self._read_out(name, layer) for name, layer in layers.items()}
        return self.padded(view, **costs)

    def costs(self, view: View) -> Hypotheses:
        return jax.lax.cond(
            view.problem.informed, lambda: self._evaluate_network(view), lambda: self.padded(view)
        )


class Tempering(Term):
    """In the final pass, it cancels a `share` of the built-in likelihoods and priors.

    Their calibration and context were estimated from the same links that they judge, so they overstate the evidence.
    """

    share: float = 0.1
    requires: ClassVar[tuple[str, ...]] = Learned.requires
    columns: ClassVar[tuple[str, ...] | None] = ()

    def costs(self, view: View) -> Hypotheses:
        factor = -self.share * view.problem.informed
        return view.problem.collect(
            factor * sum(view.get_shared_cost(name, kind.name) for name in self.requires)
            for kind in view.problem.kinds
        )
