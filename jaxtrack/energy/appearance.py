"""Terms on what a cell looks like in the images, and on what this movie's mothers and newborns look like."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.core.arrays import fill_missing
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.movie import SIGN_COUNT
from jaxtrack.core.problem import State
from jaxtrack.energy.likelihood import Likelihood, Observation, StudentT
from jaxtrack.energy.parameters import Calibrated, Evidence
from jaxtrack.energy.shape import build_density
from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell, View

LOG_RATIO_RANGE = (-3.0, 3.0)  # The signs are correlated, and last for several frames around a division.


class Intensity(Likelihood):
    """A cell keeps its brightness, except around a division."""

    density: StudentT = build_density(
        [(0, 0.1), (0, 0.2), (0, 0.4), (0, 0.4)],
        [(0.15, 0.6), (0.3, 0.1), (0.7, 0.5), (0.7, 0.5)],
        floor=0.02,
    )
    charge_daughters: ClassVar[bool] = False
    columns: ClassVar[tuple[str, ...] | None] = ()
    needs: ClassVar[str | None] = "brightness"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        (successor,) = successors
        phase = [cell["born"], successor["splits"]]
        change = successor["brightness"] - cell["brightness"]
        return Observation(
            change,
            successor["brightness_surprise"],
            [cell["brightness"], *phase],
            [successor["log_elapsed"], *phase],
        )


class Mitosis(Term):
    """Mothers and newborns differ from other cells, in ways that calibration learns from the movie's own divisions.

    Nuclei brighten as they condense, for example. Each sign is standardised over the movie and normal with unit
    variance; `mother` and `daughter` are its means at a division, so the cost is a linear discriminant.
    """

    mother: Calibrated = Calibrated([0.0] * SIGN_COUNT, 0.5)
    daughter: Calibrated = Calibrated([0.0] * SIGN_COUNT, 0.5)
    columns: ClassVar[tuple[str, ...] | None] = ()
    needs: ClassVar[str | None] = "brightness"

    @staticmethod
    def _get_log_ratio(mean: Calibrated, signs: Float[Array, "cells signs"]) -> Float[Array, " cells"]:
        parts = (
            jnp.where(jnp.isnan(sign), 0.0, value * (fill_missing(sign) - value / 2))
            for value, sign in zip(mean.value, signs.T, strict=True)
        )
        return jnp.clip(sum(parts), *LOG_RATIO_RANGE)

    def costs(self, view: View) -> Hypotheses:
        problem = view.problem
        mother = self._get_log_ratio(self.mother, view.cells["mother_signs"][: problem.source_count])
        daughter = self._get_log_ratio(self.daughter, view.cells["daughter_signs"])[
            problem.target.reshape(problem.link_shape)
        ]
        # The sisters look alike, so together they count as one observation.
        return self.padded(
            view, divide=-mother - sum(problem.gather_links(problem.get_kind("divide"), daughter)) / 2
        )

    def evidence(self, view: View, state: State, variance: Array) -> list[Evidence]:
        problem = view.problem
        p = problem.split_blocks(state.assignments).divide
        born = problem.sum_by_target(problem.sum_events(problem.get_kind("divide"), p)) / 2
        evidence = []
        for mean, name, weight in (
            (self.mother, "mother_signs", p.sum(axis=0)),
            (self.daughter, "daughter_signs", born),
        ):
            signs = view.cells[name][: len(weight)].T
            weights = jnp.where(jnp.isnan(signs), 0.0, weight)
            evidence.append(
                Evidence(
                    jnp.sum(weights * (mean.value[:, None] - fill_missing(signs)), axis=1),
                    jnp.diag(weights.sum(axis=1)),
                )
            )
        return evidence
