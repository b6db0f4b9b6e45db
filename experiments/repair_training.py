"""Train the repair network on simulated segmentations, and write `jaxtrack/repair/network_MEMBER.npz`.

Usage: python experiments/repair_training.py MEMBER, for each member of the ensemble: 0 and 1. They differ in their
random seed. It needs JAXTRACK_DATA for the curated tables.
"""

import sys
import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from repair_examples import MOVIE_COUNT, TABLE_COUNT, load_example
from repair_movies import load_cached

from jaxtrack.lineage import keep_rows
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.repair import network
from jaxtrack.repair.detections import create_detections
from jaxtrack.repair.features import MOVIE_FEATURE_COUNT, Graph, create_graph
from jaxtrack.repair.network import LogOdds, apply_network
from jaxtrack.repair.pixels import PixelSource, measure_pixels
from jaxtrack.repair.proposals import Pairs

NODE_WIDTH, LINK_WIDTH, CONTACT_WIDTH = 48, 24, 12
BATCH_SIZES = {"nodes": 2560, "links": 7168, "contacts": 3584, "tracklets": 1024}
CROP_SIZE, STEP_COUNT = 900, 10_000
LOSS_WEIGHTS = LogOdds(1.5, 1.0, 1.0, 2.0, 0.6, 0.5)


def create_example_graph(example, use_images):
    detections = create_detections(example.cells, example.parent, example.masks is not None)
    if example.masks is None:
        return detections, create_graph(detections, None)
    movie = SimpleNamespace(
        voxel_size={},
        read_labels=example.masks.__getitem__,
        read_intensities=lambda frame: {"": example.images[frame]} if use_images else {},
    )
    source = PixelSource(movie, detections, *example.cells[["frame", "label"]].to_numpy()[detections.rows].T)
    return detections, create_graph(detections, measure_pixels(source))


def get_true_counts(example, detections, graph):
    """The true value of each count that `LogOdds` describes. A link that was not proposed is cut."""
    count, index = len(detections), np.append(np.argsort(detections.rows), -1)
    host = index[example.host[example.host >= 0]]
    parent = parent_rows(keep_rows(example.reference[["id", "frame", "parent"]], example.host >= 0))
    keys = pd.Index(graph.links.source << 32 | graph.links.target)
    link = np.where(parent >= 0, keys.get_indexer(host[parent] << 32 | host), -1)
    children = child_counts(np.where(link >= 0, parent, -1))
    part_of = index[example.part_of[detections.rows]]
    return LogOdds(
        np.bincount(host, minlength=count),
        np.bincount(host[link < 0], minlength=count),
        np.bincount(host[children == 0], minlength=count),
        np.bincount(host[children > 1], minlength=count),
        np.bincount(link[link >= 0], minlength=len(keys)),
        (part_of[graph.contacts.source] == graph.contacts.target).astype(int),
    )


def load_labelled_graph(index):
    def create():
        example = load_example(index)
        detections, graph = create_example_graph(example, use_images=index % 7 > 1)
        return graph, get_true_counts(example, detections, graph)

    return load_cached(f"graph_{index}", create)


def crop_graph(graph, counts, start, stop):
    """The subgraph of the detections from `start` to `stop`, and its counts."""
    links, contacts = (
        (np.minimum(*each) >= start) & (np.maximum(*each) < stop) for each in (graph.links, graph.contacts)
    )
    _, firsts, tracklet = np.unique(graph.tracklet[start:stop], return_index=True, return_inverse=True)
    lasts = np.zeros_like(firsts)
    lasts[tracklet] = np.arange(len(tracklet))
    cropped = Graph(
        graph.nodes[start:stop].copy(),
        Pairs(*(end[links] - start for end in graph.links)),
        graph.link_features[links],
        Pairs(*(end[contacts] - start for end in graph.contacts)),
        graph.contact_features[contacts],
        tracklet,
        Pairs(firsts, lasts),
    )
    return cropped, LogOdds(
        *(each[start:stop] for each in counts[:4]), counts.links[links], counts.joins[contacts]
    )


def sample_batch(rng, examples, probabilities):
    """Random crops, concatenated and padded to `BATCH_SIZES`. Padding has the count -1."""
    limits = np.array(list(BATCH_SIZES.values())) - 1
    used, parts = np.zeros(4, int), []
    for index in rng.choice(len(examples), 8, p=probabilities):
        graph, counts = examples[index]
        sizes = np.array(
            [len(graph.nodes), len(counts.links), len(counts.joins), len(graph.tracklet_ends.source)]
        )
        size = int(min(CROP_SIZE, sizes[0], 0.85 * sizes[0] * ((limits - used) / (sizes + 1)).min()))
        start = int(np.clip(rng.integers(-size // 3, sizes[0] - size * 2 // 3 + 1), 0, sizes[0] - size))
        graph, counts = crop_graph(graph, counts, start, start + size)
        sizes = np.array([size, len(counts.links), len(counts.joins), len(graph.tracklet_ends.source)])
        if size < 200 or (used + sizes > limits).any():
            continue
        graph.nodes[:, -MOVIE_FEATURE_COUNT:] += rng.normal(0, 0.25, MOVIE_FEATURE_COUNT)
        shifted = {
            name: Pairs(*np.add(getattr(graph, name), used[0]))
            for name in ("links", "contacts", "tracklet_ends")
        }
        parts.append((graph._replace(tracklet=graph.tracklet + used[3], **shifted), counts))
        used += sizes
    if not parts:
        return sample_batch(rng, examples, probabilities)
    graph, counts = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def pad(tree, axis, value):
        widths = lambda leaf: [(0, BATCH_SIZES[axis] - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)  # noqa: E731
        return jax.tree.map(lambda leaf: np.pad(leaf, widths(leaf), constant_values=value), tree)

    axes = ["nodes", "links", "links", "contacts", "contacts", "nodes", "tracklets"]
    values = [0, limits[0], 0, limits[0], 0, limits[3], limits[0]]
    count_axes = ["nodes"] * 4 + ["links", "contacts"]
    return Graph(*map(pad, graph, axes, values)), LogOdds(*map(pad, counts, count_axes, [-1] * 6))


def initialize_weights(rng, graph):
    shapes = {
        "nodes": (graph.nodes.shape[1], 2 * NODE_WIDTH),
        "nodes_hidden": (2 * NODE_WIDTH, NODE_WIDTH),
        "links": (graph.link_features.shape[1], LINK_WIDTH),
        "contacts": (graph.contact_features.shape[1], CONTACT_WIDTH),
        "cells_output": (NODE_WIDTH, network.MAX_CELL_COUNT),
        "appearances_output": (NODE_WIDTH, network.MAX_EVENT_COUNT),
        "vanishings_output": (NODE_WIDTH, network.MAX_EVENT_COUNT),
        "divisions_output": (NODE_WIDTH, 1),
        "links_output": (LINK_WIDTH, network.MAX_CELL_COUNT),
        "joins_output": (CONTACT_WIDTH, 1),
    }
    for layer in range(network.LAYER_COUNT + 1):
        for name, width in ((f"links_{layer}", LINK_WIDTH), (f"contacts_{layer}", CONTACT_WIDTH)):
            shapes |= {name: (width, width), f"{name}_gate": (width, 1)}
            shapes |= {f"{name}_{end}": (NODE_WIDTH, width) for end in Pairs._fields}
        if layer < network.LAYER_COUNT:
            shapes[f"messages_{layer}"] = (2 * LINK_WIDTH + CONTACT_WIDTH + NODE_WIDTH, 64)
            shapes |= {f"tracklets_{layer}": (3 * NODE_WIDTH, 64), f"nodes_{layer}": (64, NODE_WIDTH)}
    weights = {name: rng.normal(0, 0.5 / np.sqrt(shape[0]), shape) for name, shape in shapes.items()}
    weights |= {
        f"{name}_bias": np.full(shape[1], -3.0 * name.endswith("output")) for name, shape in shapes.items()
    }
    weights["cells_output_bias"][0] = 3
    return jax.tree.map(jnp.float32, weights)


def apply_standardization(weights, statistics):
    """The weights for raw features, from those for standardized ones."""
    weights = dict(weights)
    for name, (mean, deviation) in statistics.items():
        weights[name] = weights[name] / deviation[:, None]
        weights[f"{name}_bias"] = weights[f"{name}_bias"] - mean @ weights[name]
    return weights


def compute_losses(weights, graph, counts):
    """The cross entropy of each output, per detection."""
    predicted = apply_network(weights, graph, jnp, jax.ops.segment_sum)
    losses = [
        jnp.sum(
            optax.sigmoid_binary_cross_entropy(odds, true[:, None] > jnp.arange(odds.shape[1])).sum(1),
            where=true >= 0,
        )
        for odds, true in zip(predicted, counts, strict=True)
    ]
    return jnp.array(losses) / jnp.sum(counts.cells >= 0)


def train(member):
    rng = np.random.default_rng(member)
    examples = [load_labelled_graph(index) for index in range(TABLE_COUNT + MOVIE_COUNT)]
    probabilities = np.sqrt([len(graph.nodes) for graph, _ in examples])
    probabilities /= probabilities.sum()
    statistics = {}
    for name, field in (("nodes", "nodes"), ("links", "link_features"), ("contacts", "contact_features")):
        values = np.concatenate([getattr(graph, field)[::10] for graph, _ in examples])
        statistics[name] = values.mean(axis=0), values.std(axis=0) + 0.02
    schedule = optax.join_schedules(
        [optax.linear_schedule(0, 0.01, 50), optax.linear_schedule(0.01, 1e-4, STEP_COUNT - 50)], [50]
    )
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.contrib.muon(schedule, weight_decay=0.03))

    @jax.jit
    def update_weights(weights, state, batch):
        def compute_loss(weights):
            losses = compute_losses(apply_standardization(weights, statistics), *batch)
            return losses @ jnp.array(LOSS_WEIGHTS), losses

        gradients, losses = jax.grad(compute_loss, has_aux=True)(weights)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, losses

    weights = initialize_weights(rng, examples[0][0])
    state, history = optimizer.init(weights), []
    for step in range(1, STEP_COUNT + 1):
        weights, state, losses = update_weights(weights, state, sample_batch(rng, examples, probabilities))
        history.append(np.asarray(losses))
        if step % 250 == 0:
            print(
                step, np.mean(history[-250:], axis=0).round(4), f"{time.process_time():.0f} CPU s", flush=True
            )
            np.savez(network.WEIGHTS_PATHS[member], **apply_standardization(weights, statistics))


if __name__ == "__main__":
    train(int(sys.argv[1]))
