"""A message-passing network that gives the log odds of each proposal.

It is evaluated with NumPy, since every movie has another graph and would compile anew. Training
(`experiments/repair_training.py`) evaluates the same function with JAX.
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxtrack.repair.features import Graph
from jaxtrack.threads import map_in_threads

WEIGHTS_PATHS = [Path(__file__).with_name(f"network_{member}.npz") for member in range(2)]
"""An ensemble. On movies unlike their training data the members err differently."""
LAYER_COUNT = 5
MAX_CELL_COUNT = 6
"""The most cells in one mask."""
MAX_EVENT_COUNT = 2
"""Appearances, or vanishings, in one mask that have their own log odds. Further ones cost as the last."""


class LogOdds(NamedTuple):
    """Column `k` holds the log odds that the count is over `k`."""

    cells: Float[np.ndarray, "detections 6"]
    appearances: Float[np.ndarray, "detections 2"]
    vanishings: Float[np.ndarray, "detections 2"]
    divisions: Float[np.ndarray, "detections 1"]
    links: Float[np.ndarray, "links 6"]  # of the cells that pass along the link
    joins: Float[np.ndarray, "contacts 1"]  # that the source is a fragment of the target's cell


def _sum_segments(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    size = len(segments)
    return (
        scipy.sparse.csc_array((np.ones(size, values.dtype), segments, np.arange(size + 1)), (count, size))
        @ values
    )


def apply_network(
    weights: Mapping[str, Any], graph: Graph, xp: Any = np, sum_segments: Callable = _sum_segments
) -> LogOdds:
    """Evaluate the network with the array module `xp` and its `sum_segments(values, segments, count)`.

    Each layer passes messages along links and contacts, and to a whole tracklet from its mean and its two
    ends. So the evidence at either end of a merge reaches all of it, whatever its length.
    """
    count, tracklet_count = len(graph.nodes), len(graph.tracklet_ends.source)
    lengths = xp.maximum(sum_segments(xp.ones((count, 1), "float32"), graph.tracklet, tracklet_count), 1)

    def project(name: str, values: Any) -> Any:
        return values @ weights[name] + weights[f"{name}_bias"]

    def normalize(values: Any) -> Any:
        return values / xp.sqrt(xp.mean(values * values, axis=1, keepdims=True) + 1e-3)

    def update_pairs(name: str, states: Any, pairs: Any) -> tuple[Any, Any]:
        source, target = project(f"{name}_source", nodes), project(f"{name}_target", nodes)
        states = xp.maximum(project(name, states) + source[pairs.source] + target[pairs.target], 0)
        return states, states * (0.5 + 0.5 * xp.tanh(project(f"{name}_gate", states)))

    nodes = normalize(project("nodes_hidden", xp.maximum(project("nodes", graph.nodes), 0)))
    links, contacts = project("links", graph.link_features), project("contacts", graph.contact_features)
    for layer in range(LAYER_COUNT):
        link_update, link_messages = update_pairs(f"links_{layer}", links, graph.links)
        contact_update, contact_messages = update_pairs(f"contacts_{layer}", contacts, graph.contacts)
        links, contacts = links + link_update, contacts + contact_update
        tracklets = [sum_segments(nodes, graph.tracklet, tracklet_count) / lengths]
        tracklets += [nodes[end] for end in graph.tracklet_ends]
        messages = [sum_segments(link_messages, end, count) for end in graph.links]
        messages += [sum_segments(contact_messages, graph.contacts.source, count), nodes]
        hidden = project(f"messages_{layer}", xp.concatenate(messages, axis=1))
        hidden += project(f"tracklets_{layer}", xp.concatenate(tracklets, axis=1))[graph.tracklet]
        nodes = normalize(nodes + project(f"nodes_{layer}", xp.maximum(hidden, 0)))
    return LogOdds(  # type: ignore[call-arg]
        *(project(f"{name}_output", nodes) for name in LogOdds._fields[:4]),
        project("links_output", update_pairs(f"links_{LAYER_COUNT}", links, graph.links)[0]),
        project("joins_output", update_pairs(f"contacts_{LAYER_COUNT}", contacts, graph.contacts)[0]),
    )


@cache
def _load_weights(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return {name: values.astype(np.float32) for name, values in file.items()}


def predict_log_odds(graph: Graph) -> LogOdds:
    """The mean log odds by the shipped weights."""
    arguments = [(_load_weights(path), graph) for path in WEIGHTS_PATHS]
    members = list(map_in_threads(apply_network, arguments, graph.nodes.size))
    return LogOdds(*(np.mean(each, axis=0) for each in zip(*members, strict=True)))
