"""The geometry of flat rods with round ends, and how they push each other."""

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from jaxtrack.simulate.recording import heading

PerRod = Float[np.ndarray, " rods"]
Poses = Float[np.ndarray, "rods 3"]
"""x, y and angle."""

SIDEWAYS_DRAG = 6.0
"""Drag across a rod, over that along it."""
FRICTION = 0.005
"""Between neighbours, per rod beyond the first 300. Pressure grows with the colony's area, and without
friction rods in a large one would slip through each other in one step."""


def half_shaft(area: PerRod, width: PerRod) -> PerRod:
    """Half the length of a rod's straight part."""
    return np.maximum(area - np.pi * width**2 / 4, 0) / (2 * width)


def ellipse_axes(half: PerRod, width: PerRod) -> tuple[PerRod, PerRod]:
    """Length and width of the ellipse with the rod's second moments, as measured on a mask."""
    r = width / 2
    area = 4 * half * r + np.pi * r**2
    along = 4 / 3 * half**3 * r + np.pi * r**2 * half**2 + 8 / 3 * half * r**3 + np.pi * r**4 / 4
    across = 4 / 3 * half * r**3 + np.pi * r**4 / 4
    return 4 * np.sqrt(along / area), 4 * np.sqrt(across / area)


def push(pose: Poses, half: PerRod, diameter: float, grip: PerRod, guess: Poses) -> Poses:
    """The change of pose that undoes the rods' overlaps with the least work against drag and friction.

    Contacts are stiff one-sided springs, solved implicitly, so that pressure crosses the whole colony in
    one step. `grip` scales each rod's drag; `guess`, the last step, tells which contacts may close.
    """
    gap, opening, sliding = _contacts(pose, half, diameter)
    axis, count, length = heading(pose[:, 2]), len(pose), 2 * half + diameter
    blocks = np.zeros((count, 3, 3))
    blocks[:, :2, :2] = SIDEWAYS_DRAG * np.eye(2) - (SIDEWAYS_DRAG - 1) * axis[:, :, None] * axis[:, None]
    blocks[:, 2, 2] = SIDEWAYS_DRAG * length**2 / 12
    blocks *= (grip * length / diameter)[:, None, None]
    drag = sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))).tocsr()
    drag += FRICTION * max(count - 300, 0) * (sliding.T @ sliding + opening.T @ opening)
    stiffness = 60.0 + count
    step = guess.ravel()
    for _ in range(3):
        closed = np.flatnonzero(gap + opening @ step < 0)
        springs = opening[closed]
        matrix = (drag + stiffness * (springs.T @ springs)).tocsc()
        factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        step = factors.solve(-stiffness * (springs.T @ gap[closed]))
    return step.reshape(-1, 3)


def _contacts(
    pose: Poses, half: PerRod, diameter: float
) -> tuple[np.ndarray, sparse.sparray, sparse.sparray]:
    """The gaps between poles and nearby rods, and how they open and slide as the poses change.

    In the plane, two rods that do not cross are nearest at a pole of one of them.
    """
    centre, axis, reach = pose[:, :2], heading(pose[:, 2]), 1.6 * diameter
    arms = np.concatenate([axis * half[:, None], -axis * half[:, None]])
    poles = np.tile(centre, (2, 1)) + arms
    near = KDTree(poles).sparse_distance_matrix(KDTree(centre), half.max() + reach, output_type="ndarray")
    pole, other = near["i"], near["j"]
    offset = poles[pole] - centre[other]
    along = np.einsum("ij,ij->i", offset, axis[other]).clip(-half[other], half[other])
    lever = along[:, None] * axis[other]
    distance = np.hypot(*(offset - lever).T)
    close = (pole % len(pose) != other) & (distance < reach)
    pole, other, lever, distance = pole[close], other[close], lever[close], distance[close]
    normal = (offset[close] - lever) / np.maximum(distance, 1e-9)[:, None]
    columns = 3 * np.column_stack([pole % len(pose), other])[:, :, None] + np.arange(3)

    def motion_along(way: np.ndarray) -> sparse.sparray:
        turns = [arm[:, 0] * way[:, 1] - arm[:, 1] * way[:, 0] for arm in (arms[pole], lever)]
        values = np.column_stack([way, turns[0], -way, -turns[1]]).ravel()
        return sparse.csr_array(
            (values, columns.ravel(), 6 * np.arange(len(pole) + 1)), (len(pole), pose.size)
        )

    return distance - diameter, motion_along(normal), motion_along(normal[:, ::-1] * [1, -1])
