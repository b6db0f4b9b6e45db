"""What every term, hypothesis kind, barrier and map must satisfy."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtrack as jt
from jaxtrack.core.kinds import DEFAULT_KINDS, Slots
from jaxtrack.energy.parameters import convert_floats, list_calibrated
from jaxtrack.energy.view import View
from jaxtrack.maps import KINDS

TERMS = [
    *jt.default_energy().terms,
    jt.energy.SquaredDistance(),
    jt.energy.SmoothVelocity(),
    jt.energy.OutwardFlow(),
    jt.energy.Neural("area"),
]


class Fuse(jt.HypothesisKind):
    name, side, link_count = "fuse", "incoming", 2


class Trisect(jt.HypothesisKind):
    name, link_count, max_slots = "trisect", 3, 4


class RandomCosts(jt.Term):
    kinds = (Fuse(), Trisect())

    def costs(self, view):
        costs = np.random.default_rng(0).normal(size=view.problem.allowed.shape)
        blocks = zip(view.problem.kinds, view.problem.split(jnp.asarray(costs)), strict=True)
        return view.problem.collect(block + 3 * (kind.link_count > 1) for kind, block in blocks)


@pytest.fixture(scope="module")
def problem():
    cells = jt.simulate.colony(frames=4, cells=8, seed=1)
    cells.loc[3, ["area", "length", "width", "angle"]] = np.nan
    return jt.problem(cells, max_gap=1, kinds=RandomCosts.kinds)


def test_every_built_in_term_is_covered():
    abstract = {jt.Term, jt.Geometric, jt.energy.Event, jt.energy.Likelihood}
    classes = {
        each for each in vars(jt.energy).values() if isinstance(each, type) and issubclass(each, jt.Term)
    }
    assert classes - abstract == {type(term) for term in TERMS}


def test_terms_have_finite_values_and_gradients_and_are_linear_if_declared(problem):
    p = np.random.default_rng(0).uniform(0, 0.2, problem.allowed.shape).astype(np.float32) * problem.allowed
    energy, static = eqx.partition(convert_floats(jt.Energy(TERMS)), eqx.is_array)

    def evaluate_terms(energy, cells, p):
        given = dataclasses.replace(problem, cells=cells, informed=np.True_)
        state = jt.energy.State(p, given.maps, cells["position"] + 0.01, given.price, given.price, 1.0)
        parts = eqx.combine(energy, static).by_term(jax.tree.map(jnp.asarray, given), state)
        return sum(parts[name] for name in energy.names), parts

    evaluate = jax.jit(jax.value_and_grad(evaluate_terms, argnums=(0, 1, 2), has_aux=True))
    (_, whole), gradients = evaluate(energy, problem.cells, p)
    (_, half), _ = evaluate(energy, problem.cells, p / 2)
    whole, half = jax.device_get((whole, half))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((whole, gradients)))
    for name, _, term in energy.items():
        assert not term.linear or half[name] == pytest.approx(
            whole[name] / (2 + 2 * term.is_coupling), rel=1e-4, abs=1e-4
        )


@pytest.mark.parametrize("term", TERMS, ids=lambda term: term.name)
def test_term_declares_what_it_reads_and_gives_evidence_for_each_parameter(problem, term):
    def get_evidence(problem):
        annealer = jt.Annealer(jt.Energy([term]), problem)
        if term.linear:
            view = View.from_state(annealer.problem, annealer.init().state)
            term.costs(view)
            assert view.read & {"x", "y", "frame", "area", "length", "width", "angle"} <= set(term.columns)
        return annealer.evidence(annealer.init())

    shapes = [(each.gradient.shape, each.information.shape) for each in jax.eval_shape(get_evidence, problem)]
    assert shapes == [((each.value.size,), (each.value.size,) * 2) for each in list_calibrated(term)]


@pytest.mark.parametrize("kind", [*DEFAULT_KINDS, Fuse(), Trisect()], ids=repr)
def test_kind_enumerates_distinct_events_whose_links_share_their_owner(problem, kind):
    events = kind.enumerate_events(Slots(6, 2))
    assert len({frozenset(event) for event in events}) == len(events) > 0
    allowed = getattr(problem.split_blocks(problem.allowed), kind.name)
    assert allowed.any()
    if kind.link_count:
        near, far = (problem.source, problem.target)[:: 1 if kind.side == "outgoing" else -1]
        links = np.asarray(problem.get_links(kind))[:, allowed]
        assert (near[links] == np.nonzero(allowed)[1]).all() and np.diff(
            np.sort(far[links], axis=0), axis=0
        ).all()


@pytest.mark.parametrize("barrier", [jt.energy.Entropy(), jt.energy.Bethe()], ids=["entropy", "bethe"])
def test_barrier_converges_to_a_stationary_point_for_all_kinds(problem, barrier):
    energy = jt.Energy([RandomCosts()], barrier)
    annealing = jt.Annealing(start=1.0, cooling=0, sweeps=300, tolerance=1e-5, refit=False)
    solution = jt.solve(energy, problem, annealing)
    assert solution.converged
    blocks, covered = (
        problem.split_blocks(np.asarray(solution.assignments)),
        np.zeros((2, problem.cell_count)),
    )
    for kind, block in zip(problem.kinds, blocks, strict=True):
        side = int(kind.side == "incoming")
        covered[side] += block.sum(axis=0)
        for links in np.asarray(problem.get_links(kind)) if kind.link_count else ():
            np.add.at(covered[1 - side], (problem.target, problem.source)[side][links], block)
    np.testing.assert_allclose(covered[covered > 0], 1, atol=1e-3)
    assert blocks.fuse.sum() > 0.01 and blocks.trisect.sum() > 0.001
    gradient = eqx.filter_jit(eqx.filter_grad(lambda state: energy(problem, state)))(solution.state)
    np.testing.assert_allclose(gradient.assignments[solution.assignments > 1e-6], 0, atol=0.01)


@pytest.mark.parametrize("name", KINDS)
def test_map_starts_as_identity_and_fits_a_rigid_motion(name):
    points = np.random.default_rng(0).uniform(-3, 3, (32, 2))
    targets = points @ np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]]) + 1
    before, after = jax.jit(lambda map: (map(points), map.fit(points, targets, precision=1e-4)(points)))(
        KINDS[name].over(points)
    )
    np.testing.assert_allclose(before, points, atol=1e-6)
    np.testing.assert_allclose(after, points if name == "none" else targets, atol=0.01)


class Misspelt(jt.Term):
    def move(self, cell, successor):
        return 0.0

    def devide(self, mother, first, second):
        return 0.0


class Overshadowed(jt.energy.Size):
    def vanish(self, cell):
        return 0.0


class WithHelper(jt.Term):
    def moved(self, cell, successor):
        return successor["x"] - cell["x"]

    def move(self, cell, successor):
        return self.moved(cell, successor) ** 2


class ValueOnly(jt.energy.Entropy):
    def __call__(self, problem, state):
        return 0.0


class MisspeltBarrier(jt.energy.Bethe):
    def sweep(self, problem, log_weights, start):
        return None


@pytest.mark.parametrize(
    ("terms", "barrier", "message"),
    [
        ([Misspelt()], None, "devide would never be called: did you mean 'divide'"),
        ([Overshadowed()], None, "vanish would never be called"),
        ([WithHelper()], ValueOnly(), "overrides __call__ but not sweeper"),
        ([WithHelper()], MisspeltBarrier(), "did you mean 'sweeper'"),
    ],
)
def test_method_that_would_never_be_called_raises(terms, barrier, message):
    with pytest.raises(jt.InputError, match=message):
        jt.Energy(terms, barrier)
