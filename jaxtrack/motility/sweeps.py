"""All segments of many tracks at once, in arrays of one shape.

A tile holds `width` tracks with their steps interleaved: step n of track i lies at n * width + i.
Any run of `lanes` entries is then a few consecutive steps of all its tracks. A sweep takes such a run
as the starts of segments and extends them together, a step at a time, so that they stay in the cache.
`width` and the number of steps are data, not shapes: one compiled program serves thousands of short
tracks side by side, or a few long ones with many starts each.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxtrack.motility.segments import Each, Named, at_rest, evaluate, extend, norm, turn

Index = Int[Array, ""]
Flat = Float[Array, " entries"]
# Names of what sweeps give beside the measures. The space keeps them apart from users' names.
MOVED, PATH, TURNED, TURNS, BEGUN, ENDED = " moved", " path", " turned", " turns", " begun ", " ended "


class Tile(NamedTuple):
    """Interleaved tracks. A step beyond its track's end is NaN, and so is every segment that reaches it."""

    steps: Float[Array, "dim runs lanes"]
    width: Index  # a power of two
    longest: Index  # steps in the longest track
    reach: Index  # steps in the longest segment wanted

    @property
    def runs(self) -> Index:
        """How many runs of `lanes` entries hold steps. At least one more follows them."""
        return -(-self.longest * self.width // self.steps.shape[-1])


def _read(flat: Flat, at: Index, lanes: int) -> Each:
    return jax.lax.dynamic_slice(flat, (at,), (lanes,), allow_negative_indices=False)


def _write(flat: Flat, at: Index, run: Each) -> Flat:
    return jax.lax.dynamic_update_slice(flat, run, (at,), allow_negative_indices=False)


def _sweep(
    measures: Named,
    tile: Tile,
    note: Callable[[PyTree, dict[str, Each], Array, Index, Index], PyTree],
    blank: PyTree,
) -> PyTree:
    """Visit every segment, later starts first, with `note(notes, values, moved, lag, at)`.

    `lag` counts a segment's steps after its first, and `at` is where in the tile its last step lies.
    """
    lanes = tile.steps.shape[-1]
    steps = tuple(part.ravel() for part in tile.steps)
    lengths = norm(steps)
    starts = lanes // tile.width

    def from_run(done: Index, state: PyTree) -> PyTree:
        run = tile.runs - 1 - done

        def grow(lag: Index, state: PyTree) -> PyTree:
            # By last step, `diameters` holds those of the segments that start one point later.
            segments, diameters, notes = state
            at = run * lanes + lag * tile.width
            *step, length, rest = (_read(flat, at, lanes) for flat in (*steps, lengths, diameters))
            segments = extend(segments, tuple(step), length, rest)
            values = evaluate(measures, segments) | {MOVED: jnp.ones_like(length)}
            notes = note(notes, values, segments.length > 0, lag, at)
            return segments, _write(diameters, at, segments.diameter), notes

        lags = jnp.minimum(tile.longest - run * starts, tile.reach)
        return jax.lax.fori_loop(0, lags, grow, (at_rest(tuple(tile.steps[:, 0])), *state))[1:]

    return jax.lax.fori_loop(0, tile.runs, from_run, (jnp.zeros_like(lengths), blank))[1]


def _zeros(measures: Named, size: int) -> dict[str, Array]:
    return {name: jnp.zeros(size, jnp.float32) for name in (*dict(measures), MOVED)}


def totals(measures: Named, tile: Tile) -> dict[str, Each]:
    """By lane: half the sum of each matrix and of its entries that move; the path length; the turns."""
    return _sum_segments(measures, tile, lambda lag: 1)


def window_totals(measures: Named, tile: Tile) -> dict[str, Each]:
    """As `totals`, with each lag weighted as in the matrix of a track of `tile.reach` steps.

    The weighted mean then has the same expectation for a track of any greater length.
    """
    member = jnp.arange(tile.steps.shape[-1]) % tile.width
    step_count = jax.ops.segment_sum(jnp.isfinite(tile.steps[0]).sum(axis=0), member, len(member))[member]
    window = jnp.minimum(step_count, tile.reach)
    return _sum_segments(measures, tile, lambda lag: (window - lag) / jnp.maximum(step_count - lag, 1))


def _sum_segments(measures: Named, tile: Tile, get_weight: Callable[[Index], ArrayLike]) -> dict[str, Each]:
    def note(sums: PyTree, values: dict[str, Each], moved: Array, lag: Index, at: Index) -> PyTree:
        weight = (jnp.where(lag == 0, 0.5, 1) * get_weight(lag)).astype(jnp.float32)
        return jax.tree.map(lambda total, value: total + jnp.where(moved, value, 0) * weight, sums, values)

    def along(run: Index, sums: dict[str, Each]) -> dict[str, Each]:
        step, after = (
            tuple(_read(flat, run * lanes + on, lanes) for flat in flats) for on in (0, tile.width)
        )
        length, angle = norm(step), turn(step, after)
        parts = {
            PATH: jnp.where(length > 0, length, 0),
            TURNED: jnp.where(angle >= 0, angle, 0),
            TURNS: angle >= 0,
        }
        return jax.tree.map(jnp.add, sums, parts)

    lanes, flats = tile.steps.shape[-1], tuple(part.ravel() for part in tile.steps)
    plain = dict.fromkeys((PATH, TURNED, TURNS), jnp.zeros(lanes, jnp.float32))
    return _sweep(measures, tile, note, _zeros(measures, lanes)) | jax.lax.fori_loop(
        0, tile.runs, along, plain
    )


def from_first(measures: Named, tile: Tile) -> dict[str, Flat]:
    """By step: each measure of the segment from the track's first point to that step's end."""

    def note(found: PyTree, values: dict[str, Each], moved: Array, lag: Index, at: Index) -> PyTree:
        # Of all segments that end with a step, the one from the first point is written last.
        return jax.tree.map(
            lambda flat, value: _write(flat, at, jnp.where(moved, value, jnp.nan)), found, values
        )

    return _sweep(measures, tile, note, _zeros(measures, tile.steps[0].size))


def by_ends(measures: Named, tile: Tile) -> dict[str, Flat]:
    """By step: sums over the segments of two or more steps that begin with it, and that end with it."""

    def note(sums: PyTree, values: dict[str, Each], moved: Array, lag: Index, at: Index) -> PyTree:
        def add(flats: dict[str, Flat], at: Index) -> dict[str, Flat]:
            return {
                name: _write(
                    flats[name], at, _read(flats[name], at, len(value)) + jnp.where(counted, value, 0)
                )
                for name, value in values.items()
            }

        counted = moved & (lag > 0)
        return add(sums[0], at - lag * tile.width), add(sums[1], at)

    zeros = _zeros(measures, tile.steps[0].size)
    sums = zip((BEGUN, ENDED), _sweep(measures, tile, note, (zeros, zeros)), strict=True)
    return {end + name: flat for end, flats in sums for name, flat in flats.items()}
