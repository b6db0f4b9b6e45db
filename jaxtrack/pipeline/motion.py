"""The context of motion: each cell's step, predicted from its neighbours' steps and its own earlier and later ones."""

from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.core.arrays import (
    gather_rows,
    invert_positive_definite,
    materialize_array,
    matmul,
    squared_norm,
    sum_rows,
)
from jaxtrack.core.derived import get_neighbour_offsets
from jaxtrack.pipeline.beliefs import LinkSummary
from jaxtrack.pipeline.config import ContextParameters

Column = Float[Array, " cells"]
Vectors = Float[Array, "dim cells"]


class Motion:
    """The motion features after a pass, as attributes with a vector's components first.

    `cells` holds the derived features and the previous context.
    """

    def __init__(self, links: LinkSummary, cells: Mapping[str, Array], parameters: ContextParameters) -> None:
        self.links, self.parameters = links, parameters
        movie, departures = links.movie, links.links
        position, interval, dim = cells["position"].T, movie.interval, len(departures.field)
        distance = get_neighbour_offsets(movie, cells["position"])[1]
        self.closeness = materialize_array(
            (movie.neighbours >= 0) / jnp.sqrt(0.1 + (distance / cells["spacing"]) ** 2)
        )
        time = movie.broadcast_frames(movie.time)
        self.elapsed = jnp.where(departures.target >= 0, gather_rows(time, links.target) - time, interval)

        step = self._gather_targets(position) - departures.drift - (position + departures.field)[:, None]
        variance = jnp.exp(2 * cells["log_motility"]) * interval
        # A link across a gap says less of one step, and so does the midpoint of two sisters.
        share = interval / self.elapsed
        moved = sum_rows(departures.single * share)
        weight = (departures.single + parameters.daughter_weight * departures.multiple) * share
        mass = sum_rows(weight)
        residual = jnp.stack([sum_rows(axis * weight * share) for axis in step]) / (mass + 1e-6)

        step, moved, mass, residual = map(materialize_array, (step, moved, mass, residual))

        def get_scatter(error: Float[Array, "dim slots cells"]) -> Column:
            scatter = sum_rows(departures.single * share**2 * squared_norm(error))
            return materialize_array(scatter / ((moved + 1e-6) * dim))

        robust_weight = mass / (1 + get_scatter(step - residual[:, None]) / variance)
        robust_weight /= 1 + squared_norm(residual - cells["lead"].T) / variance / parameters.outlier_scale
        self.goes = residual * (jnp.minimum(2 * mass, 1) / interval)
        self.came = links.get_earlier(self.goes)
        around, self.lead, self.lag = self._predict_steps(
            residual, robust_weight, robust_weight * moved / variance
        )
        self.shift, self.local_flow = departures.field + self.lead, departures.field + around

        unexplained = get_scatter(step - self.lead[:, None] - self._gather_targets(self.lag)) / interval
        log_step = jnp.log(unexplained + (parameters.min_motility * cells["spacing"]) ** 2) / 2
        typical = movie.average_by(movie.patch, cells["log_spacing"])
        pooled = movie.average_by(movie.patch, log_step - typical, moved, parameters.motility_prior_count)
        self.log_motility = jnp.where(
            moved.any(), pooled + typical + parameters.log_motility_offset, cells["log_motility"]
        )
        self.jitter = jnp.exp(self.log_motility) * self._estimate_noise(residual, robust_weight / variance)

        restless = (
            moved * jnp.log(0.25 + 0.5 * get_scatter(step) / interval * jnp.exp(-2 * self.log_motility)) / 2
        )
        decay, before = parameters.motion_decay, links.get_earlier(restless)
        self.restless_before = before + decay * links.get_earlier(before + decay * links.get_earlier(before))
        self.restless_after = restless + decay * links.get_later(restless)
        self.restless_nearby = self.average_neighbours(restless, moved)

    def _gather_targets(self, vectors: Vectors) -> Float[Array, "dim slots cells"]:
        return jnp.stack([materialize_array(gather_rows(axis, self.links.target)) for axis in vectors])

    def average_neighbours(self, values: Float[Array, "... cells"], weight: Column, power: int = 1) -> Array:
        """The mean over each cell's neighbours, weighted by `weight` and by their closeness to this `power`."""
        neighbours = self.links.movie.neighbours
        weights = self.closeness**power * gather_rows(weight, neighbours)
        sums = [sum_rows(weights * gather_rows(row, neighbours)) for row in jnp.atleast_2d(values)]
        return jnp.stack(sums).reshape(values.shape) / (
            sum_rows(weights) + self.parameters.neighbour_prior_count
        )

    def _predict_steps(self, residual: Vectors, robust_weight: Column, weight: Column) -> tuple[Vectors, ...]:
        """Regress each step on others: the parts due to the neighbours', to those and the earlier, and to the later."""
        links, decay, interval = self.links, self.parameters.motion_decay, self.links.movie.interval
        nearest, nearby = (self.average_neighbours(residual, robust_weight, power) for power in (4, 1))
        older = links.get_earlier(self.came + decay * links.get_earlier(self.came))
        later = links.get_later(self.goes)
        own = [self.came, older, links.get_earlier(nearby / interval), later, decay * links.get_later(later)]
        design = [nearest, nearby, *(each * interval for each in own)]
        observations = jnp.stack([*design, residual])
        sums = matmul((observations * weight).reshape(8, -1), observations.reshape(8, -1).T)
        gram = sums[:7, :7] + jnp.diag(self.parameters.ridge + 1e-5 * jnp.diagonal(sums)[:7])
        slopes = matmul(invert_positive_definite(gram), sums[:7, 7])
        around = slopes[0] * nearest + slopes[1] * nearby
        lag = (slopes[5] * self.goes + decay * slopes[6] * later) * gather_rows(interval, links.before)
        return around, around + sum(slopes[n] * design[n] for n in range(2, 5)), lag

    def _estimate_noise(self, steps: Vectors, weight: Column) -> Float[Array, ""]:
        """The detections' noise relative to the steps, from the steps' autocovariances.

        Persistent motion of variance v gives v r^k at lag k; noise of variance n adds 2 n at lag 0 and -n at lag 1.
        """
        steps = steps * jnp.sqrt(weight + 1e-12)
        earlier = self.links.get_earlier(steps)
        power = jnp.sum(steps * steps) + 1e-9
        one, two = (
            jnp.sum(steps * earlier) / power,
            jnp.maximum(jnp.sum(steps * self.links.get_earlier(earlier)) / power, 0),
        )
        # The root of (one + n)^2 = two (1 - 2 n).
        noise = -(one + two) + jnp.sqrt(jnp.maximum((one + two) ** 2 - one**2 + two, 1e-12))
        return jnp.sqrt(jnp.clip(noise, 1e-3, 0.5))
