"""Optax on an energy's trainable parameters, through the solver."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxtrack.core.problem import Problem
from jaxtrack.energy.parameters import convert_floats, is_calibrated
from jaxtrack.energy.term import Energy
from jaxtrack.solver.supervision import Labels, compare_with_labels


class Example(NamedTuple):
    """A problem, the energy as calibrated on its movie, and the labels to train on and to validate on."""

    energy: Energy
    problem: Problem
    training: Labels
    held_out: Labels


def get_trainable_mask(energy: Energy, only: Callable[[Any], bool] = lambda term: True) -> Energy:
    """A mask of the energy's leaves: the arrays of `only` these terms, bar what is calibrated."""

    def mark_arrays(tree: Any, is_selected: bool) -> Any:
        def mark_leaf(node: Any) -> Any:
            return (
                jax.tree.map(lambda _: False, node)
                if is_calibrated(node)
                else bool(is_selected) and eqx.is_inexact_array(node)
            )

        return jax.tree.map(mark_leaf, tree, is_leaf=is_calibrated)

    return eqx.tree_at(
        lambda mask: mask.terms,
        mark_arrays(energy, False),
        tuple(mark_arrays(t, only(t)) for t in energy.terms),
    )


def _apply_step(start: Array, by: Array) -> Array:
    """A parameter after a step, in its own units: a number moves by factors, an array by its typical entry."""
    if start.ndim:
        return start + 0.1 * jnp.maximum(jnp.sqrt(jnp.mean(start**2)), 0.2) * by
    unit = jnp.where(start == 0, 0.3, 0.03 * jnp.abs(start))
    return unit * jnp.sinh(jnp.arcsinh(start / unit) + by)


def _get_loss(step: Energy, start: Energy, example: Example) -> tuple[Array, Array]:
    """The surrogate loss of the training labels, and minus the log probability of the held-out ones."""
    energy = eqx.combine(jax.tree.map(_apply_step, start, step), example.energy)
    surrogate, surprise = compare_with_labels(energy, example.problem, example.training)
    return surrogate, jnp.sum(surprise * example.held_out.annotated)


@eqx.filter_jit
def _get_gradient(step: Energy, start: Energy, example: Example) -> tuple[Energy, Array]:
    return eqx.filter_grad(_get_loss, has_aux=True)(step, start, example)


def train(
    energy: Energy,
    examples: Sequence[Example],
    mask: Energy,
    *,
    steps: int,
    learning_rate: float = 0.1,
    decay: float = 0.0,
    checks: int = 10,
    probabilities: Float[np.ndarray, " examples"] | None = None,
    seed: int = 0,
) -> Energy:
    """Descend on one example at a time. Of `checks` points on the way, and the start, return the one that
    best predicts the annotations set aside; with no checks, the last.

    `decay` draws the parameters back towards their start.
    """
    start = jax.tree.map(jnp.asarray, eqx.filter(energy, mask))
    if not jax.tree.leaves(start):
        return energy
    examples = [
        each._replace(energy=convert_floats(eqx.filter(each.energy, mask, inverse=True))) for each in examples
    ]
    schedule = optax.warmup_cosine_decay_schedule(0.2 * learning_rate, learning_rate, steps // 20, steps)
    # Clipping gives each example the same weight, however many links it holds and however wrong they are.
    optimiser = optax.chain(
        optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adamw(schedule, b2=0.95, weight_decay=decay)
    )

    @jax.jit
    def apply_gradient(gradient: Energy, optimiser_state: Any, step: Energy) -> tuple[Energy, Any]:
        update, memory = optimiser.update(gradient, optimiser_state, step)
        return optax.apply_updates(step, update), memory

    def get_validation_loss(step: Energy) -> float:
        return sum(
            float(_get_gradient(step, start, each)[1]) for each in examples if each.held_out.annotated.any()
        )

    step = best = jax.tree.map(jnp.zeros_like, start)
    optimiser_state, lowest = optimiser.init(step), get_validation_loss(step) if checks else np.inf
    order = np.random.default_rng(seed).choice(len(examples), steps, p=probabilities)
    for segment in np.array_split(order, max(checks, 1)):
        for index in segment:
            step, optimiser_state = apply_gradient(
                _get_gradient(step, start, examples[index])[0], optimiser_state, step
            )
        if (found := get_validation_loss(step) if checks else 0.0) <= lowest:
            best, lowest = step, found
    return eqx.combine(jax.device_get(jax.tree.map(_apply_step, start, best)), energy)
