"""The staggered measures of one track, in pure JAX: `jit`, `vmap` and `grad` apply."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxtrack.errors import InputError, unknown
from jaxtrack.motility.segments import Each, Measure, Named, at_rest, evaluate, extend, named, norm

Points = Float[Array, "points dim"] | Float[np.ndarray, "points dim"]
Mask = Bool[Array, " points"] | Bool[np.ndarray, " points"]
Steps = Float[Array, "steps dim"]
Count = Int[Array, ""]
MAX_MATRIX = 10_000  # points; five such matrices take 2 GB


class Measures(eqx.Module):
    """An array for each measure, as an attribute or by name. `prolateness` is None in 2D.

    Attributes:
        confinement: The confinement ratio: displacement over path length.
        asphericity: How far the gyration ellipsoid is from a sphere.
        outreach: The outreach ratio: the largest distance between two points over path length.
        displacement: The displacement ratio: displacement over that largest distance.
        extra: The arrays of further measures, by name.
    """

    confinement: Array
    asphericity: Array
    outreach: Array
    displacement: Array
    prolateness: Array | None
    extra: dict[str, Array]

    def __getitem__(self, name: str) -> Array:
        fields = vars(self) | self.extra
        found = {key: value for key, value in fields.items() if eqx.is_array(value)}
        if name not in found:
            raise unknown("measure", name, found)
        return found[name]


def staggered(
    points: Points, extra: Mapping[str, Measure] | None = None, *, mask: Mask | None = None
) -> Measures:
    """The symmetric N x N matrices of a track of N + 1 points.

    Entry (n, m) measures the segment from point m to point n + 1, so the diagonal holds single steps.
    A segment that does not move is NaN; gradients stay finite.

    Args:
        points: in order, with 2 or 3 coordinates. NumPy input is differenced in its own precision, so it
            may lie far from the origin.
        extra: your own measures by name, each a JAX function of one `Segment`.
        mask: true for the points that exist, so that padded tracks batch under `vmap`. The result is that of
            `points[mask]`, padded with NaN at the end. The other points may hold anything, and get zero gradient.
    """
    if len(points) > MAX_MATRIX:
        raise InputError(f"matrices are limited to {MAX_MATRIX:,} points; `averages` takes longer tracks")
    return _apply(_matrices, points, extra, mask)


def averages(
    points: Points, extra: Mapping[str, Measure] | None = None, *, mask: Mask | None = None
) -> Measures:
    """The mean of each matrix of `staggered` over the segments that move (Eq. 22), in O(N) memory.

    `points`, `extra` and `mask` are as in `staggered`.
    """
    return _apply(_averages, points, extra, mask)


def linear(
    points: Points, extra: Mapping[str, Measure] | None = None, *, mask: Mask | None = None
) -> Measures:
    """The first column of each matrix of `staggered`: from the first point to each later one.

    `points`, `extra` and `mask` are as in `staggered`.
    """
    return _apply(_linear, points, extra, mask)


def _apply(
    form: Callable[[Steps, Count, Named], dict[str, Array]],
    points: Points,
    extra: Mapping[str, Measure] | None,
    mask: Mask | None,
) -> Measures:
    on_device = isinstance(points, jax.Array) or isinstance(mask, jax.Array)
    path = jnp.asarray(points) if on_device else np.asarray(points, dtype=float)
    if path.ndim != 2 or path.shape[1] not in (2, 3) or len(path) < 2:
        raise InputError(f"a track needs two or more rows of 2 or 3 coordinates, not the shape {path.shape}")
    if not jnp.issubdtype(path.dtype, jnp.floating):
        path = path.astype(float)
    size = len(path) - 1
    steps, count = (path[1:] - path[:-1], size) if mask is None else _get_masked_steps(path, mask)
    if not on_device:
        if not np.isfinite(steps).all():
            is_invalid = ~np.isfinite(path).all(axis=1) & np.asarray(True if mask is None else mask)
            raise InputError(f"point {np.argmax(is_invalid) + 1} of the track is not finite")
        # A loop over tracks of many lengths then compiles a few shapes.
        block = max(64, 1 << max(size.bit_length() - 2, 0))
        steps = np.pad(steps, ((0, -size % block), (0, 0)))
    values = form(jnp.asarray(steps), jnp.asarray(count), named(path.shape[1], extra))
    values = {name: value[(slice(size),) * value.ndim] for name, value in values.items()}
    own: dict[str, Any] = {name: values.pop(name, None) for name, _ in named(3)}
    return Measures(**own, extra=values)


def _get_masked_steps(path: Any, mask: Mask) -> tuple[Any, Any]:
    """The steps of `path[mask]`, padded with zeros, and their number; in JAX or NumPy, as `path` is."""
    xp = path.__array_namespace__()
    mask = xp.asarray(mask)
    if mask.shape != path.shape[:1] or mask.dtype != bool:
        raise InputError(f"mask must be {len(path)} booleans, not {mask.dtype} of the shape {mask.shape}")
    packed = xp.where(mask[:, None], path, 0)[xp.argsort(~mask, stable=True)]
    count = mask.sum() - 1
    return xp.where(xp.arange(len(path) - 1)[:, None] < count, packed[1:] - packed[:-1], 0), count


def _by_lag(
    steps: Steps,
    count: Count,
    measures: Named,
    keep: Callable[[dict[str, Each], Bool[Array, " steps"]], PyTree],
) -> PyTree:
    """Walk the diagonals outwards, and stack `keep(values, moved)` of each. Only `count` steps are real."""
    size = len(steps)
    padded = tuple(jnp.pad(steps, ((0, size), (0, 0))).T)
    lengths = norm(padded)
    one = tuple(jnp.ones(size, steps.dtype) for _ in padded)
    stand_in = extend(at_rest(one), one, norm(one), one[0])

    @jax.checkpoint
    def grow(segments: PyTree, lag: Count) -> tuple[PyTree, PyTree]:
        *step, length = (jax.lax.dynamic_slice_in_dim(part, lag, size) for part in (*padded, lengths))
        segments = extend(segments, tuple(step), length, jnp.roll(segments.diameter, -1))
        moved = (segments.length != 0) & (jnp.arange(size) + lag < count)
        # No measure ever sees a segment at rest, so none needs to guard its gradient against 0 / 0.
        safe = jax.tree.map(
            lambda own, other: jnp.where(moved, own, other) if own.ndim else own, segments, stand_in
        )
        return segments, keep(evaluate(measures, safe), moved)

    return jax.lax.scan(grow, at_rest(one), jnp.arange(size))[1]


def _blanked(values: dict[str, Each], moved: Bool[Array, " steps"]) -> dict[str, Each]:
    return {name: jnp.where(moved, value, jnp.nan) for name, value in values.items()}


@eqx.filter_jit
def _matrices(steps: Steps, count: Count, measures: Named) -> dict[str, Array]:
    n, m = jnp.indices((len(steps), len(steps)), sparse=True)
    diagonals = _by_lag(steps, count, measures, _blanked)
    return {name: value[jnp.abs(n - m), jnp.minimum(n, m)] for name, value in diagonals.items()}


@eqx.filter_jit
def _linear(steps: Steps, count: Count, measures: Named) -> dict[str, Array]:
    def first(values: dict[str, Each], moved: Bool[Array, " steps"]) -> dict[str, Array]:
        return {name: value[0] for name, value in _blanked(values, moved).items()}

    return _by_lag(steps, count, measures, first)


@eqx.filter_jit
def _averages(steps: Steps, count: Count, measures: Named) -> dict[str, Array]:
    def total(values: dict[str, Each], moved: Bool[Array, " steps"]) -> tuple[dict[str, Array], Array]:
        return {name: jnp.sum(value, where=moved) for name, value in values.items()}, moved.sum()

    sums, counts = _by_lag(steps, count, measures, total)
    weight = jnp.where(jnp.arange(len(steps)) == 0, 1.0, 2.0)  # the matrices are symmetric
    entries = jnp.sum(weight * counts)
    means = {name: jnp.sum(weight * value) / jnp.maximum(entries, 1) for name, value in sums.items()}
    return _blanked(means, entries > 0)
