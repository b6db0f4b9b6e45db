"""A trainable term on users' own columns."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell
from jaxtrack.errors import InputError


class Neural(Term):
    """A network on how the named columns change along a link. It costs nothing until `fit` has trained it.

    Args:
        columns: A list of names, or the length of each name's vectors. `fit` finds the lengths in its tables.
        width: The number of units in each of the two hidden layers.
        seed: For the initial weights.
    """

    network: eqx.nn.MLP
    lengths: tuple[tuple[str, int], ...] = eqx.field(static=True)

    def __init__(self, columns: Sequence[str] | Mapping[str, int], width: int = 16, seed: int = 0) -> None:
        columns = [columns] if isinstance(columns, str) else columns
        self.lengths = tuple((columns if isinstance(columns, Mapping) else dict.fromkeys(columns, 1)).items())
        inputs = 3 * sum(length for _, length in self.lengths)
        network = eqx.nn.MLP(inputs, 2, width, 2, use_final_bias=False, key=jax.random.key(seed))
        self.network = eqx.tree_at(lambda network: network.layers[-1].weight, network, jnp.zeros((2, width)))

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name, _ in self.lengths)

    def _score_link(self, cell: Cell, successor: Cell) -> Float[Array, " 2"]:
        for name, length in self.lengths:
            if jnp.size(cell[name]) != length:
                raise InputError(
                    f"column {name!r} has {jnp.size(cell[name])} values in a row, but the term Neural has {length}"
                )
        before, after = (
            jnp.concatenate([jnp.ravel(each[name]) for name in self.columns]) for each in (cell, successor)
        )
        change = 4 * (after - before) / (jnp.abs(after) + jnp.abs(before) + 1e-20)
        return 4 * self.network(
            jnp.concatenate([change, jnp.abs(change), jnp.log(jnp.abs(change) + 0.02) / 2])
        )

    def move(self, cell: Cell, successor: Cell) -> Float[Array, ""]:
        return self._score_link(cell, successor)[0]

    def divide(self, mother: Cell, first: Cell, second: Cell) -> Float[Array, ""]:
        return self._score_link(mother, first)[1] + self._score_link(mother, second)[1]
