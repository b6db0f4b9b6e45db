"""The context features: what one pass tells the next about each cell's past, future and surroundings.

A cell's own outgoing link never enters its features of the past, nor its own incoming link those of the future,
so no link can confirm itself.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from operator import attrgetter

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtrack.core.arrays import fill_missing, gather_rows
from jaxtrack.core.features import FeatureLayout, Features, FeatureSpec
from jaxtrack.core.movie import SIGN_COUNT, Movie
from jaxtrack.pipeline.beliefs import LinkSummary
from jaxtrack.pipeline.config import ContextParameters
from jaxtrack.pipeline.motion import Column, Motion

MAX_LOG_GROWTH = 0.7  # A frame's change of log size counts as at most a doubling.
MIN_SIGN_SCALE, MAX_SIGN = 0.03, 4.0  # Of a sign of mitosis: as a log ratio, and in its deviations.
SIGN_FEATURES = ("mother_signs", "daughter_signs")
VECTOR_FEATURES = ("came", "goes", "lead", "lag", "shift", "local_flow")


def _find_ends(step: Int[Array, " cells"], is_linked: Array) -> Int[Array, " cells"]:
    """Where following `step` from each cell ends, by pointer doubling."""
    start = jnp.where(is_linked, step, jnp.arange(len(step)))

    def double(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return gather_rows(carry[0], carry[0]), carry[0]

    return jax.lax.while_loop(lambda carry: jnp.any(carry[0] != carry[1]), double, (start, start - 1))[0]


class _Growth:
    """The usual growth of log size, and each cell's excess over it."""

    def __init__(
        self, links: LinkSummary, elapsed: Array, cells: Mapping[str, Array], parameters: ContextParameters
    ) -> None:
        change = gather_rows(cells["log_size"], links.target) - cells["log_size"]
        weight = jnp.where(jnp.isnan(change), 0, links.links.single)
        mass = weight.sum(axis=0)
        own = jnp.sum(
            weight * jnp.clip(fill_missing(change) / elapsed, -MAX_LOG_GROWTH, MAX_LOG_GROWTH), axis=0
        ) / (mass + 1e-6)
        pooled = links.movie.average_by(links.movie.patch, own, mass, parameters.growth_prior_count)
        self.growth = jnp.where(mass.any(), pooled, cells["growth"])
        excess = mass * (own - self.growth)
        earlier = links.get_earlier(excess)
        self.grew = earlier + parameters.growth_decay * links.get_earlier(earlier)
        self.will_grow = excess + parameters.growth_decay * links.get_later(excess)


def _compute_signs(links: LinkSummary, look: Column) -> Float[Array, "2 2 cells"]:
    """For a mother and for a newborn, the change and the level of `look`, standardised; NaN where unknown."""
    is_known, level = ~jnp.isnan(look), fill_missing(look)
    index, weight = (
        jnp.stack([links.before, links.after]),
        jnp.stack([links.sure_before, links.sure_after]),
    )

    def get_adjacent(values: Float[Array, "2 cells"]) -> Float[Array, "2 cells"]:
        """Row 0 from the frame before, and row 1 from the frame after."""
        return jnp.take_along_axis(values, index, axis=1, mode="clip") * weight

    # The change is from the same cell's mean over three frames, which are earlier for a mother.
    difference = (gather_rows(level, index) - level) * weight
    change = -(3 * difference + get_adjacent(2 * difference + get_adjacent(difference))) / 3
    signs = jnp.concatenate([change, level[None]])
    is_valid = is_known & jnp.concatenate([(weight > 0.5) & gather_rows(is_known, index), is_known[None]])
    scale = jnp.sqrt(jnp.sum(is_valid * signs**2, axis=1) / (is_valid.sum(axis=1) + 1e-6) + MIN_SIGN_SCALE**2)
    signs = jnp.where(is_valid, jnp.clip(signs / scale[:, None], -MAX_SIGN, MAX_SIGN), jnp.nan)
    return jnp.stack([signs[::2], signs[1:]])


class _Phase:
    """Where each cell stands between the start and the end of its track."""

    def __init__(self, links: LinkSummary, parameters: ContextParameters) -> None:
        movie, time = links.movie, links.movie.broadcast_frames(links.movie.time)
        first, last = (
            _find_ends(links.before, links.sure_before > 0.5),
            _find_ends(links.after, links.sure_after > 0.5),
        )
        age, remaining = time - gather_rows(time, first), gather_rows(time, last) - time
        splits, ends = links.links.splits, links.links.ends
        cycle = (
            parameters.cycle_fraction * (jnp.sum(movie.interval * movie.is_source) + 20) / (splits.sum() + 1)
        )
        duration, born = parameters.phase_duration * cycle, gather_rows(links.born, first)
        self.age, self.remaining, self.birth_seen, self.division_seen = (
            age,
            remaining,
            born,
            gather_rows(splits, last),
        )
        self.log_cycle, self.progress = (
            jnp.full_like(age, jnp.log(cycle)),
            time / jnp.maximum(time.max(), 1) - 0.5,
        )
        self.youth = born * jnp.exp(-((age / duration) ** 2))
        self.ripeness = born * jnp.minimum((age + 1) / cycle, 2)
        self.soon = self.division_seen * jnp.exp(-((remaining / duration) ** 2))
        self.history = 1 - gather_rows(links.orphan, first) * jnp.exp(-age / parameters.track_memory)
        self.future = 1 - gather_rows(ends, last) * jnp.exp(-remaining / parameters.track_memory)


class _Inputs(Features):
    """The intermediate results that several context features share."""

    def __init__(
        self,
        links: LinkSummary,
        previous: Mapping[str, Array],
        parameters: ContextParameters,
        has_images: bool,
    ) -> None:
        super().__init__(links.movie, CONTEXT_FEATURES, {})
        self.links, self.previous, self.parameters, self.has_images = links, previous, parameters, has_images

    @cached_property
    def motion(self) -> Motion:
        return Motion(self.links, self.previous, self.parameters)

    @cached_property
    def size(self) -> _Growth:
        return _Growth(self.links, self.motion.elapsed, self.previous, self.parameters)

    @cached_property
    def signs(self) -> Float[Array, "2 signs cells"]:
        if not self.has_images:
            return jnp.full((2, SIGN_COUNT, len(self.movie.rows)), jnp.nan, float)
        looks = jnp.stack([self.previous["brightness"], self.previous["texture"]])
        return jax.vmap(partial(_compute_signs, self.links), out_axes=1)(looks).reshape(2, SIGN_COUNT, -1)

    @cached_property
    def phase(self) -> _Phase:
        return _Phase(self.links, self.parameters)

    @property
    def is_sterile(self) -> Column:
        """Whether new cells come from out of focus rather than from divisions, by all of these signs.

        Sizes cannot show halving. Few new cells add to the population. Many lasting tracks start inside the field.
        Newborn cells are not clearly less likely to divide than others, though there are enough to tell.
        """
        movie, cells, parameters = self.movie, self.previous, self.parameters
        splits, youth = self["splits"], self["youth"] * movie.is_source
        counts = movie.sum_by(movie.frame, jnp.ones(()))
        time, is_frame = jnp.arange(len(counts)) - (movie.frame_count - 1) / 2, counts > 0
        growth = jnp.sum(time * counts) / (jnp.sum(is_frame * time**2) + 1e-6) * (movie.frame_count - 1)
        entries = jnp.sum(self["orphan"] * self["future"] * (1 - cells["border"]))
        expected = splits.sum() * youth.sum() / jnp.maximum(movie.is_source.sum(), 1)
        signs = [
            jnp.isnan(cells["log_size"]).all(),
            growth < parameters.max_sterile_growth * jnp.sum(splits + self["orphan"]),
            entries > parameters.min_sterile_entries * (splits.sum() + 10),
            expected - jnp.sum(splits * youth) < parameters.refractory_deviations * jnp.sqrt(expected + 1),
            (expected > parameters.refractory_deviations**2) | cells["sterile"].any(),
            cells["history"].any(),  # The first pass has no links across gaps, so it finds too many entries.
        ]
        return jnp.full_like(splits, jnp.stack(signs).all())

    @property
    def splits_nearby(self) -> Column:
        return self.motion.average_neighbours(self["born"] + self["splits"], jnp.ones_like(self["born"]))


def _declare_feature(name: str, source: str, description: str) -> FeatureSpec:
    """A feature that is the attribute at the path `source` of `_Inputs`."""
    return FeatureSpec(name, lambda inputs: attrgetter(source)(inputs).T, 0.0, description)


CONTEXT_FEATURES = (
    _declare_feature("born", "links.born", "Past: the probability that the cell has just been born."),
    _declare_feature("splits", "links.links.splits", "Future: the probability that it is about to divide."),
    _declare_feature("orphan", "links.orphan", "Past: the probability that it has no parent."),
    _declare_feature("dies", "links.links.ends", "Future: the probability that it has no successor."),
    _declare_feature("sure_before", "links.sure_before", "Past: the probability of its likeliest move in."),
    _declare_feature("sure_after", "links.sure_after", "Future: the probability of its likeliest move out."),
    _declare_feature("youth", "phase.youth", "Past: 1 at birth, fading to 0 within the cell cycle."),
    _declare_feature("soon", "phase.soon", "Future: 1 at a division, and 0 long before it."),
    _declare_feature(
        "ripeness", "phase.ripeness", "Past: its age in cell cycles; 0 if its birth was not seen."
    ),
    _declare_feature(
        "history", "phase.history", "Past: 0 where its track begins unexplained, rising to 1 in a few frames."
    ),
    _declare_feature(
        "future", "phase.future", "Future: 0 where its track ends unexplained, and 1 a few frames before."
    ),
    _declare_feature("age", "phase.age", "Past: the time since its track began."),
    _declare_feature(
        "birth_seen", "phase.birth_seen", "Past: the probability that its track began with a division."
    ),
    _declare_feature("remaining", "phase.remaining", "Future: the time until its track ends."),
    _declare_feature(
        "division_seen", "phase.division_seen", "Future: the probability that its track ends with a division."
    ),
    _declare_feature(
        "log_cycle",
        "phase.log_cycle",
        "The log of the cell cycle, as the movie's rate of divisions suggests.",
    ),
    _declare_feature(
        "progress", "phase.progress", "The time, from -0.5 in the first frame to 0.5 in the last."
    ),
    _declare_feature("came", "motion.came", "Past: its velocity relative to the map, on the way in."),
    _declare_feature("goes", "motion.goes", "Future: its velocity relative to the map, on the way out."),
    _declare_feature(
        "lead", "motion.lead", "Past: the step beyond the map that its neighbours and earlier steps predict."
    ),
    _declare_feature("lag", "motion.lag", "Future: the step into it that its later steps predict."),
    _declare_feature(
        "restless_before", "motion.restless_before", "Past: how much more than others it moved, as a log."
    ),
    _declare_feature(
        "restless_after", "motion.restless_after", "Future: how much more than others it will move, as a log."
    ),
    _declare_feature("grew", "size.grew", "Past: how much more than others it grew."),
    _declare_feature("will_grow", "size.will_grow", "Future: how much more than others it will grow."),
    FeatureSpec(
        "mother_signs",
        lambda inputs: inputs.signs[0].T,
        description="Past: the recent change and the level of its `brightness`, then of its `texture`; standardised.",
    ),
    FeatureSpec(
        "daughter_signs",
        lambda inputs: inputs.signs[1].T,
        description="Future: the same, from its next frames.",
    ),
    _declare_feature(
        "log_motility", "motion.log_motility", "The log of the usual unexplained step around it."
    ),
    _declare_feature("jitter", "motion.jitter", "The noise of a detection's position."),
    _declare_feature("growth", "size.growth", "The usual change of log size in a frame."),
    _declare_feature(
        "restless_nearby", "motion.restless_nearby", "How much more than others its neighbours move."
    ),
    _declare_feature("splits_nearby", "splits_nearby", "The share of its neighbours that are dividing."),
    _declare_feature(
        "sterile", "is_sterile", "1 if the whole movie shows that its cells do not divide, else 0."
    ),
    _declare_feature("shift", "motion.shift", "Its expected step when the pass began."),
    _declare_feature("local_flow", "motion.local_flow", "The step that the map and its neighbours predict."),
)


def get_context_layout(dim: int) -> FeatureLayout:
    lengths = dict.fromkeys(VECTOR_FEATURES, dim) | dict.fromkeys(SIGN_FEATURES, SIGN_COUNT)
    return FeatureLayout(tuple((spec.name, lengths.get(spec.name, 0)) for spec in CONTEXT_FEATURES))


def compute_context(
    links: LinkSummary, previous: Mapping[str, Array], parameters: ContextParameters, has_images: bool
) -> dict[str, Array]:
    """The context after a pass. `previous` holds the derived features and the context that the pass read."""
    return _Inputs(links, previous, parameters, has_images).evaluate_all()


def init_context(
    movie: Movie,
    derived: Mapping[str, Array],
    field: Float[Array, "cells dim"],
    motility: Float[Array, " tiles"],
    parameters: ContextParameters,
) -> dict[str, Array]:
    """The context before any pass: neutral values, each frame's `motility` in spacings, and growth from total size.

    `field` is the initial maps' displacement.
    """
    motility = jnp.log(movie.broadcast_frames(motility))
    motility = movie.average_by(movie.patch, motility, 1.0 * movie.is_source, parameters.motility_prior_count)
    total = jnp.log(movie.sum_by(movie.frame, jnp.exp(fill_missing(derived["log_size"]))) + 1e-9)
    rate = jnp.where(
        movie.is_source, movie.broadcast_frames(jnp.roll(total, -1) - total) / movie.interval, 0.0
    )
    zeros = jnp.zeros(movie.rows.shape)
    lengths = dict(get_context_layout(field.shape[1]).entries)
    neutral = {
        spec.name: jnp.full(
            (len(zeros), lengths[spec.name])[: 1 + bool(lengths[spec.name])], spec.neutral, float
        )
        for spec in CONTEXT_FEATURES
    }
    return neutral | {
        "shift": field,
        "local_flow": field,
        "log_motility": motility + derived["log_spacing"] - derived["sparseness"],
        "growth": zeros + jnp.clip(rate.sum() / jnp.maximum(movie.is_source.sum(), 1), 0, MAX_LOG_GROWTH),
        "jitter": zeros + parameters.min_motility,
    }
