"""Eq. 5 and 6 of Gor et al. 2005: the energy of a whole movie's tracks, and its clocked updates. Pure JAX."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Int

from jaxtrack.core.arrays import gather_rows, segment_sum
from jaxtrack.core.incidence import Incidence
from jaxtrack.core.kinds import Appear, Move, Slots, Vanish
from jaxtrack.energy.barriers import Entropy, Scales, init_link_scales
from jaxtrack.maps import Affine
from jaxtrack.solver.annealing import Annealing
from jaxtrack.solver.softassign import softassign

SWEEPS = Annealing(sweeps=100, tolerance=1e-3)
CONJUGATE_STEPS = 40


class Matches(NamedTuple):
    """A sparse correspondence matrix. A column is a track in a frame: frame * tracks + track.

    The slacks are what rows and columns lack of 1. A column of -1 is padding.
    """

    column: Int[Array, "rows candidates"]
    p: Float[Array, "rows candidates"]
    multiplier: Float[Array, " columns"]

    def by_column(self, values: Float[Array, "rows candidates ..."]) -> Float[Array, "columns ..."]:
        flat = values.reshape(-1, *values.shape[2:])
        return segment_sum(flat, jnp.maximum(self.column, 0).ravel(), len(self.multiplier))

    def entropy(self, rows: Float[Array, " rows"], columns: Float[Array, " columns"]) -> Float[Array, ""]:
        """The sum of M (log M - 1), slacks included, under weights for the rows and the columns."""

        def each(p: Array) -> Array:
            return xlogy(jnp.maximum(p, 0.0), jnp.maximum(p, 1e-30)) - p

        by_row = each(self.p).sum(axis=1) + each(1 - self.p.sum(axis=1))
        return jnp.sum(rows * by_row) + jnp.sum(columns * each(1 - self.by_column(self.p)))

    def assigned(self, costs: Float[Array, "rows candidates"], temperature: Float[Array, ""]) -> "Matches":
        """Softassign, on the matrix as a problem that has moves and no divisions."""
        (rows, candidates), columns = costs.shape, len(self.multiplier)
        allowed = jnp.append(self.column.T.ravel() >= 0, jnp.ones(rows + columns, dtype=bool))
        kinds, target = (Move(), Vanish(), Appear()), jnp.maximum(self.column, 0).T.ravel()
        incidence = Incidence(kinds, Slots(candidates, 0), target, None, {}, allowed, jnp.zeros(columns))
        blocks = incidence.collect([costs.T, jnp.zeros((1, rows)), jnp.zeros((1, columns))])
        scales = Scales(-self.multiplier / temperature, init_link_scales(incidence))
        swept = softassign(Entropy(damping=1.0), incidence, blocks, temperature, scales, SWEEPS)
        p = swept.assignments.move.T
        # Sweeps that stop early leave some columns above 1, where the price would turn into a reward.
        p /= gather_rows(jnp.maximum(self.by_column(p), 1.0), self.column)
        return Matches(self.column, p, -temperature * swept.scales.cell)


class Tracks(NamedTuple):
    """The points x with their frames, and the unknowns of Eq. 5.

    Attributes:
        y: every track's coordinates in every frame, whether or not it has a point there.
        maps: A, one for each frame but the last.
        points: L, a row for each point.
        siblings: N, a row for each track in each frame but the first; its columns lie a frame earlier.
    """

    x: Float[Array, "points dim"]
    frame: Int[Array, " points"]
    y: Float[Array, "frames tracks dim"]
    maps: Affine
    points: Matches
    siblings: Matches

    def mapped(self) -> Float[Array, "frames-1 tracks dim"]:
        return jax.vmap(lambda map, y: map(y))(self.maps, self.y[:-1])


class TrackEnergy(eqx.Module):
    """Eq. 5, with lengths in cell spacings.

    Attributes:
        sigma1, theta1: the scale of a point's distance from its track, and the reward for that match.
        sigma2: the scale of a track's step after the map.
        sigma3, theta2: the scale of a sibling's distance from its mapped mother, and the reward.
        forward: lambda in the weight exp(-lambda t), where t runs from 0 to 1 over the movie.
        rigidity: a penalty on each map's departure from the identity, which Eq. 5 lacks. It settles the
            maps of frames with too few cells to determine one.
        price: what a track pays for ending, and for starting other than as the sibling of one that goes on.
            0 is Eq. 5 as published. Keep it well under half of `theta1`, or a lone point earns no track.
    """

    sigma1: float = 0.15
    sigma2: float = 0.25
    sigma3: float = 0.7
    theta1: float = 16.0
    theta2: float = 0.5
    forward: float = 1.0
    rigidity: float = 1.0
    price: float = 0.0

    def _weights(self, tracks: Tracks) -> Float[Array, " frames"]:
        return jnp.exp(-self.forward * jnp.linspace(0, 1, len(tracks.y)))

    def by_term(self, tracks: Tracks) -> dict[str, Float[Array, ""]]:
        """The energy at temperature 0, by term."""
        (frames, count, dim), points, siblings = tracks.y.shape, tracks.points, tracks.siblings
        weight, mapped = self._weights(tracks), tracks.mapped()

        def squared(offset: Array, sigma: float) -> Array:
            return jnp.sum(offset**2, axis=-1) / (2 * sigma**2)

        def over_pairs(values: Array) -> Array:
            return jnp.sum(weight[:-1] * values.reshape(frames - 1, -1).sum(axis=1))

        to_track = tracks.x[:, None] - gather_rows(tracks.y.reshape(-1, dim), points.column)
        to_mother = tracks.y[1:].reshape(-1, 1, dim) - gather_rows(mapped.reshape(-1, dim), siblings.column)
        alive = points.by_column(points.p).reshape(frames, count)
        starts, ends = alive[1:] * (1 - alive[:-1]), alive[:-1] * (1 - alive[1:])
        born = jnp.sum(siblings.p * gather_rows((alive[:-1] * alive[1:]).ravel(), siblings.column), axis=1)
        matched = points.p * (squared(to_track, self.sigma1) - self.theta1)
        return {
            "points": jnp.sum(gather_rows(weight, tracks.frame)[:, None] * matched),
            "steps": over_pairs(squared(tracks.y[1:] - mapped, self.sigma2)),
            "siblings": over_pairs(siblings.p * (squared(to_mother, self.sigma3) - self.theta2)),
            "rigidity": self.rigidity * over_pairs(tracks.maps.coefficients**2) / 2,
            "price": self.price * over_pairs(ends + starts * (1 - born.reshape(starts.shape))),
        }

    def __call__(self, tracks: Tracks) -> Float[Array, ""]:
        return sum(self.by_term(tracks).values(), jnp.zeros(()))

    def barrier(self, tracks: Tracks) -> Float[Array, ""]:
        """The entropy terms of L and N, which the temperature multiplies."""
        weight, count = self._weights(tracks), tracks.y.shape[1]
        earlier = jnp.repeat(weight[:-1], count)
        points = tracks.points.entropy(gather_rows(weight, tracks.frame), jnp.repeat(weight, count))
        return points + tracks.siblings.entropy(earlier, earlier)

    @eqx.filter_jit
    def update_geometry(self, tracks: Tracks) -> Tracks:
        """The first half of Eq. 6: y from one sparse linear system, then each A by least squares."""
        (frames, count, dim), weight, siblings = tracks.y.shape, self._weights(tracks), tracks.siblings
        slope, curvature = jax.linearize(jax.grad(lambda y: self(tracks._replace(y=y))), tracks.y)
        alive = tracks.points.by_column(tracks.points.p).reshape(frames, count, 1)
        diagonal = weight[:, None, None] * (alive / self.sigma1**2 + 2 / self.sigma2**2)
        step, _ = jax.scipy.sparse.linalg.cg(
            curvature, -slope, tol=1e-4, maxiter=CONJUGATE_STEPS, M=lambda r: r / diagonal
        )
        y = tracks.y + step
        later, pull = y[1:].reshape(-1, dim), siblings.p / self.sigma3**2
        stiffness = 1 / self.sigma2**2 + siblings.by_column(pull)
        moment = later / self.sigma2**2 + siblings.by_column(pull[..., None] * later[:, None])
        maps = jax.vmap(lambda map, *data: map.fit(*data, self.rigidity))(
            tracks.maps,
            y[:-1],
            (moment / stiffness[:, None]).reshape(-1, count, dim),
            stiffness.reshape(-1, count),
        )
        return tracks._replace(y=y, maps=maps)

    @eqx.filter_jit
    def update_assignments(self, tracks: Tracks, temperature: Float[Array, ""]) -> Tracks:
        """The second half of Eq. 6: L with its multipliers, then N with its own."""
        weight, (frames, count, _) = self._weights(tracks), tracks.y.shape

        def assigned(tracks: Tracks, name: str, row_weight: Array) -> Matches:
            matches = getattr(tracks, name)
            costs = jax.grad(lambda p: self(tracks._replace(**{name: matches._replace(p=p)})))(matches.p)
            return matches.assigned(costs / row_weight[:, None], temperature)

        def half(parity: Array, tracks: Tracks) -> Tracks:
            # The price ties L to the frames either side, so even and odd frames take turns.
            old, new = tracks.points, assigned(tracks, "points", gather_rows(weight, tracks.frame))
            p = jnp.where(tracks.frame[:, None] % 2 == parity, new.p, old.p)
            turn = jnp.arange(frames * count) // count % 2 == parity
            return tracks._replace(
                points=Matches(old.column, p, jnp.where(turn, new.multiplier, old.multiplier))
            )

        tracks = jax.lax.fori_loop(0, 2, half, tracks)
        return tracks._replace(siblings=assigned(tracks, "siblings", jnp.repeat(weight[:-1], count)))
