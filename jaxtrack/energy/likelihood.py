"""Terms that are log likelihood ratios, and so can calibrate themselves on a movie."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxtrack.core.arrays import (
    Vector,
    matmul,
    select_rows,
)
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.problem import State
from jaxtrack.energy.parameters import Calibrated, Evidence
from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell, View
from jaxtrack.errors import InputError


class Observation(NamedTuple):
    """What one hypothesis implies, such as a log ratio of sizes.

    Attributes:
        value: a number or a vector; NaN skips the term.
        surprise: minus the log density of `value` if the cells had nothing to do with each other.
        shifts, widens: covariates on which the mean and the log scale depend linearly.
    """

    value: ArrayLike
    surprise: ArrayLike = 0.0
    shifts: Sequence[ArrayLike] = ()
    widens: Sequence[ArrayLike] = ()


def _build_design(covariates: Sequence[ArrayLike]) -> list[ArrayLike]:
    return [1.0, *(jnp.where(jnp.isnan(each), 0.0, each) for each in covariates)]


def _apply_slopes(slopes: Array, design: Sequence[ArrayLike]) -> Array:
    if len(slopes) != len(design):
        raise InputError(
            f"{len(design) - 1} covariates need an intercept and as many slopes, not {len(slopes)} numbers"
        )
    return sum(slopes[n] * covariate for n, covariate in enumerate(design))  # type: ignore[return-value]


def _get_regression_evidence(
    covariates: Sequence[ArrayLike], scores: Sequence[Array], weights: Sequence[Array]
) -> Evidence:
    """Evidence for the slopes of some linear predictors, from each observation's gradients and curvatures."""
    design = jnp.stack(jnp.broadcast_arrays(scores[0], *_build_design(covariates))[1:])
    sums = matmul(jnp.concatenate([jnp.stack(scores), *(design * each for each in weights)]), design.T)
    blocks = sums[len(scores) :].reshape(len(weights), len(design), -1)
    return Evidence(sums[: len(scores)].ravel(), jax.scipy.linalg.block_diag(*blocks))


def _split_components(value: ArrayLike) -> list[Array]:
    """A number's or vector's components. Adding these fuses with its surroundings, as a short `sum` does not."""
    if isinstance(value, Vector):
        return list(value)
    value = jnp.asarray(value)
    return [value[n] for n in range(len(value))] if value.ndim else [value]


class StudentT(eqx.Module):
    """A heavy-tailed density. `mean` and `log_scale` hold an intercept and then a slope for each covariate,
    with a row for each component of a vector."""

    mean: Calibrated
    log_scale: Calibrated
    freedom: float = eqx.field(static=True, default=4.0)

    def standardised(self, seen: Observation) -> tuple[list[Array], list[Array]]:
        """Each component of the observation in units of its scale, and the logs of those scales."""
        values, design = _split_components(seen.value), _build_design(seen.widens)
        slopes, floors = (jnp.atleast_2d(each) for each in (self.log_scale.value, self.log_scale.floor))
        log_scales = [jnp.maximum(_apply_slopes(slopes[n], design), floors[n, 0]) for n in range(len(values))]
        mean = _apply_slopes(self.mean.value, _build_design(seen.shifts))
        centred = (jnp.where(jnp.isnan(each), 0.0, each) - mean for each in values)
        return [each * jnp.exp(-scale) for each, scale in zip(centred, log_scales, strict=True)], log_scales

    def weight(self, z: Sequence[Array]) -> Array:
        """The weight of an observation in reweighted least squares: small for an outlier."""
        return (self.freedom + len(z)) / (self.freedom + sum(each * each for each in z))  # type: ignore[return-value]

    def __call__(self, seen: Observation) -> Float[Array, ""]:
        z, log_scales = self.standardised(seen)
        nu, k = self.freedom, len(z)
        normaliser = math.lgamma(nu / 2) - math.lgamma((nu + k) / 2) + k / 2 * math.log(nu * math.pi)
        cost = (nu + k) / 2 * jnp.log((1 + k / nu) / self.weight(z)) + sum(log_scales) + normaliser
        return jnp.where(_is_missing(seen), 0.0, cost - seen.surprise)

    def evidence(self, seen: Observation, p: Float[Array, " n"]) -> list[Evidence]:
        """Fisher scoring on a batch of observations with probabilities `p`."""
        (z, log_scales), blank = jax.vmap(lambda each: (self.standardised(each), _is_missing(each)))(seen)
        p, weight = jnp.where(blank, 0.0, p), self.weight(z)
        sharpness = [jnp.exp(-each) for each in log_scales]
        pull = -p * weight * sum(map(jnp.multiply, z, sharpness))
        mean = _get_regression_evidence(
            seen.shifts, [pull], [p * weight * sum(each * each for each in sharpness)]
        )
        # Every component's scale has the same information, and rows beyond the vector's length have none.
        information = p * 2 * self.freedom / (self.freedom + 3)
        scale = _get_regression_evidence(
            seen.widens, [p * (1 - weight * each * each) for each in z], [information]
        )
        used = np.diag(np.arange(len(jnp.atleast_2d(self.log_scale.value))) < len(z))
        gradient = jnp.pad(scale.gradient, (0, self.log_scale.value.size - scale.gradient.size))
        return [mean, Evidence(gradient, jnp.kron(used, scale.information))]


def _is_missing(seen: Observation) -> Array:
    return jnp.isnan(sum(_split_components(seen.value)) + seen.surprise)


class Likelihood(Term):
    """Define `observe`, and set `on` to a kind's name: the cost is `density` of the observation."""

    density: StudentT
    on: ClassVar[str] = "move"
    provides: ClassVar[str | None] = None

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        raise NotImplementedError(f"{self.name} must define observe(cell, successor)")

    def costs(self, view: View) -> Hypotheses:
        return self.padded(
            view, **{self.on: view.each(self.on, lambda *cells: self.density(self.observe(*cells)))}
        )

    def evidence(self, view: View, state: State, variance: Array) -> list[Evidence]:
        problem, blocks = view.problem, view.problem.split_blocks(state.assignments)
        p = (
            problem.sum_by_link(blocks)
            if self.on == "move" and self.charge_daughters
            else getattr(blocks, self.on)
        )
        events = view.likely_events[self.on]
        observations = jax.tree.map(
            lambda block: block.reshape(-1, *block.shape[2:]), view.each(self.on, self.observe, events)
        )
        return self.density.evidence(
            observations, jnp.where(events >= 0, select_rows(p, events), 0.0).ravel()
        )


class Event(Term):
    """The cost of the events of the kind named `on`: minus log odds that are linear in `covariates`."""

    log_odds: Calibrated
    on: ClassVar[str]
    columns: ClassVar[tuple[str, ...] | None] = ()

    def covariates(self, cell: Cell) -> Sequence[ArrayLike]:
        return ()

    def _get_log_odds(self, view: View) -> tuple[Sequence[ArrayLike], Float[Array, " cells"]]:
        """Every cell's covariates, and its log odds."""
        covariates = view.each_owner(self.on, self.covariates)
        count = view.problem.get_block_shape(view.problem.get_kind(self.on))[1]
        return covariates, jnp.broadcast_to(
            _apply_slopes(self.log_odds.value, _build_design(covariates)), count
        )

    def costs(self, view: View) -> Hypotheses:
        shape = view.problem.get_block_shape(view.problem.get_kind(self.on))
        return self.padded(view, **{self.on: jnp.broadcast_to(-self._get_log_odds(view)[1], shape)})

    def happened(self, view: View, p: Hypotheses) -> Float[Array, " cells"]:
        """The probability of the event, for every cell."""
        return (
            getattr(p, self.on)
            .reshape(view.problem.get_block_shape(view.problem.get_kind(self.on)))
            .sum(axis=0)
        )

    def evidence(self, view: View, state: State, variance: Array) -> list[Evidence]:
        problem, (covariates, log_odds) = view.problem, self._get_log_odds(view)
        happened, chance = (
            self.happened(view, problem.split_blocks(state.assignments)),
            jax.nn.sigmoid(log_odds),
        )
        counted = problem.constrained()[problem.get_kind(self.on).side == "incoming"]
        return [
            _get_regression_evidence(
                covariates, [counted * (chance - happened)], [counted * chance * (1 - chance)]
            )
        ]
