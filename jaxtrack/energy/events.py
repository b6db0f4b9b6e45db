"""The prices of dividing, of starting and ending a track, and of being missed."""

import math
from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxtrack.core.arrays import (
    squared_norm,
)
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.problem import State
from jaxtrack.energy.likelihood import Event
from jaxtrack.energy.parameters import Calibrated, Evidence
from jaxtrack.energy.term import PLAIN_COST, Term
from jaxtrack.energy.view import Cell, View

STERILE_PENALTY = 8.0  # The cost of a division in a movie whose cells show no sign of dividing.


class Division(Event):
    """Large cells divide, newborn ones do not, and more do while the population grows."""

    log_odds: Calibrated = Calibrated([-3.0, 0.8, 1.5, -2.5, 0, 0, 0], [1.5, 0.3, 1.5, 1.0, 1.0, 0.5, 0.5])
    on: ClassVar[str] = "divide"
    provides: ClassVar[str | None] = "division_cost"

    def covariates(self, cell: Cell) -> Sequence[ArrayLike]:
        return [cell[name] for name in ("boom", "bulk", "youth", "grew", "restless_before", "elongation")]

    def costs(self, view: View) -> Hypotheses:
        costs = super().costs(view)
        penalty = view.cells["division_penalty"] + STERILE_PENALTY * view.cells["sterile"]
        return costs._replace(divide=costs.divide + penalty[: view.problem.source_count])


class Vanishing(Event):
    """Tracks end at the border, or soon after they began."""

    log_odds: Calibrated = Calibrated([-4.5, 1.5, 1.0, 0, 0.5, 0], [1.5, 1.0, 1.0, 0.7, 1.0, 0.7])
    on: ClassVar[str] = "vanish"
    provides: ClassVar[str | None] = "vanishing_cost"

    def covariates(self, cell: Cell) -> Sequence[ArrayLike]:
        return [cell[name] for name in ("border", "exposure", "bulk", "orphan", "grew")]


class Appearance(Event):
    """Tracks start at the border, or are false detections that end at once.

    Appearing explains any cell, so calibration alone lets it swallow the tails of moves and divisions. Hence the
    `surcharge` on a lasting track that starts inside the field of view.
    """

    log_odds: Calibrated = Calibrated([-5.5, 2.0, 1.0, 0, 0.5], [1.0, 1.0, 1.0, 0.7, 1.0])
    surcharge: float = 1.5
    on: ClassVar[str] = "appear"
    provides: ClassVar[str | None] = "appearance_cost"

    def covariates(self, cell: Cell) -> Sequence[ArrayLike]:
        return [cell[name] for name in ("border", "exposure", "bulk", "dies")]

    def costs(self, view: View) -> Hypotheses:
        costs, cells = super().costs(view), view.problem.cells
        return costs._replace(appear=costs.appear + self.surcharge * cells["future"] * (1 - cells["border"]))


class LoneDaughter(Event):
    """A move may be a division of which one daughter alone is seen: the other was missed, or left the field.

    The cost turns the likelihood of a move into a mixture with that of a successor of half the size, which lies
    a quarter of a spacing or so away. It needs sizes.
    """

    log_odds: Calibrated = Calibrated([-7.0, 1.0, 1.0, 1.5, -2.0], [1.5, 1.0, 1.5, 1.0, 1.0])
    on: ClassVar[str] = "move"
    charge_daughters: ClassVar[bool] = False
    requires: ClassVar[tuple[str, ...]] = ("size_cost",)

    def covariates(self, cell: Cell) -> Sequence[ArrayLike]:
        return [cell[name] for name in ("border", "exposure", "bulk", "youth")]

    def _compare_with_daughter(self, cell: Cell, successor: Cell) -> tuple[Array, Array]:
        """The log likelihood ratio of a daughter's size, and how much likelier her step is than an undivided cell's."""
        change = successor["log_size"] - cell["log_size"] - cell["growth"] * successor["elapsed"]
        known = ~jnp.isnan(change)
        change, surprise = (jnp.where(known, each, 0.0) for each in (change, successor["size_surprise"]))
        size = surprise - ((change - math.log(0.5)) / 0.3) ** 2 / 2 + 0.3

        far = squared_norm(
            successor.get_vector("position") - cell.get_vector("position") - cell.get_vector("shift")
        )
        own = jnp.exp(2 * cell["log_motility"]) * successor["elapsed"]
        wide = own + (cell["spacing"] / 4) ** 2
        # The ratio of two Student-t densities with 4 degrees of freedom.
        nearer = (4 * own + far) / (4 * wide + far)
        return size, known * (nearer * wide / own) ** 2 * jnp.sqrt(nearer) ** len(cell.get_vector("position"))

    def _get_odds(self, view: View) -> Float[Array, "slots sources"]:
        """Each move's odds of being to a lone daughter."""
        size, step = view.each("move", self._compare_with_daughter)
        log_odds = self._get_log_odds(view)[1] + size + view.get_shared_cost("size_cost", "move")
        return step * jnp.exp(jnp.minimum(log_odds, 50.0))

    def costs(self, view: View) -> Hypotheses:
        return self.padded(view, move=-jnp.log(1 + self._get_odds(view)))

    def happened(self, view: View, p: Hypotheses) -> Float[Array, " sources"]:
        return jnp.sum(p.move.reshape(view.problem.link_shape) * (1 - 1 / (1 + self._get_odds(view))), axis=0)


class Gap(Term):
    """A link pays for each frame in which its cell was missed: minus the log of the rate of misses."""

    log_rate: Calibrated = Calibrated([-3.5], 1.5)
    columns: ClassVar[tuple[str, ...] | None] = ()
    provides: ClassVar[str | None] = "gap_cost"

    def costs(self, view: View) -> Hypotheses:
        return self.padded(view, move=-self.log_rate.value[0] * view.problem.links["missed"])

    def evidence(self, view: View, state: State, variance: Array) -> list[Evidence]:
        p, missed = view.problem.linked(state.assignments), view.problem.links["missed"]
        offered = jnp.any(view.problem.split(view.problem.allowed).move & (missed > 0))
        expected, found = jnp.exp(self.log_rate.value) * p.sum() * offered, p @ missed
        return [Evidence(expected - found, jnp.diag((expected + found) / 2))]


class Baseline(Term):
    """A reward on every link that turns users' plain costs into likelihood ratios.

    A cost such as a squared difference is never negative, so by itself it only argues against linking, and
    calibration would answer with ever more appearances. The reward makes exp(reward - cost) average 1 over the
    wrong candidates. It is 0 without such terms, and at most 4, so that a cost can still forbid.
    """

    reward: Calibrated = Calibrated([0.0], 1.0, floor=0.0)
    columns: ClassVar[tuple[str, ...] | None] = ()

    def costs(self, view: View) -> Hypotheses:
        return self.padded(view, move=jnp.full(view.problem.link_shape, -self.reward.value[0]))

    def evidence(self, view: View, state: State, variance: Array) -> list[Evidence]:
        problem, plain = view.problem, view.get_shared_cost(PLAIN_COST, "move").ravel()
        wrong = problem.split(problem.allowed).move * jnp.maximum(1 - problem.linked(state.assignments), 0)
        mean = (wrong @ jnp.exp(-jnp.maximum(plain, -20)) + 1) / (wrong.sum() + 1)
        expected = jnp.where(jnp.any(plain != 0), jnp.minimum(-jnp.log(mean), 4.0), 0.0)
        return [Evidence(wrong.sum() * (self.reward.value - expected), wrong.sum().reshape(1, 1))]
