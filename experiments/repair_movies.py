"""The movies of the repair benchmark, and random movies for training, cached under `CACHE`."""

import os
import pickle
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from repair_cultures import PHASE_CONTRAST, Culture, read_reference, render_reference, simulate_culture
from repair_imaging import (
    Microscope,
    Network,
    Watershed,
    get_cell_scale,
    render_images,
    segment_network,
    segment_watershed,
)

import jaxtrack as jt

CACHE = Path(tempfile.gettempdir()) / "jaxtrack_repair"
DATA = Path(os.environ.get("JAXTRACK_DATA", "data"))


@dataclass
class Movie:
    """A segmented movie and its reference. `markers` are the reference's masks, reduced to their centres."""

    masks: np.ndarray
    images: np.ndarray
    labels: np.ndarray | None
    markers: np.ndarray
    reference: pd.DataFrame


def load_cached(name, create):
    path = CACHE / f"{name}.pickle"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(create()))
    return pickle.loads(path.read_bytes())


def create_markers(labels):
    """The third of each mask's pixels that is nearest to its centroid, like the challenge's tracking markers."""
    markers = np.zeros_like(labels)
    for frame, marker in zip(labels, markers, strict=True):
        pixels = np.nonzero(frame)
        label = frame[pixels]
        size = np.bincount(label)
        distance = sum((axis - np.bincount(label, axis)[label] / size[label]) ** 2 for axis in pixels)
        order = np.lexsort((distance, label))
        rank = np.empty(len(order))
        rank[order] = np.arange(len(order)) - (np.cumsum(size) - size)[label[order]]
        marker[pixels] = np.where(rank < size[label] / 3, label, 0)
    return markers


def create_movie(reference, microscope, segmenter, rng):
    labels, table = reference
    images = render_images(labels, table, microscope, rng)
    if isinstance(segmenter, Network):
        masks = segment_network(labels, table, segmenter, rng)
    else:
        masks = segment_watershed(images, segmenter, *get_cell_scale(labels))
    return Movie(masks, images, labels, create_markers(labels), table)


def read_stack(directory):
    return np.array([tifffile.imread(path) for path in sorted(directory.glob("*.tif"))])


def create_hacat(segmenter):
    """The real images, segmented anew. The markers are discs about the reference's positions."""
    images = read_stack(DATA / "masks/hacat/images")
    masks = read_stack(DATA / "masks/hacat/masks")
    if segmenter:
        masks = segment_watershed(images, segmenter, *get_cell_scale(masks))
    table = pd.read_csv(DATA / "masks/hacat/truth.csv").sort_values("frame", kind="stable", ignore_index=True)
    table = table.assign(label=table.groupby("frame").cumcount() + 1, area=40.0)
    drawn = jt.simulate.render(table).labels[:, : images.shape[1], : images.shape[2]]
    markers = np.pad(drawn, [(0, a - b) for a, b in zip(images.shape, drawn.shape, strict=True)])
    table = table.assign(id=table.index, parent=jt.lineage.numbering.parent_rows(table))
    return Movie(masks, images, None, markers, table)


def _create_benchmark_movie(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    kind = name.split("_")[0]
    microscope, segmenter = BENCHMARK[name]
    if kind == "hacat":
        return create_hacat(segmenter)
    if kind == "bacteria":
        reference = read_reference(DATA / "masks/bacteria/TRA", rng, np.s_[::2, ::2], spread=0.1)
    elif kind == "migration":
        reference = read_reference(DATA / "masks/migration/TRA", rng, np.s_[560:, 300:764], mitosis_level=1.7)
    else:
        reference = simulate_culture(CULTURES[kind], rng)
    return create_movie(reference, microscope, segmenter, rng)


def load_benchmark_movie(name):
    return load_cached(name, lambda: _create_benchmark_movie(name))


CULTURES = {
    "nuclei": Culture(frames=80, cells=130),
    "phase": Culture(frames=90, cells=130, coverage=0.13, **PHASE_CONTRAST),
    "spread": Culture(
        frames=70,
        cells=90,
        coverage=0.35,
        **PHASE_CONTRAST | {"radius": 9, "irregularity": 0.13, "cycle": 40},
    ),
    "volume": Culture(frames=45, cells=50, dim=3, radius=4.5, coverage=0.1, cycle=25),
}
BENCHMARK = {
    "nuclei_good": (Microscope(), Watershed(prominence=0.07)),
    "nuclei_merging": (Microscope(blur=0.2), Watershed(prominence=0.25, threshold=0.8)),
    "nuclei_fragmenting": (Microscope(texture=0.2), Watershed(prominence=0.1, intensity_weight=0.6)),
    "phase_good": (Microscope(halo=0.5, debris=0.05), Watershed(prominence=0.15, intensity_weight=0.3)),
    "phase_merging": (Microscope(halo=0.4, blur=0.25, debris=0.05), Watershed(prominence=0.35)),
    "spread_network": (Microscope(halo=0.8), Network(merged=0.05, split=0.03)),
    "volume_watershed": (Microscope(), Watershed(prominence=0.2)),
    "bacteria_watershed": (
        Microscope(edge_level=0.3, texture=0.05),
        Watershed(threshold=1.1, prominence=0.35),
    ),
    "bacteria_network": (Microscope(), Network(persistence=0.3, false=0.01, missed=0.01)),
    "migration_watershed": (Microscope(blur=0.35), Watershed(threshold=0.75, prominence=0.2)),
    "hacat_given": (None, None),
    "hacat_merging": (None, Watershed(threshold=0.8, prominence=0.25)),
    "hacat_fragmenting": (None, Watershed(smoothing=0.06, prominence=0.025, intensity_weight=0.5)),
}


def create_chromatin_movie(seed):
    """Crowded, often dividing nuclei whose condensed chromatin outshines its neighbours, and merges their masks."""
    rng = np.random.default_rng([3, seed])
    uniform = rng.uniform
    area = uniform(0.25, 0.7)
    culture = Culture(
        frames=int(uniform(25, 50)),
        cells=int(uniform(30, 65)),
        radius=uniform(6, 8.5),
        coverage=uniform(0.15, 0.55),
        size_spread=uniform(0.08, 0.3),
        aspect=uniform(1.1, 1.6),
        speed=uniform(0.1, 0.7),
        adhesion=uniform(0, 0.15),
        exclusion=uniform(0.95, 1.4),
        cycle=uniform(16, 45),
        mitosis_frames=int(rng.integers(1, 5)),
        mitosis_area=area,
        mitosis_level=uniform(0.8, 1.3) / area,
        mitosis_aspect=uniform(1.8, 3.5),
        daughter_area=area * uniform(0.45, 0.7),
        sister_distance=uniform(1.2, 3),
        level_spread=uniform(0.1, 0.5),
    )
    microscope = Microscope(
        blur=uniform(0.08, 0.22),
        noise=uniform(0.02, 0.08),
        texture=uniform(0.03, 0.18),
        dome=uniform(0, 1),
        glow=uniform(0.15, 0.65),
        debris=uniform(0, 0.04),
        saturation=uniform(0.9, 1.1),
    )
    segmenter = Watershed(
        smoothing=uniform(0.05, 0.18),
        threshold=uniform(0.5, 1.05),
        prominence=float(np.exp(uniform(np.log(0.025), np.log(0.4)))),
        intensity_weight=rng.choice([0, 0, 0.3, 0.6]),
        min_size=uniform(0.03, 0.15),
    )
    return create_movie(simulate_culture(culture, rng), microscope, segmenter, rng)


def create_training_movie(seed):
    """A movie with random cells, optics and segmenter. None of its inputs is in `BENCHMARK`."""
    rng = np.random.default_rng([1, seed])
    uniform = rng.uniform

    def sample_log_uniform(low, high):
        return float(np.exp(uniform(np.log(low), np.log(high))))

    kinds = ["nuclei", "phase", "nuclei", "rods", "phase", "spread", "nuclei", "phase", "rods", "volume"]
    kind = [*kinds, "yeast", "nuclei", "spread", "tissue", "tissue", "phase", "nuclei"][seed % 17]
    common = {
        "frames": int(uniform(25, 75)),
        "cells": int(uniform(35, 85)),
        "size_spread": uniform(0.08, 0.4),
        "speed": sample_log_uniform(0.08, 1.0),
        "persistence": uniform(0, 0.8),
        "adhesion": uniform(0, 0.12),
        "cycle": sample_log_uniform(20, 90),
        "death": sample_log_uniform(0.0002, 0.004),
        "lobes": rng.choice([0, 0.2, 0.4]),
        "stage_jitter": rng.choice([0, 0, 0.05, 0.2]),
    }
    if kind == "rods":
        table = jt.simulate.colony(frames=30, cells=110, growth_rate=uniform(0.03, 0.13), seed=seed)
        reference = render_reference(table, rng, uniform(1.7, 2.3))
    elif kind == "yeast":
        reference = render_reference(jt.simulate.budding(cycle=uniform(10, 30), seed=seed), rng, 1.8)
    elif kind == "tissue":
        cycle = sample_log_uniform(3, 30)
        config = common | {
            "frames": int(uniform(8, 25)),
            "cells": int(uniform(100, 220)),
            "radius": 5.5,
            "coverage": uniform(0.7, 1.0),
            "swelling": uniform(1.2, 1.6),
            "size_noise": uniform(0.05, 0.25),
            "shape_memory": uniform(0.3, 0.9),
            "speed": uniform(0.05, 0.6),
            "adhesion": 0,
            "cycle": cycle,
            "death": uniform(0.2, 0.7) / cycle,
            "mitosis_frames": 1,
            "mitosis_area": uniform(0.9, 1.2),
            "mitosis_level": 1,
            "mitosis_aspect": 1.4,
            "daughter_area": uniform(0.45, 0.6),
            "sister_distance": 1.4,
            "level_spread": 0.1,
        }
        reference = simulate_culture(Culture(**config), rng)
    elif kind in ("nuclei", "volume"):
        config = common | {
            "radius": uniform(5, 8),
            "coverage": sample_log_uniform(0.1, 0.45),
            "size_noise": uniform(0.01, 0.08),
            "aspect": uniform(1.05, 1.8),
            "irregularity": uniform(0.01, 0.08),
            "shape_memory": uniform(0.8, 0.98),
            "exclusion": uniform(0.65, 1.3),
            "mitosis_frames": int(rng.integers(1, 4)),
            "mitosis_area": uniform(0.3, 1.0),
            "mitosis_level": uniform(1, 3.2),
            "mitosis_aspect": uniform(1.2, 3),
            "daughter_area": uniform(0.2, 0.52),
            "sister_distance": sample_log_uniform(1.3, 4),
            "level_spread": uniform(0.1, 0.65),
        }
        if kind == "volume":
            config |= {"dim": 3, "radius": 4, "coverage": uniform(0.1, 0.25), "frames": 30, "cells": 45}
        reference = simulate_culture(Culture(**config), rng)
    else:
        is_spread = kind == "spread"
        config = common | {
            "radius": uniform(6, 9) if is_spread else uniform(4.5, 6.5),
            "coverage": uniform(0.25, 0.9) if is_spread else uniform(0.08, 0.3),
            "size_noise": uniform(0.04, 0.2),
            "aspect": uniform(1.3, 3.2),
            "irregularity": uniform(0.04, 0.18),
            "shape_memory": uniform(0.6, 0.95),
            "exclusion": uniform(0.8, 1.1),
            "mitosis_frames": int(rng.integers(1, 7)),
            "mitosis_area": uniform(0.25, 1.0) if is_spread else uniform(0.75, 1.2),
            "mitosis_level": uniform(1, 1.9),
            "mitosis_aspect": uniform(1, 1.4),
            "daughter_area": uniform(0.15, 0.55) if is_spread else uniform(0.45, 0.7),
            "sister_distance": uniform(1, 2),
            "level_spread": uniform(0.05, 0.3),
        }
        reference = simulate_culture(Culture(**config), rng)
    is_dense = kind in ("rods", "yeast", "spread")
    microscope = Microscope(
        blur=uniform(0.08, 0.18 if is_dense else 0.3),
        noise=uniform(0.02, 0.12),
        texture=uniform(0.03, 0.1 if is_dense else 0.22),
        edge_level=uniform(0.1, 0.4) if is_dense else uniform(0.5, 1),
        contact_level=1 if is_dense else rng.choice([1, uniform(0.9, 1.5)]),
        satellites=rng.choice([0, uniform(0, 0.08)]) * (kind == "nuclei"),
        shading=uniform(0, 0.2),
        halo=uniform(0, 0.7) * (kind in ("phase", "spread")),
        dome=rng.choice([0, uniform(0, 1.3)]),
        glow=rng.choice([0, uniform(0, 0.5)]) * (not is_dense),
        debris=uniform(0, 0.08),
        saturation=uniform(0.6, 1.1),
    )
    choice, rates = rng.random(), rng.dirichlet([1.5] * 4) * sample_log_uniform(0.03, 0.25)
    if choice < (0.65 if kind == "tissue" else 0.3 if is_dense else 0.14):
        segmenter = Network(0, 0, 0, 0, outline_noise=uniform(0, 0.12))
    elif kind == "tissue" or choice < (0.75 if is_dense else 0.28):
        segmenter = Network(*rates * [1.5, 1, 0.7, 0.7], uniform(0, 0.85), uniform(0.02, 0.18))
    else:
        segmenter = Watershed(
            smoothing=uniform(0.06, 0.2),
            threshold=uniform(0.95, 1.2) if is_dense else uniform(0.55, 1.1),
            prominence=np.inf if choice > 0.95 else sample_log_uniform(0.15 if is_dense else 0.04, 0.4),
            intensity_weight=rng.choice([0, 0, 0.3, 0.6]),
            min_size=uniform(0.04, 0.2),
        )
    return create_movie(reference, microscope, segmenter, rng)
