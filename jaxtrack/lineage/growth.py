"""A growth model fitted to all tracks at once (Gor et al. 2005, sections 2 and 4)."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float
from scipy import sparse
from scipy.sparse.linalg import spsolve

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.families import Family, family, get_cell_values, size_column, values
from jaxtrack.lineage.paces import PerRow, paces_around
from jaxtrack.lineage.signals import time_unit
from jaxtrack.lineage.status import is_real_cell, select_real_cells
from jaxtrack.lineage.table import RESULTS, movies

if TYPE_CHECKING:
    from jaxtrack.energy.term import Energy

Model = Callable[..., Array]
"""`model(size, elapsed, **parameters)`: the size that a cell of `size` has after the time `elapsed`."""

PerTrack = Float[np.ndarray, " tracks"]

TAILS = 4.0
"""Degrees of freedom of the Student-t errors, under which a wrong link does little harm."""
MIN_NOISE = 1e-4


def exponential(size: ArrayLike, elapsed: ArrayLike, rate: ArrayLike) -> Array:
    """Growth in proportion to size."""
    return jnp.exp(rate * elapsed) * size


def linear(size: ArrayLike, elapsed: ArrayLike, rate: ArrayLike) -> Array:
    """The same gain in every unit of time."""
    return jnp.asarray(size + rate * elapsed)


MODELS: dict[str, Model] = {"exponential": exponential, "linear": linear}


@dataclass(frozen=True, eq=False)
class Growth:
    """A fitted growth model.

    Attributes:
        column: The column that was fitted.
        converged: Whether the fit converged.
    """

    model: Model
    column: str
    parameters: dict[str, float]
    """Of the average cell, in the units of the column and of `t` (or else frames)."""
    errors: dict[str, float]
    """Their standard errors, taking the tracks to be independent."""
    noise: float
    """The scale of the error of log size about each track's own curve."""
    spread: float
    """The standard deviation of `growth_pace` between tracks, beyond what the noise explains."""
    inheritance: float
    """The correlation of `growth_pace` between mother and daughter."""
    converged: bool
    table: pd.DataFrame
    """The real cells with `fitted_<column>`, and `growth_pace`: how fast time runs for this cell's model."""

    def __call__(self, size: ArrayLike, elapsed: ArrayLike) -> Array:
        """The size of a typical cell after the time `elapsed`."""
        return self.model(size, elapsed, **self.parameters)

    @property
    def cells(self) -> pd.DataFrame:
        """The detections without their links, ready to be tracked again.

        `pace_before` and `pace_after` are what each cell's past and its future say of its pace.
        """
        table, tree = self.table, family(self.table)
        size = np.maximum(get_cell_values(table, self.column), 0)
        count, child = len(table), np.flatnonzero(tree.parent >= 0)
        above, elapsed = tree.parent[child], np.zeros(count)
        np.maximum.at(elapsed, above, tree.time[child] - tree.time[above])
        with np.errstate(all="ignore"):
            shared = np.array(list(self.parameters.values()))
            expected, _, speed, _ = _predicted(
                self.model, tuple(self.parameters), np.log(size), elapsed, shared
            )
            surplus = (np.log(np.bincount(above, size[child], count)) - expected) / (speed * elapsed)
        moment = pd.MultiIndex.from_arrays([movies(table), tree.time]).factorize()[0]
        sure = (
            np.nan_to_num(values(table, "probability"), nan=1) if "probability" in table else np.ones(count)
        )
        before, after = paces_around(tree.parent, moment, surplus, sure, self.spread, self.inheritance)
        cells = table.drop(columns=[*RESULTS, f"fitted_{self.column}"], errors="ignore")
        return cells.assign(pace_before=before, pace_after=after)

    def energy(self, base: "Energy | None" = None) -> "Energy":
        """`base`, or the default energy, with its terms on size following this model.

        Use it as `jt.track(fit.cells, energy=fit.energy())`.
        """
        from jaxtrack.energy import default_energy
        from jaxtrack.energy.growth import GrowthModel, with_growth

        if self.column != (size := size_column(self.table)):
            raise InputError(
                f"only a model of the cells' size ({size}) can be fed back, not one of {self.column}"
            )
        model = GrowthModel(self.model, self.column, self.parameters, family(self.table).interval)
        return with_growth(default_energy() if base is None else base, model)

    @property
    def name(self) -> str:
        """The model's name."""
        return getattr(self.model, "__name__", "custom")

    def __repr__(self) -> str:
        lines = [f"{self.name} growth of {self.column}, with time in units of {time_unit(self.table) or 't'}"]
        lines += [f"  {key} = {value:.4g} ± {self.errors[key]:.2g}" for key, value in self.parameters.items()]
        if self.model is exponential and self.parameters["rate"] > 0:
            lines.append(f"  doubling time = {np.log(2) / self.parameters['rate']:.4g}")
        lines.append(f"  noise {self.noise:.1%}; cells differ in pace by {self.spread:.1%}")
        return "\n".join(lines if self.converged else [*lines, "  not converged: try other initial values"])


def fit_growth(
    table: pd.DataFrame,
    model: str | Model = "exponential",
    *,
    column: str | None = None,
    initial: Mapping[str, float] | None = None,
) -> Growth:
    """Fit `model` to a positive column, by default the cells' size, along all tracks.

    The parameters are shared, each track has its own starting size, and errors are relative and
    heavy-tailed. Then each track gets a pace, by which it runs faster or slower than the shared model,
    estimated together with its relatives' as far as the movie shows pace to be inherited.

    Args:
        model: "exponential", "linear", or a JAX function `model(size, elapsed, **parameters)` of scalars.
        initial: Starting values for the parameters of such a function, by name.
        table: The tracked cells, a row for each detection.
    """
    function, start = _resolve(model, initial)
    column = column or size_column(table)
    if column is None:
        raise InputError("the table has no area, volume or length; name the column that grows")
    size, table = get_cell_values(table, column)[is_real_cell(table)], select_real_cells(table)
    tree = family(table)
    observed = np.log(np.where(size > 0, size, np.nan))
    known = np.isfinite(observed)
    if np.bincount(tree.member[known], minlength=1).max() < 2:
        raise InputError(f"no track has two positive values of {column!r}, so no growth can be fitted")
    age = tree.time - tree.time[tree.first][tree.member]
    curves = _Curves(function, tuple(start), tree.member[known], age[known], observed[known], len(tree.first))
    errors, converged = curves.fit_shared(np.array(list(start.values()), dtype=float))
    curves.fit_paces(tree.mother)  # first, or the mothers' speed would pass for a gain in dividing
    curves.add_divisions(tree, age, size)
    spread, inheritance = curves.fit_paces(tree.mother)
    # Slow cells live longer, and so weigh more in a fit of one curve. Make it the average detection's.
    if 0.5 < (average := float(curves.pace[tree.member].mean())) < 2:
        curves.pace, spread = curves.pace / average, spread / average
        errors = np.maximum(errors, curves.fit_shared(curves.shared)[0])

    fitted = np.exp(curves.predict(tree.member, age)[0])
    fitted[~np.isin(tree.member, tree.member[known])] = np.nan
    result = table.assign(**{f"fitted_{column}": fitted}, growth_pace=curves.pace[tree.member])
    parameters, errors_by_name = (
        dict(zip(start, each.tolist(), strict=True)) for each in (curves.shared, errors)
    )
    return Growth(
        function, column, parameters, errors_by_name, curves.noise, spread, inheritance, converged, result
    )


def _resolve(model: str | Model, initial: Mapping[str, float] | None) -> tuple[Model, dict[str, float]]:
    if isinstance(model, str):
        if model not in MODELS:
            raise unknown("growth model", model, MODELS)
        model, initial = MODELS[model], initial or {"rate": 0.0}
    if not initial:
        raise InputError("a growth model of your own needs starting values, as in initial={'rate': 0.1}")
    try:
        inspect.signature(model).bind(1.0, 1.0, **initial)
    except TypeError as error:
        raise InputError(
            f"the growth model does not take (size, elapsed, {', '.join(initial)}): {error}"
        ) from None
    return model, dict(initial)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_size(
    model: Model, names: tuple[str, ...], start: PerRow, elapsed: PerRow, shared: Float[Array, " parameters"]
) -> tuple[Array, tuple[Array, Array, Array]]:
    """The model's log size, and its derivatives by log starting size, elapsed time and parameters."""

    def one(start: Array, elapsed: Array, shared: Array) -> Array:
        return jnp.log(model(jnp.exp(start), elapsed, **dict(zip(names, shared, strict=True))))

    return jax.vmap(jax.value_and_grad(one, argnums=(0, 1, 2)), (0, 0, None))(start, elapsed, shared)


def _predicted(
    model: Model, names: tuple[str, ...], start: PerRow, elapsed: PerRow, shared: np.ndarray
) -> list[np.ndarray]:
    padding = (0, max(4096, 1 << len(start).bit_length()) - len(start))  # few shapes, so few compilations
    found = _log_size(model, names, np.pad(start, padding), np.pad(elapsed, padding), shared)
    return [np.asarray(each, dtype=float)[: len(start)] for each in jax.tree.leaves(found)]


class _Curves:
    """Gauss-Newton with reweighting. Starting sizes are eliminated track by track, so time is linear."""

    def __init__(
        self,
        model: Model,
        names: tuple[str, ...],
        track: np.ndarray,
        age: PerRow,
        observed: PerRow,
        tracks: int,
    ) -> None:
        self.model, self.names, self.track, self.age, self.observed = model, names, track, age, observed
        self.trust, self.pace = np.ones(len(track)), np.ones(tracks)
        self.count = np.bincount(track, minlength=tracks)
        self.start = self.sum(observed) / np.maximum(self.count, 1)
        self.start[self.count == 0] = observed.mean()
        self.shared, self.noise = np.zeros(len(names)), 1.0

    def sum(self, each: PerRow) -> PerTrack:
        return np.bincount(self.track, each, len(self.pace))

    def predict(self, track: np.ndarray, age: PerRow) -> list[np.ndarray]:
        return _predicted(self.model, self.names, self.start[track], age * self.pace[track], self.shared)

    def weights(self, residual: PerRow, fitted_per_track: int) -> PerRow:
        """Update the noise from the tracks that have points to spare, and weigh the rows under it."""
        count = self.count[self.track]
        spare = (count > fitted_per_track) & (self.trust == 1)
        if spare.any():
            inflated = np.abs(residual[spare]) * np.sqrt(count[spare] / (count[spare] - fitted_per_track))
            self.noise = max(float(np.median(inflated)) / 0.6745, MIN_NOISE)
        precision = self.trust / self.noise**2
        return precision * (TAILS + 1) / (TAILS + precision * residual**2)

    def beside_start(self, each: PerRow, by_start: PerRow, weight: PerRow) -> tuple[PerRow, PerTrack]:
        """Split `each` into what no change of the starting sizes explains, and that change."""
        change = self.sum(weight * by_start * each) / np.maximum(self.sum(weight * by_start**2), 1e-30)
        return each - by_start * change[self.track], change

    def fit_shared(self, initial: np.ndarray) -> tuple[np.ndarray, bool]:
        """Fit the shared parameters; gives their standard errors, and whether they settled."""
        self.shared = initial
        predicted, by_start, _, by_shared = self.predict(self.track, self.age)
        if not np.isfinite(predicted + by_start + by_shared.sum(axis=1)).all():
            raise InputError("the growth model is not positive and finite at its initial values")
        for _ in range(100):
            residual = self.observed - predicted
            weight = self.weights(residual, 1)
            design = np.stack([self.beside_start(each, by_start, weight)[0] for each in by_shared.T], axis=1)
            curvature = design.T @ (weight[:, None] * design)
            scale = np.sqrt(np.maximum(np.outer(curvature.diagonal(), curvature.diagonal()), 1e-300))
            inverse = np.linalg.pinv(curvature / scale, 1e-10) / scale
            step = inverse @ (design.T @ (weight * residual))
            shift = self.beside_start(residual - by_shared @ step, by_start, weight)[1]
            shared, start, before = self.shared, self.start, weight @ residual**2
            for size in (*0.5 ** np.arange(20), 0):
                self.shared, self.start = shared + size * step, start + size * shift
                predicted, by_start, _, by_shared = self.predict(self.track, self.age)
                if (after := weight @ (self.observed - predicted) ** 2) <= before:
                    break
            if converged := bool(before - after <= 1e-5 * before + 1e-3):
                break
        pulls = np.stack([self.sum(weight * residual * each) for each in design.T], axis=1) @ inverse
        return np.where(curvature.diagonal() > 0, np.sqrt((pulls**2).sum(axis=0)), np.inf), converged

    def add_divisions(self, tree: Family, age: PerRow, size: PerRow) -> None:
        """Give each mother her daughters' summed size as one more point.

        It is shifted by what is usually lost or gained in a division, and trusted as far as that is steady.
        """
        born = tree.first[tree.mother >= 0]
        daughters = pd.DataFrame({"size": size[born], "time": tree.time[born]}).groupby(
            tree.mother[tree.mother >= 0]
        )
        together = (daughters["size"].min() > 0) & (daughters["size"].count() == daughters.size())
        together &= (daughters["time"].nunique() == 1) & (self.count[together.index] > 0)
        mother = together.index[together].to_numpy()
        if len(mother) < 5:
            return
        age = daughters["time"].first()[mother].to_numpy() - tree.time[tree.first[mother]]
        observed = np.log(daughters["size"].sum()[mother].to_numpy())
        residual = observed - self.predict(mother, age)[0]
        offset = np.median(residual)
        scatter = np.median(np.abs(residual - offset)) / 0.6745
        trust = min((1.5 * self.noise / max(scatter, MIN_NOISE)) ** 2, 0.99)  # extrapolating adds about half
        self.track, self.age = np.append(self.track, mother), np.append(self.age, age)
        self.observed = np.append(self.observed, observed - offset)
        self.trust = np.append(self.trust, np.full(len(mother), trust))

    def fit_paces(self, mother: np.ndarray) -> tuple[float, float]:
        """Fit the paces under a prior in which a daughter's is correlated with her mother's.

        The prior's spread and correlation, which are returned, come from the moments of the tracks'
        separate estimates.
        """
        daughter = np.flatnonzero(mother >= 0)
        shape = (len(mother), len(mother))
        to_mother = sparse.csr_array((np.ones(len(daughter)), (daughter, mother[daughter])), shape)
        for _ in range(5):
            predicted, by_start, by_elapsed, _ = self.predict(self.track, self.age)
            residual = np.nan_to_num(self.observed - predicted)
            weight = self.weights(residual, 1)
            by_pace, coupling = self.beside_start(by_elapsed * self.age, by_start, weight)
            information = self.sum(weight * by_pace**2)
            alone = self.pace - 1 + self.sum(weight * by_pace * residual) / np.maximum(information, 1e-12)
            spread, inheritance = _moments(alone, information, daughter, mother[daughter])
            innovation = sparse.eye_array(len(mother)) - inheritance * to_mother
            variance = max(spread, 1e-4) ** 2 * np.where(mother >= 0, 1 - inheritance**2, 1)
            prior = innovation.T @ sparse.diags_array(1 / variance) @ innovation
            pace = 1 + spsolve((prior + sparse.diags_array(information)).tocsc(), information * alone)
            self.start = (
                self.start + self.beside_start(residual, by_start, weight)[1] - coupling * (pace - self.pace)
            )
            self.pace = pace
        return spread, inheritance


def _moments(
    alone: PerTrack, information: PerTrack, daughter: np.ndarray, mother: np.ndarray
) -> tuple[float, float]:
    """The true spread behind noisy estimates, and their correlation from mother to daughter."""
    useful = information > 1e-6
    if useful.sum() < 3:
        return 0.0, 0.0
    error = 1 / np.maximum(information, 1e-6)
    typical = np.median(error[useful]) + np.median(alone[useful] ** 2)
    alone = alone.clip(-4 * np.sqrt(typical + error), 4 * np.sqrt(typical + error))
    weight = useful / (typical + error)
    variance = np.average(alone**2 - error, weights=weight**2)
    pairs = weight[daughter] * weight[mother]
    if variance <= 0 or pairs.sum() == 0:
        return float(np.sqrt(max(variance, 0))), 0.0
    covariance = np.average(alone[daughter] * alone[mother], weights=pairs)
    return float(np.sqrt(variance)), float(np.clip(covariance / variance, 0, 0.98))
