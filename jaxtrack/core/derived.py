"""The features that are known before any link: each cell's shape and its position among the others."""

import math
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxtrack.core.arrays import TILE, gather_rows, squared_norm
from jaxtrack.core.features import FeatureLayout, Features, FeatureSpec
from jaxtrack.core.movie import MAX_RADIANS, MEASUREMENTS, Movie

Column = Float[Array, " cells"]
MAX_SPACING_RATIO = 9.0  # A cell's own spacing counts as at most this factor from its frame's.
REFERENCE_GROWTH = 0.05  # The population growth per frame at which `boom` is 0.


def _log_positive(values: Column) -> Column:
    return jnp.where(values > 0, jnp.log(jnp.where(values > 0, values, 1.0)), jnp.nan)


class _Inputs(Features):
    """The intermediate results that several derived features share."""

    def get_measurement(self, name: str) -> Column:
        return jnp.where(self.movie.is_real, self.movie.measurements[MEASUREMENTS.index(name)], jnp.nan)

    @cached_property
    def log_length(self) -> Column:
        return _log_positive(self.get_measurement("length"))

    @cached_property
    def log_width(self) -> Column:
        return _log_positive(self.get_measurement("width"))

    @cached_property
    def trends(self) -> tuple[Float[Array, "4 cells"], ...]:
        """Log size, width, intensity and texture about their means and trends; the latter's surprise and scale."""
        dim = self.movie.position.shape[1]
        size = self.log_length + (dim - 1) * self.log_width
        for name in ("area", "volume") if dim == 3 else ("volume", "area"):
            measured = _log_positive(self.get_measurement(name))
            size = jnp.where(jnp.isnan(measured).all(), size, measured)
        level, variation = (
            _log_positive(self.get_measurement(f"{name}_intensity")) for name in ("corrected", "std")
        )
        return jax.vmap(self._remove_trend)(jnp.stack([size, self.log_width, level, variation - level]))

    def _remove_trend(self, values: Column) -> tuple[Column, ...]:
        known = ~jnp.isnan(values)

        def average(each: Column) -> Array:
            return jnp.where(known, each, 0.0).sum() / jnp.maximum(known.sum(), 1)

        time = self.movie.broadcast_frames(self.movie.time)
        centred, time = (jnp.where(known, each - average(each), 0.0) for each in (values, time))
        residual = centred - time * jnp.sum(time * centred) / (jnp.sum(time * time) + 1.0)
        scale = jnp.maximum(1.1 * average(jnp.abs(residual)), 0.03)
        # Minus the log of a Student-t density with 6 degrees of freedom.
        surprise = 3.5 * jnp.log1p((residual / scale) ** 2 / 6) + jnp.log(scale) + 0.96
        return *(jnp.where(known, each, jnp.nan) for each in (centred, residual, surprise)), scale + 0 * time

    @cached_property
    def neighbour_offsets(
        self,
    ) -> tuple[Float[Array, "dim neighbours cells"], Float[Array, "neighbours cells"]]:
        return get_neighbour_offsets(self.movie, self.movie.position)

    def compute_log_spacing(self) -> Column:
        """From the ball that holds a cell's neighbours, averaged with its frame's mean; 0 for a lone cell."""
        movie, dim = self.movie, self.movie.position.shape[1]
        exists = movie.neighbours >= 0
        radius = jnp.where(exists, self.neighbour_offsets[1], 0.0).max(axis=0)
        ball = math.pi * (1 if dim == 2 else 4 / 3) / jnp.maximum(exists.sum(axis=0), 1)
        local = jnp.log(jnp.maximum(radius, 1e-4)) + jnp.log(ball) / dim
        weights = (radius > 1e-4).astype(radius.dtype)
        typical = movie.average_by(movie.frame, local, weights)
        limit = math.log(MAX_SPACING_RATIO)
        return typical + weights * jnp.clip(local - typical, -limit, limit) / 2

    def compute_axis(self) -> Float[Array, "cells 2"]:
        """Angles are in radians, or in degrees if any exceeds a full turn. 0 counts as missing."""
        angle = self.get_measurement("angle")
        known: Bool[Array, " cells"] = jnp.abs(angle) > 0
        angle = jnp.where(known, angle, 0.0)
        angle = jnp.where(jnp.abs(angle).max() > MAX_RADIANS, jnp.radians(angle), angle)
        return jnp.where(known, jnp.stack([jnp.cos(angle), jnp.sin(angle)]), jnp.nan).T

    def compute_border(self) -> Column:
        position = self.movie.position.T  # The padding repeats real positions.
        low, high = position.min(axis=1, keepdims=True), position.max(axis=1, keepdims=True)
        depth = jnp.where(high - low > 3, jnp.minimum(position - low, high - position), 1e3).min(axis=0)
        return jnp.exp(-2 * depth / self["spacing"])

    def compute_exposure(self) -> Column:
        offset, distance = self.neighbour_offsets
        direction = jnp.where(self.movie.neighbours >= 0, offset / distance, 0.0).mean(axis=1)
        return jnp.sqrt(squared_norm(direction) + 1e-12) - 0.25

    def compute_boom(self) -> Column:
        movie = self.movie
        counts = movie.sum_by(movie.frame, jnp.ones(()))
        change = jnp.where(jnp.arange(len(counts)) < movie.frame_count - 1, jnp.roll(counts, -1) - counts, 0)
        noise = 0.003 + 0.3 * jnp.abs(change).sum() / counts.sum()
        growth = jnp.maximum(change / jnp.maximum(counts, 1), 0) + noise
        return jnp.repeat(gather_rows(jnp.log(growth / REFERENCE_GROWTH), movie.frame), TILE)


def get_neighbour_offsets(
    movie: Movie, position: Float[Array, "cells dim"]
) -> tuple[Float[Array, "dim neighbours cells"], Float[Array, "neighbours cells"]]:
    """The vector from each cell to each of its neighbours, and its length; 1000 where there is no neighbour."""
    offset = jnp.stack([gather_rows(axis, movie.neighbours) - axis for axis in position.T])
    return offset, jnp.where(movie.neighbours >= 0, jnp.sqrt(squared_norm(offset) + 1e-12), 1e3)


def _declare_feature(name: str, function: object, description: str) -> FeatureSpec:
    return FeatureSpec(name, function, description=description)  # type: ignore[arg-type]


DERIVED_FEATURES = (
    _declare_feature(
        "position", lambda cells: cells.movie.position, "The detection, about the movie's centre."
    ),
    _declare_feature(
        "spacing",
        lambda cells: jnp.exp(cells["log_spacing"]),
        "The side of the square or cube that the cell has to itself.",
    ),
    _declare_feature("log_spacing", _Inputs.compute_log_spacing, "The log of `spacing`."),
    _declare_feature(
        "sparseness",
        lambda cells: cells["log_spacing"] - cells.movie.average_by(cells.movie.frame, cells["log_spacing"]),
        "The log of its spacing over its frame's.",
    ),
    _declare_feature(
        "nearest",
        lambda cells: jnp.log(jnp.clip(cells.neighbour_offsets[1][0] / cells["spacing"], 0.02, 3)),
        "The log of the distance to its nearest neighbour over its spacing.",
    ),
    _declare_feature(
        "log_size",
        lambda cells: cells.trends[0][0],
        "Log area or volume, about the movie's mean. Shape features are NaN if unknown.",
    ),
    _declare_feature("bulk", lambda cells: cells.trends[1][0], "Log size about its trend in time."),
    _declare_feature(
        "size_surprise", lambda cells: cells.trends[2][0], "Minus the log density of `bulk` among all cells."
    ),
    _declare_feature("girth", lambda cells: cells.trends[1][1], "Log width about its trend in time."),
    _declare_feature("girth_surprise", lambda cells: cells.trends[2][1], "Minus the log density of `girth`."),
    _declare_feature(
        "brightness",
        lambda cells: cells.trends[1][2],
        "Log `corrected_intensity`, averaged over channels, about its trend.",
    ),
    _declare_feature(
        "brightness_surprise", lambda cells: cells.trends[2][2], "Minus the log density of `brightness`."
    ),
    _declare_feature(
        "texture", lambda cells: cells.trends[1][3], "Log `std_intensity` less `brightness`, about its trend."
    ),
    _declare_feature(
        "elongation", lambda cells: cells.log_length - cells.log_width, "The log of length over width."
    ),
    _declare_feature("size_spread", lambda cells: cells.trends[3][0], "The scale of `bulk` in the movie."),
    _declare_feature("axis", _Inputs.compute_axis, "The unit vector of `angle`."),
    _declare_feature(
        "border", _Inputs.compute_border, "1 at the edge of the field of view, and 0 two spacings inside."
    ),
    _declare_feature(
        "exposure",
        _Inputs.compute_exposure,
        "How one-sided its neighbours are: about 0 within a tissue and 0.4 at its rim.",
    ),
    FeatureSpec(
        "division_penalty",
        lambda cells: cells.get_measurement("division_penalty"),
        0.0,
        "The table's column of this name: a cost in nats that `Division` adds to the cell's dividing.",
    ),
    _declare_feature(
        "boom", _Inputs.compute_boom, "The log of the population's growth to the next frame, over 5%."
    ),
)

# A table may lack the measurements behind these.
OPTIONAL_FEATURES = {
    "log_size": ("area", "volume", "length"),
    "girth": ("width",),
    "axis": ("angle",),
    "brightness": ("corrected_intensity",),
}


def find_blank_features(movie: Movie) -> tuple[str, ...]:
    """The optional features whose measurements are blank or 0 in every cell."""
    is_measured = dict(zip(MEASUREMENTS, (np.abs(movie.measurements) > 0).any(axis=1), strict=True))
    return tuple(
        name for name, sources in OPTIONAL_FEATURES.items() if not any(map(is_measured.get, sources))
    )


def get_derived_layout(dim: int) -> FeatureLayout:
    lengths = {"position": dim, "axis": 2}
    return FeatureLayout(tuple((spec.name, lengths.get(spec.name, 0)) for spec in DERIVED_FEATURES))


def compute_derived_features(movie: Movie) -> dict[str, Array]:
    """Every derived feature of every cell. Differentiable by the movie's positions and measurements."""
    return _Inputs(movie, DERIVED_FEATURES, {}).evaluate_all()
