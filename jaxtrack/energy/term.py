"""Terms and their weighted sum, the energy. Built-in and users' terms use the same mechanism."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.core.features import Features, FeatureSpec
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.kinds import DEFAULT_KINDS, HypothesisKind
from jaxtrack.core.problem import Problem, State
from jaxtrack.energy.barriers import Bethe, Entropy
from jaxtrack.energy.checks import check_barrier, check_term
from jaxtrack.energy.coupling import COUPLING_METHODS, Coupling
from jaxtrack.energy.parameters import Evidence, list_calibrated
from jaxtrack.energy.view import FORBIDDEN, View, evaluate_masked
from jaxtrack.errors import InputError, unknown

PLAIN_COST = "plain_cost"  # The shared cost of the terms that are no likelihood ratios.


class Term(eqx.Module):
    """A part of the energy: a scalar function of `(problem, state)`.

    Most terms define any of these methods, each giving the cost of one hypothesis:
    `move(cell, successor)`, `divide(mother, first, second)`, `appear(cell)`, `vanish(cell)`, or the method of a
    kind listed in `kinds`. A cost that is NaN, as from a blank in the table, counts as 0.

    `triple(before, cell, after)` prices two successive links, and `pair(cell, successor, neighbour,
    neighbour_successor)` the links of two neighbouring cells.

    Any other term overrides `__call__`, and its gradient by the assignments is its cost.

    Fields that are arrays are trainable by `fit`, Python numbers are fixed, and `Calibrated` ones are
    estimated from each movie. None of them recompiles when its value changes, except integers and booleans.

    Attributes:
        charge_daughters: whether `move` is charged on each link of the events that the term has no method for.
        max_coupling_cost: the most nats by which `triple` or `pair` favours or penalises a link, at each of its ends.
        columns: the table's columns that the term reads, or None for any. Naming them saves memory.
        needs: one of `OPTIONAL_FEATURES`, without which the term is 0, so that a movie that lacks it skips the term.
        features: the features that it reads besides the built-in ones.
        kinds: the hypothesis kinds that it adds to the built-in ones.
        requires: the shared costs that it reads. A term that requires any provides none.
        min_training_links: `fit` trains the term's arrays only if it has this many annotated links.
        closed_form: how the closed-form updates of the geometry account for it, if they do: as "springs" on the
            links, or as a quadratic penalty on the "maps" or on the "tracks".
    """

    charge_daughters: ClassVar[bool] = True
    max_coupling_cost: ClassVar[float] = 2.0
    columns: ClassVar[tuple[str, ...] | None] = None
    needs: ClassVar[str | None] = None
    features: ClassVar[tuple[FeatureSpec, ...]] = ()
    kinds: ClassVar[tuple[HypothesisKind, ...]] = ()
    requires: ClassVar[tuple[str, ...]] = ()
    min_training_links: ClassVar[int] = 0
    closed_form: ClassVar[Literal["springs", "maps", "tracks"] | None] = None

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def provides(self) -> str | None:
        """The shared cost that the term's weighted costs are added to."""
        return None if self.columns == () else PLAIN_COST

    @property
    def linear(self) -> bool:
        """Whether the term is a sum of assignments times costs."""
        return type(self).__call__ is Term.__call__

    @property
    def is_coupling(self) -> bool:
        """Whether the term prices pairs of links."""
        return any(hasattr(self, name) for name in COUPLING_METHODS)

    @property
    def is_pairwise(self) -> bool:
        """Whether the term leaves the hypotheses of different frame pairs uncoupled."""
        return bool(self.linear or self.closed_form) and not self.is_coupling

    def __call__(self, problem: Problem, state: State) -> Float[Array, ""]:
        return self.sum_costs(self.costs(View.from_state(problem, state)), problem, state)

    def sum_costs(self, costs: Hypotheses, problem: Problem, state: State) -> Float[Array, ""]:
        """The term's value, given its `costs`."""
        total = jnp.sum(costs.flat() * state.assignments)
        return total + Coupling(self, 1.0, problem).evaluate(state.assignments) if self.is_coupling else total

    def costs(self, view: View) -> Hypotheses:
        """The cost of every hypothesis."""
        names = [kind.name for kind in view.problem.kinds if hasattr(self, kind.name)]
        if not names and not self.is_coupling:
            known = ", ".join(kind.name for kind in view.problem.kinds)
            raise InputError(f"the term {self.name} defines none of {known}, triple, pair or __call__")
        return self.padded(
            view, **{name: self._evaluate_method(view, name, getattr(self, name), name) for name in names}
        )

    def padded(self, view: View, **costs: Array) -> Hypotheses:
        """The costs of all kinds as blocks, from the `costs` of some."""
        problem = view.problem

        def get_block(kind: HypothesisKind) -> Array:
            shape = problem.get_block_shape(kind)
            if kind.name in costs:
                return costs[kind.name].reshape(shape)
            if self.charge_daughters and "move" in costs and kind.link_count:
                return sum(problem.gather_links(kind, costs["move"].reshape(problem.link_shape)))  # type: ignore[return-value]
            return jnp.zeros(shape)

        return problem.collect(map(get_block, problem.kinds))

    def _evaluate_method(self, view: View, kind: str, method: Callable[..., Array], name: str) -> Array:
        cost = evaluate_masked(view, kind, method)
        if cost.ndim != 2:
            raise InputError(
                f"{self.name}.{name} must return one number, not an array of shape {cost.shape[2:]}"
            )
        return jnp.clip(cost, -FORBIDDEN, FORBIDDEN)

    def evidence(self, view: View, state: State, variance: Float[Array, "maps basis"]) -> list[Evidence]:
        """The gradient and curvature by each `Calibrated` field, in their order. `variance` is the maps'.

        By default the term is taken as a negative log likelihood, normaliser included.
        """

        def differentiate(index: int, value: Array) -> Evidence:
            def evaluate_energy(flat: Array) -> Array:
                term = eqx.tree_at(
                    lambda term: list_calibrated(term)[index].value, self, flat.reshape(value.shape)
                )
                return (
                    term.costs(view).flat() @ state.assignments if self.linear else term(view.problem, state)
                )

            # Both are NaN if every hypothesis of a window is blank, which is no evidence.
            gradient, hessian = (
                jnp.nan_to_num(by(evaluate_energy)(value.ravel())) for by in (jax.grad, jax.hessian)
            )
            # Away from the minimum the Hessian may be indefinite: reflect its negative eigenvalues.
            curvature, axes = jnp.linalg.eigh(jax.lax.stop_gradient(hessian))
            return Evidence(gradient, (axes * jnp.sign(curvature)) @ axes.T @ hessian)

        return [
            differentiate(index, jnp.asarray(field.value))
            for index, field in enumerate(list_calibrated(self))
        ]

    def __add__(self, other: "Term | Energy") -> "Energy":
        return 1.0 * self + other

    def __rmul__(self, weight: float) -> "Energy":
        return Energy((self,), weights=(weight,))

    __mul__ = __rmul__


class TermCosts(NamedTuple):
    """A linear term's unweighted costs as blocks, and whether they change with the maps or track coordinates."""

    weight: float
    term: Term
    costs: Hypotheses
    is_geometric: bool


class Energy(eqx.Module):
    """What the tracker minimises. Build one with `+`, and weigh a term with `0.5 * term`.

    Args:
        terms: The terms, in any order.
        barrier: What keeps the assignments soft; `Bethe()` by default.
    """

    terms: tuple[Term, ...]
    barrier: Entropy
    weights: tuple[float, ...]

    def __init__(
        self, terms: Sequence[Term], barrier: Entropy | None = None, weights: Sequence[float] | None = None
    ) -> None:
        for term in terms:
            if not isinstance(term, Term):
                raise InputError(f"an energy is made of instances of jaxtrack.Term, not of {term!r}")
        self.terms = tuple(terms)
        self.barrier = Bethe() if barrier is None else barrier
        check_barrier(type(self.barrier))
        for term in terms:
            check_term(type(term), (*(kind.name for kind in self.kinds), *COUPLING_METHODS))
        weights = [1.0] * len(terms) if weights is None else weights
        self.weights = tuple(float(weight) if isinstance(weight, int) else weight for weight in weights)

    @property
    def names(self) -> list[str]:
        """The terms' names: their classes', numbered where one is used again."""
        seen: Counter[str] = Counter()
        names = []
        for term in self.terms:
            seen[term.name] += 1
            names.append(term.name if seen[term.name] == 1 else f"{term.name}{seen[term.name]}")
        return names

    def items(self) -> Iterator[tuple[str, float, Term]]:
        """Each term with its name and weight."""
        return zip(self.names, self.weights, self.terms, strict=True)

    @property
    def kinds(self) -> tuple[HypothesisKind, ...]:
        """The built-in hypothesis kinds, then those that the terms add."""
        added = {kind for term in self.terms for kind in term.kinds} - set(DEFAULT_KINDS)
        kinds = (*DEFAULT_KINDS, *sorted(added, key=lambda kind: kind.name))
        for name, count in Counter(kind.name for kind in kinds).items():
            if count > 1:
                raise InputError(f"{count} different hypothesis kinds are named {name!r}")
        return kinds

    @property
    def features(self) -> tuple[FeatureSpec, ...]:
        """The features that the terms add."""
        return tuple(
            sorted({spec for term in self.terms for spec in term.features}, key=lambda spec: spec.name)
        )

    @property
    def is_pairwise(self) -> bool:
        """Whether no term couples the hypotheses of different frame pairs."""
        return all(term.is_pairwise for term in self.drop_idle_couplings().terms)

    def drop_idle_couplings(self) -> "Energy":
        """The energy less the terms that would lengthen the schedule although their weight is the Python number 0."""
        return self.without(
            *(
                name
                for name, weight, term in self.items()
                if not term.is_pairwise and isinstance(weight, float) and weight == 0
            )
        )

    def evaluate_linear_terms(self, view: View) -> dict[str, TermCosts]:
        """The costs of each linear term by name; the shared costs are recorded in `view`.

        They come in a canonical order, so that not even rounding depends on the order of the terms.
        """
        problem, evaluated = view.problem, {}
        linear = [item for item in self.items() if item[2].linear]
        for name, weight, term in sorted(linear, key=lambda item: (bool(item[2].requires), item[2].name)):
            view.read = set()
            is_skipped = term.needs in problem.blank_features
            parts = zip(problem.kinds, term.padded(view) if is_skipped else term.costs(view), strict=True)
            costs = problem.collect(part.reshape(problem.get_block_shape(kind)) for kind, part in parts)
            evaluated[name] = TermCosts(
                weight, term, costs, any(key.partition("/")[0] in ("warped", "smoothed") for key in view.read)
            )
            if term.provides and not term.requires:
                zeros = jax.tree.map(jnp.zeros_like, costs)
                view.shared[term.provides] = view.shared.get(term.provides, zeros).plus(weight, costs)
        return evaluated

    def add_features(self, problem: Problem) -> Problem:
        """The problem with the features that the terms add. A window of a movie has them already."""
        if problem.movie is None or not self.features:
            return problem
        added = Features(problem.movie, self.features, problem.cells).evaluate_all()
        return dataclasses.replace(problem, cells=problem.cells | added)

    def by_term(self, problem: Problem, state: State) -> dict[str, Float[Array, ""]]:
        """The energy split by term, with "barrier" and "constraints"."""
        problem = self.add_features(problem)
        linear = self.evaluate_linear_terms(View.from_state(problem, state))
        parts = {
            name: weight
            * (term.sum_costs(linear[name].costs, problem, state) if term.linear else term(problem, state))
            for name, weight, term in self.items()
        }
        return parts | {
            "barrier": self.barrier(problem, state),
            "constraints": self.barrier.lagrange(problem, state),
        }

    def __call__(self, problem: Problem, state: State) -> Float[Array, ""]:
        return jnp.sum(jnp.stack(list(self.by_term(problem, state).values())))

    def __add__(self, other: "Term | Energy") -> "Energy":
        """The terms of both, under whichever barrier is not the default; of two such, the left one."""
        other = other if isinstance(other, Energy) else Energy([other])
        barrier = other.barrier if eqx.tree_equal(self.barrier, Bethe()) is True else self.barrier
        return Energy(self.terms + other.terms, barrier, self.weights + other.weights)

    def __rmul__(self, weight: float) -> "Energy":
        return Energy(self.terms, self.barrier, [weight * each for each in self.weights])

    __mul__ = __rmul__

    def _get_index(self, name: str) -> int:
        if name not in self.names:
            raise unknown("term", name, self.names)
        return self.names.index(name)

    def __getitem__(self, name: str) -> Term:
        return self.terms[self._get_index(name)]

    def without(self, *names: str) -> "Energy":
        """The energy less the named terms."""
        kept = sorted(set(range(len(self.terms))) - {self._get_index(name) for name in names})
        return Energy([self.terms[n] for n in kept], self.barrier, [self.weights[n] for n in kept])

    def weighted(self, **weights: float) -> "Energy":
        """The energy with new weights for the named terms."""
        new = {self._get_index(name): weight for name, weight in weights.items()}
        return Energy(self.terms, self.barrier, [new.get(n, old) for n, old in enumerate(self.weights)])

    def with_barrier(self, barrier: Entropy) -> "Energy":
        return Energy(self.terms, barrier, self.weights)
