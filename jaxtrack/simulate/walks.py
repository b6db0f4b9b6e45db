"""The three kinds of migrating cell of Mokhtari et al. 2013."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.errors import InputError, unknown
from jaxtrack.simulate.recording import check_size, directions

TURNS = {"straight": (0.0, 0.25), "random": (np.pi / 4, 0.5), "confined": (np.pi, 1.0)}
"""The centre and width of each behaviour's turning angles, in radians (Eq. 17)."""
SPEED = (5.0, 1.25)
"""The centre and width of the speeds, in µm/min (Eq. 16)."""
MIX = {"straight": 0.2, "random": 0.6, "confined": 0.2}
SPACING = 60.0
"""Between starting points, in µm."""


def walks(
    *, frames: int = 100, cells: int = 500, mix: Mapping[str, float] = MIX, dim: int = 3, seed: int = 0
) -> pd.DataFrame:
    """Cells that pick a new speed and turning angle every minute. The defaults are the paper's population.

    The column `behaviour` says which kind each cell is.

    Args:
        mix: The relative numbers of "straight", "random" and "confined" cells.
        dim: 3, or 2 for cells that turn left or right in a plane.
        frames: The number of frames.
        seed: The seed of the random number generator.
    """
    check_size(frames, cells)
    if dim not in (2, 3):
        raise InputError(f"dim must be 2 or 3, not {dim}")
    for name in mix:
        if name not in TURNS:
            raise unknown("behaviour", name, TURNS)
    shares = np.array(list(mix.values()), dtype=float)
    if (shares < 0).any() or not 0 < shares.sum() < np.inf:
        raise InputError(f"the mix needs shares that are not negative and not all zero, not {dict(mix)}")
    kind = np.searchsorted(np.cumsum(shares) / shares.sum(), (np.arange(cells) + 0.5) / cells)
    centre, width = np.array([TURNS[name] for name in mix])[kind].T

    rng = np.random.default_rng(seed)
    points = np.empty((dim, cells, frames))
    points[..., 0] = rng.uniform(0, SPACING * cells ** (1 / dim), (dim, cells))
    heading = directions(rng, cells, dim)
    for frame in range(1, frames):
        # The new heading lies anywhere on the rim of a cone about the old one.
        side = directions(rng, cells, dim)
        side -= heading * (side * heading).sum(axis=1, keepdims=True)
        side /= np.linalg.norm(side, axis=1, keepdims=True)
        angle = _truncated_normal(rng, centre, width, np.pi)[:, None]
        heading = np.cos(angle) * heading + np.sin(angle) * side
        heading /= np.linalg.norm(heading, axis=1, keepdims=True)
        speed = _truncated_normal(rng, np.full(cells, SPEED[0]), np.full(cells, SPEED[1]), np.inf)
        points[..., frame] = points[..., frame - 1] + speed * heading.T

    ids, frame_of = np.arange(cells * frames), np.tile(np.arange(frames), cells)
    columns = {"id": ids, "frame": frame_of, "t": frame_of.astype(float)}
    columns |= dict(zip("xyz", points.reshape(dim, -1), strict=False))
    columns |= {"parent": np.where(frame_of > 0, ids - 1, -1)}
    columns |= {"track": ids // frames + 1, "lineage": ids // frames + 1}
    table = pd.DataFrame(columns, copy=False)
    table["behaviour"] = pd.Categorical.from_codes(np.repeat(kind.astype(np.int8), frames), list(mix))
    table.attrs["units"] = {"t": "min", **dict.fromkeys("xyz"[:dim], "µm")}
    return table


def _truncated_normal(
    rng: np.random.Generator,
    centre: Float[np.ndarray, " cells"],
    width: Float[np.ndarray, " cells"],
    top: float,
) -> Float[np.ndarray, " cells"]:
    """Normal values between 0 and `top`, by drawing again those that fall outside."""
    values = rng.normal(centre, width)
    while (outside := (values < 0) | (values > top)).any():
        values[outside] = rng.normal(centre[outside], width[outside])
    return values
