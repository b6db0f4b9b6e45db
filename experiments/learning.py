"""Learning through the solver, on simulated movies.

    python experiments/learning.py

1. Gradient descent recovers the parameters that a movie was simulated with.
2. What annotating 1, 5 and 20 lineages gains on an unseen movie.
3. `fit` mends a term whose scale was set badly.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jaxtrack as jt

STEP, FLICKER = 1.5, 0.2


class Brownian(jt.Term):
    log_step: jax.Array
    log_flicker: jax.Array

    def move(self, cell, successor):
        moved = sum((successor[axis] - cell[axis]) ** 2 for axis in "xy")
        change = jnp.log(successor["intensity"] / cell["intensity"]) ** 2
        return (moved * jnp.exp(-2 * self.log_step) + change * jnp.exp(-2 * self.log_flicker)) / 2

    def vanish(self, cell):
        return 25.0


class SameBrightness(jt.Term):
    scale: jax.Array

    def move(self, cell, successor):
        return (jnp.log(successor["intensity"] / cell["intensity"]) / self.scale) ** 2


def brownian(frames=12, cells=300, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 100, (2, 1, cells)) + rng.normal(0, STEP, (2, frames, cells)).cumsum(axis=1)
    intensity = np.exp(rng.normal(0, 0.5, cells) + rng.normal(0, FLICKER, (frames, cells)).cumsum(axis=0))
    columns = {"x": x, "y": y, "intensity": intensity}
    return pd.DataFrame(
        {"frame": np.repeat(np.arange(frames), cells)} | {k: v.ravel() for k, v in columns.items()}
    )


def recover():
    """Without any annotation: the free energy, with the densities' normalisers, is minus the log likelihood."""
    cells = brownian()
    problem, links = jt.problem(cells, divisions=False, map="none"), (cells.frame > 0).sum()

    def loss(term):
        energy = jt.Energy([term])
        free = energy(problem, jt.solve(energy, problem, jt.Annealing(refit=False, steps=12)).state)
        return free / links + 2 * term.log_step + term.log_flicker

    term, optimiser = (
        Brownian(jnp.log(3 * STEP), jnp.log(3 * FLICKER)),
        optax.adam(optax.cosine_decay_schedule(0.2, 60), b1=0.6),
    )
    memory, gradient = optimiser.init(term), eqx.filter_jit(jax.grad(loss))
    for _ in range(60):
        update, memory = optimiser.update(gradient(term), memory)
        term = optax.apply_updates(term, update)
    print(
        f"step {jnp.exp(term.log_step):.3f} (true {STEP}), flicker {jnp.exp(term.log_flicker):.3f} (true {FLICKER})"
    )


def movie(seed):
    truth = jt.simulate.nuclei(frames=25, cells=150, speed=9, intensity=True, seed=seed)
    return truth[["id", "frame", "x", "y", "intensity", "parent", "track", "lineage"]]


def wrong(energy, truth):
    return jt.score(jt.track(truth[["id", "frame", "x", "y", "intensity"]], energy=energy), truth).wrong


def annotate():
    seen, unseen = movie(1), movie(2)
    bad = jt.default_energy() + SameBrightness(jnp.array(0.005))
    default = wrong(jt.default_energy(), unseen)
    print(
        f"\nwrong parents on an unseen movie: default {default}, with a scale of 0.005 {wrong(bad, unseen)}"
    )
    longest = seen.lineage.value_counts().index
    for count in (1, 5, 20, len(longest)):
        partial = seen.assign(parent=seen.parent.where(seen.lineage.isin(longest[:count])))
        fitted = jt.fit(bad, partial)
        scale = fitted["SameBrightness"].scale
        print(
            f"{count:4} lineages, {partial.parent.count():5} links: scale {scale:.3f}, wrong {wrong(fitted, unseen)}",
            flush=True,
        )


if __name__ == "__main__":
    recover()
    annotate()
