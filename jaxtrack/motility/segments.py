"""A segment of a track, how it grows by one step, and the measures of Mokhtari et al. 2013 on it."""

import math
from collections.abc import Callable, Mapping
from itertools import combinations_with_replacement
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.errors import InputError

# One number for each segment. Vectors and tensors are tuples of these, which XLA fuses far better
# than arrays with a short axis.
Each = Float[Array, "*segments"]
Vector = tuple[Each, ...]

RATIOS = ("confinement", "asphericity", "outreach", "displacement")


class Segment(eqx.Module):
    """Consecutive points of a track, summed up in a few numbers. A staggered measure is a function of one.

    Attributes:
        steps: how many steps it has, one fewer than its points.
        length: the length of the path along it (Eq. 10).
        distance: from its first point to its last.
        diameter: the largest distance between any two of its points (Eq. 13).
    """

    steps: Float[Array, ""]
    length: Each
    distance: Each
    diameter: Each
    _net: Vector
    _lead: Vector  # the last point, seen from the centroid of the points before it
    _scatter: Vector  # sums of products about the centroid: xx, xy, (xz), yy, (yz, zz)

    @property
    def vector(self) -> Float[Array, " dim"]:
        """From the first point to the last (Eq. 9)."""
        return jnp.stack(self._net)

    @property
    def gyration(self) -> Float[Array, "dim dim"]:
        """The covariance of the points (Eq. 4)."""
        axes = range(len(self._net))
        entry = dict(zip(combinations_with_replacement(axes, 2), self._scatter, strict=True))
        return jnp.array([[entry[min(i, j), max(i, j)] for j in axes] for i in axes]) / (self.steps + 1)


Measure = Callable[[Segment], Float[Array, ""]]
Named = tuple[tuple[str, Measure], ...]


@jax.custom_jvp
def _root(square: Each) -> Each:
    """The square root, with slope zero at zero, so that a cell at rest leaves gradients finite."""
    return jnp.sqrt(square)


@_root.defjvp
def _root_jvp(primals: tuple[Each], tangents: tuple[Each]) -> tuple[Each, Each]:
    root = _root(*primals)
    return root, tangents[0] * jnp.where(root > 0, 0.5 / jnp.where(root > 0, root, 1), 0)


def norm(vector: Vector) -> Each:
    """The length of a vector."""
    return _root(sum(part * part for part in vector))


def turn(step: Any, after: Any) -> Any:
    """Degrees between two steps, in JAX or NumPy; NaN if either is at rest. Accurate near 0 and 180 too."""
    xp = step[0].__array_namespace__()
    one, other = (1 / xp.sqrt(sum(part * part for part in vector)) for vector in (step, after))
    apart = sum((a * one - b * other) ** 2 for a, b in zip(step, after, strict=True))
    along = sum((a * one + b * other) ** 2 for a, b in zip(step, after, strict=True))
    # XLA's arc tangent is not vectorised. For an eighth of the angle, its series is good to 1e-8.
    quarter = xp.sqrt(apart) / (2 + xp.sqrt(along))
    eighth = quarter / (1 + xp.sqrt(1 + quarter * quarter))
    series = 0.0
    for odd in range(17, 0, -2):
        series = 1 / odd - eighth * eighth * series
    return xp.minimum(eighth * series * (8 * 180 / math.pi), 180)


def at_rest(like: Vector) -> Segment:
    """Segments of a single point, one for each entry of the steps `like`."""
    zero, dim = jnp.zeros_like(like[0]), len(like)
    none = jnp.zeros((), zero.dtype)
    return Segment(none, zero, zero, zero, (zero,) * dim, (zero,) * dim, (zero,) * (dim * (dim + 1) // 2))


def extend(segment: Segment, step: Vector, step_length: Each, rest: Each) -> Segment:
    """The segment one step longer. `rest` is the diameter of that longer segment less its first point.

    The scatter follows Welford's recurrence, written in steps alone. No position enters, so float32 is
    as good far from the origin, or late in a long track, as anywhere else.
    """
    n = segment.steps
    net = tuple(a + b for a, b in zip(segment._net, step, strict=True))
    lead = tuple(a * (n / (n + 1)) + b for a, b in zip(segment._lead, step, strict=True))
    pairs = zip(segment._scatter, combinations_with_replacement(lead, 2), strict=True)
    scatter = tuple(total + a * b * ((n + 1) / (n + 2)) for total, (a, b) in pairs)
    distance = norm(net)
    diameter = _larger(_larger(segment.diameter, rest), distance)
    return Segment(n + 1, segment.length + step_length, distance, diameter, net, lead, scatter)


def _larger(a: Each, b: Each) -> Each:
    """One instruction on a CPU, where `jnp.maximum` takes several to pass on NaN."""
    return jnp.where(a > b, a, b)


def confinement(segment: Segment) -> Each:
    """Eq. 11: 1 for a straight path, 0 for one that ends where it began."""
    return segment.distance / segment.length


def outreach(segment: Segment) -> Each:
    """Eq. 15: how much of the path went into its widest span."""
    return segment.diameter / segment.length


def displacement(segment: Segment) -> Each:
    """Eq. 14: how near the ends are to being the two points furthest apart."""
    return segment.distance / segment.diameter


def _shape(segment: Segment) -> Vector:
    """The gyration tensor over its trace, which frees it of the unit of length, less its isotropic part."""
    dim = len(segment._net)
    diagonal = [i == j for i, j in combinations_with_replacement(range(dim), 2)]
    entries = list(zip(segment._scatter, diagonal, strict=True))
    scale = 1 / sum(entry for entry, on in entries if on)
    return tuple(entry * scale - 1 / dim if on else entry * scale for entry, on in entries)


def asphericity(segment: Segment) -> Each:
    """Eq. 6: 1 for points on a line, 0 for a round cloud. A squared norm, so it needs no eigenvalues."""
    if len(segment._net) == 2:
        xx, xy, _ = _shape(segment)
        return 4 * (xx * xx + xy * xy)
    xx, xy, xz, yy, yz, zz = _shape(segment)
    return 3 * (xy * xy + xz * xz + yz * yz + zz * zz - xx * yy)


def prolateness(segment: Segment) -> Each:
    """Eq. 8, in 3D: 1 for a cigar, 1/9 for a ball, 0 for a disc. Its product is a determinant."""
    xx, xy, xz, yy, yz, zz = _shape(segment)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - 2 * xz * yz) - yy * xz * xz
    return 12 * determinant + 1 / 9


def named(dim: int, extra: Mapping[str, Measure] | None = None) -> Named:
    """The paper's measures that exist in `dim` dimensions, then the user's."""
    own = (confinement, asphericity, outreach, displacement, prolateness)[: dim + 2]
    for name, function in (extra or {}).items():
        if name in (*RATIOS, "prolateness"):
            raise InputError(f"{name!r} is a built-in measure; give yours another name")
        if not callable(function):
            raise InputError(f"measure {name!r} must be a function of one segment")
    return (*((function.__name__, function) for function in own), *(extra or {}).items())


def evaluate(measures: Named, segments: Segment) -> dict[str, Each]:
    """Every measure on a row of segments."""
    axes = jax.tree.map(lambda leaf: 0 if leaf.ndim else None, segments)
    values = {name: jax.vmap(function, in_axes=(axes,))(segments) for name, function in measures}
    for name, value in values.items():
        if value.ndim != 1:
            raise InputError(f"measure {name!r} must give one number for a segment, not an array")
    return {name: value.astype(segments.length.dtype) for name, value in values.items()}
