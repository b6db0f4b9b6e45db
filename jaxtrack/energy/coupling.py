"""Higher-order terms: costs of two successive links (`triple`), and of the links of two neighbours (`pair`).

They enter the solver by mean field: a link is charged its expected cost with the other links. That cost only ranks
the links that compete for one cell, relative to their mean, so that it favours no kind of event: otherwise a division
or a broken track would escape it.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtrack.core.arrays import gather_rows
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.problem import Problem
from jaxtrack.energy.view import FORBIDDEN, View, apply_masked
from jaxtrack.errors import InputError

COUPLING_METHODS = ("triple", "pair")
MIN_PROBABILITY = 1e-9
LinkValues = Float[Array, "slots sources"]


class Coupling:
    """The costs that one term gives all successive and neighbouring links of a problem, evaluated once."""

    def __init__(self, term: Any, weight: Array | float, problem: Problem) -> None:
        self.problem, self.limit = problem, term.max_coupling_cost
        self.target = problem.target.reshape(problem.link_shape)
        self.is_used = self.target != jnp.arange(problem.source_count)
        self.triples = self.pairs = None
        if hasattr(term, "triple"):
            self.triples = weight * self._evaluate_method(term.triple, self.target, has_own_source=False)
        if hasattr(term, "pair"):
            self.pairs = weight * self._evaluate_method(
                term.pair, problem.neighbours[:, None], has_own_source=True
            )

    def _gather_links(self, values: Array, cells: Int[Array, "... sources"]) -> Array:
        """The `values` of each link that leaves `cells`, on a new first axis; 0 where a cell is no source."""
        is_source = (cells >= 0) & (cells < self.problem.source_count)
        gathered = jnp.take(values, cells, axis=1, mode="clip")
        return jnp.where(
            is_source.reshape(is_source.shape + (1,) * (values.ndim - 2)), gathered, values.dtype.type(0)
        )

    def _evaluate_method(
        self, method: Callable[..., Array], others: Int[Array, "... sources"], has_own_source: bool
    ) -> Float[Array, "slots ... slots sources"]:
        """`method` of each link (last axes) with each link (first axis) that leaves one of its `others`."""
        view, (slot_count, source_count) = View(self.problem), self.problem.link_shape
        shape = (slot_count, *others.shape[:-2], slot_count, source_count)
        names = view.find_read_features(method, [False, True, *[False] * has_own_source, True])

        def flatten(values: Array, rank: int) -> Array:
            """From an array whose first `rank` axes broadcast against `shape`, to blocks."""
            trailing = values.shape[rank:]
            return jnp.broadcast_to(values, shape + trailing).reshape(-1, source_count, *trailing)

        arguments = [
            {name: view.get_cell_feature(name)[:source_count] for name in names[0]},
            {name: flatten(view.get_link_feature(name, undo_drift=False), 2) for name in names[1]},
            *(
                {
                    name: flatten(gather_rows(view.get_cell_feature(name), others), others.ndim)
                    for name in each
                }
                for each in names[2:-1]
            ),
            {
                name: flatten(
                    self._gather_links(view.get_link_feature(name, undo_drift=False), others), len(shape)
                )
                for name in names[-1]
            },
        ]
        costs = apply_masked(
            method, arguments, flatten(self.is_used & self._gather_links(self.is_used, others), len(shape))
        )
        if costs.ndim != 2:
            raise InputError(
                f"{method.__qualname__} must return one number, not an array of shape {costs.shape[2:]}"
            )
        return jnp.clip(costs, -FORBIDDEN, FORBIDDEN).reshape(shape)

    def _centre_costs(
        self, costs: LinkValues, p: LinkValues, sum_rivals: Callable[[Array], Array]
    ) -> LinkValues:
        """`costs` less their mean over the links that compete with each, saturating at the term's limit."""
        weights = (p + MIN_PROBABILITY) * self.is_used
        mean = sum_rivals(weights * costs) / jnp.maximum(sum_rivals(weights), MIN_PROBABILITY)
        return self.limit * jnp.tanh((costs - mean) / self.limit)

    def _get_expected_pair_costs(self, moves: LinkValues) -> LinkValues:
        others = self._gather_links(moves, self.problem.neighbours[:, None])
        return jnp.sum(others * self.pairs, axis=(0, 1)) / jnp.maximum(others.sum(axis=(0, 1)), 1)

    def evaluate(self, assignments: Float[Array, " hypotheses"]) -> Float[Array, ""]:
        """The expected cost of all pairs of moves, neither centred nor saturated."""
        moves, total = self.problem.split_blocks(assignments).move, jnp.zeros(())
        if self.triples is not None:
            total += jnp.sum(moves * self._gather_links(moves, self.target) * self.triples)
        if self.pairs is not None:
            total += jnp.sum(moves * self._get_expected_pair_costs(moves)) / 2
        return total

    def compute_costs(self, assignments: Float[Array, " hypotheses"]) -> Hypotheses:
        """The cost of every hypothesis, given the probabilities of the others."""
        problem, blocks = self.problem, self.problem.split_blocks(assignments)
        p, moves = problem.sum_by_link(blocks), blocks.move
        leaving = entering = jnp.zeros(problem.link_shape)
        if self.triples is not None:
            entering = jnp.sum(self._gather_links(moves, self.target) * self.triples, axis=0)
            by_link = jnp.moveaxis(moves * self.triples, 0, -1)
            leaving += problem.sum_by_target(by_link)[: problem.source_count].T
        if self.pairs is not None:
            leaving += self._get_expected_pair_costs(moves)
        leaving = self._centre_costs(leaving, p, lambda values: values.sum(axis=0))
        entering = self._centre_costs(
            entering, p, lambda values: gather_rows(problem.sum_by_target(values), self.target)
        )

        def get_block(kind: Any) -> Array:
            if not kind.link_count:
                return jnp.zeros(problem.get_block_shape(kind))
            shared, separate = (leaving, entering)[:: 1 if kind.side == "outgoing" else -1]
            # The links of one event do not compete with each other, so it is ranked as the best of them.
            return sum(
                problem.gather_links(kind, separate), reduce(jnp.minimum, problem.gather_links(kind, shared))
            )

        return problem.collect(map(get_block, problem.kinds))
