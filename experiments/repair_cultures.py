"""Reference movies for the repair benchmark: label images with a known lineage.

A reference is a pair `(labels, table)`. The table has `id` (the row index), `frame`, `label`, `parent` and `level`,
the cell's brightness.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import jaxtrack as jt
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.simulate.crowding import repulsion
from jaxtrack.simulate.recording import Camera, directions, drift, duplicate, take


@dataclass(frozen=True)
class Culture:
    """Parameters of a culture of deformable cells. Lengths are in cell radii and times in frames."""

    frames: int = 60
    cells: int = 80
    dim: int = 2
    radius: float = 7.0  # in pixels
    coverage: float = 0.2  # of the field, in the last frame
    size_spread: float = 0.25
    size_noise: float = 0.03
    aspect: float = 1.4
    irregularity: float = 0.04
    shape_memory: float = 0.9
    speed: float = 0.25
    persistence: float = 0.4
    exclusion: float = 1.05  # the distance that neighbours keep, over the sum of their radii
    adhesion: float = 0.05
    cycle: float = 38.0
    death: float = 0.001
    mitosis_frames: int = 2
    mitosis_area: float = 0.62
    mitosis_level: float = 1.8
    mitosis_aspect: float = 1.9
    daughter_area: float = 0.4
    sister_distance: float = 2.6
    level_spread: float = 0.4
    stage_jitter: float = 0.0
    lobes: float = 0.0  # the persistent waist of the largest cells
    swelling: float = 1.0  # the drawn radius over the nominal one; a tissue without gaps has about 1.5


PHASE_CONTRAST = {
    "radius": 5.5,
    "aspect": 2.2,
    "irregularity": 0.08,
    "shape_memory": 0.8,
    "size_noise": 0.08,
    "speed": 0.35,
    "exclusion": 0.95,
    "cycle": 50.0,
    "mitosis_frames": 4,
    "mitosis_area": 1.0,
    "mitosis_level": 1.25,
    "mitosis_aspect": 1.15,
    "daughter_area": 0.6,
    "sister_distance": 1.3,
    "level_spread": 0.15,
}


def simulate_culture(config, rng):
    """A reference movie of cells that migrate, deform, adhere, divide, die and cross the border."""
    dim, margin = config.dim, 3.0
    cell_volume = np.pi if dim == 2 else 4 / 3 * np.pi
    side = (config.cells * cell_volume / config.coverage) ** (1 / dim)
    box, warmup = side + 2 * margin, 15
    capacity = config.cells * (box / side) ** dim
    count = max(4, round(capacity / 2 ** min((config.frames + warmup) / config.cycle, 2.5)))
    lifetime = config.cycle * rng.lognormal(0, 0.17, count)
    state = {
        "seen": np.full(count, -1),
        "position": rng.uniform(0, box, (count, dim)),
        "velocity": rng.standard_normal((count, dim)),
        "angle": rng.uniform(0, np.pi, count),
        "lifetime": lifetime,
        "age": np.floor(lifetime * rng.random(count)),
        "death_timer": np.full(count, np.inf),
        "shape": rng.standard_normal((count, 6)),
        "traits": rng.standard_normal((count, 3)),  # size, brightness, motility
    }
    camera = Camera(rng)
    for _ in range(config.frames + warmup):
        state = _advance_culture(config, rng, state, capacity)
        appearance = _get_appearance(config, rng, state)
        for _ in range(3):
            state["position"] += 0.7 * repulsion(state["position"], config.exclusion * appearance["radius"])
        state["position"] %= box
        points = state["position"] - margin + rng.normal(0, config.stage_jitter, dim)
        appearance["radius"] *= config.radius * config.swelling
        camera.record(state, points * config.radius, appearance, ((points > -1) & (points < side + 1)).all(1))
    table = camera.table("pixel", config.frames)
    return _draw_cells(table, (round(side * config.radius),) * dim)


def _advance_culture(config, rng, state, capacity):
    count = len(state["age"])
    death = max(config.death, 0.3 * (1 - 1.2 * capacity / count))
    state["death_timer"][(rng.random(count) < death) & np.isinf(state["death_timer"])] = rng.integers(1, 8)
    state["death_timer"] -= 1
    state = take(state, state["death_timer"] >= 0)
    state["age"] += 1
    state["shape"] = drift(rng, state["shape"], config.shape_memory)
    state["traits"] = drift(rng, state["traits"], 0.995)
    state["velocity"] = drift(rng, state["velocity"], config.persistence)
    step = config.speed * np.exp(0.5 * state["traits"][:, 2]) * rng.lognormal(0, 0.3, len(state["age"]))
    state["position"] += step[:, None] * state["velocity"] / np.sqrt(config.dim)
    state["angle"] += 0.8 * (1.05 - config.shape_memory) * rng.standard_t(3, len(step))
    distance, nearest = KDTree(state["position"]).query(state["position"], [2])
    attraction = config.adhesion * (distance < 3.5 * config.exclusion)
    state["position"] += attraction * (
        state["position"][nearest[:, 0].clip(max=len(step) - 1)] - state["position"]
    )

    state, sisters = duplicate(state, (state["age"] >= state["lifetime"]) & np.isinf(state["death_timer"]))
    division_count = sisters.shape[1]
    axis = directions(rng, division_count, config.dim)
    if config.dim == 2:
        angle = state["angle"][sisters[0]] + np.pi / 2 + rng.normal(0, 0.4, division_count)
        axis = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    outwards = np.array([1, -1])[:, None, None] * axis
    distance = config.sister_distance * rng.lognormal(0, 0.2, (division_count, 1))
    state["position"][sisters] += distance / 2 * outwards
    state["velocity"][sisters] = outwards
    state["age"][sisters] = 0
    state["lifetime"][sisters] = config.cycle * rng.lognormal(0, 0.17, sisters.shape)
    state["traits"][sisters] = drift(rng, state["traits"][sisters], 0.93)
    return state


def _get_appearance(config, rng, state):
    age, remaining = state["age"], state["lifetime"] - state["age"]
    mitosis = np.clip((config.mitosis_frames + 1 - remaining) / config.mitosis_frames, 0, 1)
    newborn = np.exp(-age / (0.8 * config.mitosis_frames))
    is_dying = np.isfinite(state["death_timer"])
    interphase = 0.72 + 0.5 * np.minimum(age / state["lifetime"], 1)
    size = interphase * config.mitosis_area**mitosis * (1.2 * config.daughter_area / 0.72) ** newborn
    size *= np.exp(config.size_spread * state["traits"][:, 0] + config.size_noise * state["shape"][:, 5])
    size *= rng.lognormal(0, config.size_noise / 2, len(age)) * np.where(is_dying, 0.55, 1)
    condensed = np.maximum(mitosis, 0.75 * newborn)
    aspect = 1 + (config.aspect - 1) * np.exp(0.5 * state["shape"][:, 4] - 0.12)
    level = np.exp(config.level_spread * state["traits"][:, 1]) * rng.lognormal(0, 0.03, len(age))
    return {
        "radius": size ** (1 / config.dim),
        "waist": config.lobes
        * (1 - condensed)
        * (state["traits"][:, 0] + state["traits"][:, 2] - 1).clip(0, 1.5),
        "aspect": aspect ** (1 - condensed) * config.mitosis_aspect**condensed,
        "angle": state["angle"].copy(),
        "level": level * config.mitosis_level ** np.maximum(condensed, is_dying),
        **{f"harmonic_{i}": config.irregularity * (1 - condensed) * state["shape"][:, i] for i in range(4)},
    }


def _draw_cells(table, shape):
    table["label"] = table.groupby("frame").cumcount() + 1
    labels = np.zeros((table["frame"].max() + 1, *shape), np.uint16)
    depth = np.ones(labels.shape, np.float32)
    centers = table[list("zyx"[-len(shape) :])].to_numpy()
    for cell, center in zip(table.itertuples(), centers, strict=True):
        stretch = np.sqrt(cell.aspect)
        reach = (1.3 + cell.waist / 2) * cell.radius * stretch
        window = tuple(
            slice(max(int(c - reach), 0), max(min(int(c + reach) + 2, shape[0]), 0)) for c in center
        )
        *z, y, x = (grid - c for grid, c in zip(np.ogrid[window], center, strict=True))
        rotated = (x + 1j * y) * np.exp(-1j * cell.angle)
        point = rotated.real / stretch + 1j * stretch * rotated.imag
        distance = np.abs(point)
        unit = point / (distance + 1e-9)
        outline = (
            complex(cell.harmonic_0, cell.harmonic_1) + complex(cell.harmonic_2, cell.harmonic_3) * unit / 2
        )
        outline = 1 + (outline * unit * unit * unit).real + cell.waist * (0.5 - unit.imag**4)
        distance = distance / outline.clip(0.4)
        distance = (np.hypot(distance, z[0]) if z else distance) / cell.radius
        is_inside = distance < depth[cell.frame][window]
        labels[cell.frame][window][is_inside] = cell.label
        depth[cell.frame][window][is_inside] = distance[is_inside]
    return crop_reference(labels, table)


def crop_reference(labels, table, min_pixel_count=12):
    """The reference without the cells that have under `min_pixel_count` pixels in `labels`."""
    sizes = np.array([np.bincount(frame.ravel(), minlength=table["label"].max() + 1) for frame in labels])
    labels = np.array(
        [np.where(size[f] >= min_pixel_count, f, 0) for size, f in zip(sizes, labels, strict=True)]
    )
    table = table[sizes[table["frame"], table["label"]] >= min_pixel_count]
    table = table.sort_values("frame", kind="stable").reset_index(drop=True)
    columns = {"id": np.arange(len(table)), "parent": parent_rows(table)}
    return labels, table[["frame", "label", "level"]].assign(**columns)


def add_levels(table, rng, spread=0.25, mitosis_level=1.0):
    """The table with a brightness that is inherited, fluctuates, and rises around a division."""
    parent = parent_rows(table)
    level = rng.standard_normal(len(table))
    for rows in table.groupby("frame").indices.values():
        rows = rows[parent[rows] >= 0]
        level[rows] = drift(rng, level[parent[rows]], 0.99)
    divides = child_counts(parent) == 2
    is_mitotic = divides | (divides[parent] & (parent >= 0))
    return table.assign(level=np.exp(spread * level) * np.where(is_mitotic, mitosis_level, 1))


def render_reference(table, rng, pixel):
    """A reference movie from the table of one of the package's simulators."""
    labels = jt.simulate.render(table, pixel=pixel).labels
    table = table.assign(label=table.groupby("frame").cumcount() + 1)
    return crop_reference(labels, add_levels(table, rng, spread=0.12))


def read_reference(directory, rng, window, **levels):
    """A reference movie from a challenge's `TRA` directory, cropped to the slices in `window`."""
    import tifffile

    table = pd.DataFrame(jt.read(directory)[["id", "frame", "label", "parent"]])
    labels = np.array([tifffile.imread(path)[window] for path in sorted(directory.glob("*.tif"))])
    return crop_reference(labels, add_levels(table, rng, **levels))
