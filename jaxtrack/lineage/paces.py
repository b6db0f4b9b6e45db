"""How fast a cell's past, and its future, say that it grows. Neither hears the link between the two.

A track's own fitted pace would vouch for the links that it was fitted on, the wrong ones too.
"""

import numpy as np
from jaxtyping import Float

from jaxtrack.lineage.numbering import Rows, child_counts

PerRow = Float[np.ndarray, " rows"]

FADING, REACH = 0.7, 10  # A step counts this much less for each one between, and none beyond so many.
SHARE = 0.6  # Of a surplus that one side reports, the share to expect: the other side reports it too.


def paces_around(
    parent: Rows, moment: Rows, surplus: PerRow, sure: PerRow, spread: float, inheritance: float
) -> tuple[PerRow, PerRow]:
    """For each cell, the pace to expect from it by its ancestors, and to expect into it by its descendants.

    Their product is the pace of a link.

    Args:
        moment: a number for each frame of each movie.
        surplus: the pace less 1 at which a cell grew into its successors; NaN if unknown.
        sure: the probability of each cell's parent.
        spread, inheritance: of the pace between tracks, and from mother to daughter.
    """
    count, child = len(parent), np.flatnonzero(parent >= 0)
    above, children, known = parent[child], child_counts(parent), np.isfinite(surplus)
    weight = known * np.bincount(above, sure[child], count) / np.maximum(children, 1)
    surplus = np.nan_to_num(surplus, posinf=0, neginf=0)
    for kind in (known & (children == 1), known & (children > 1)):  # Dividing may gain or lose size.
        surplus[kind] -= np.median(surplus[kind]) if kind.any() else 0
    surplus = surplus.clip(-0.8, 0.8)
    shared = (np.bincount(moment, weight * surplus) / (np.bincount(moment, weight) + 30))[moment]

    own = np.stack([weight * (surplus - shared), weight])
    carried = FADING * sure[child] * np.where(children[above] > 1, inheritance, 1)
    past, future = np.zeros_like(own), own
    for _ in range(REACH):
        past[:, child] = carried * (own[:, above] / FADING + past[:, above])
        future = own + np.stack([np.bincount(above, carried * each[child], count) for each in future])
    variance = weight @ (surplus - shared) ** 2 / max(weight.sum(), 1)
    doubt = max(variance / max(spread, 1e-3) ** 2 - 1, 0.5)
    before, after = (SHARE * sums / (weights + doubt) for sums, weights in (past, future))
    return 1 + shared + before, 1 + after
