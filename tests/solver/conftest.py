import jax
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt


@pytest.fixture(autouse=True)
def _compile_quickly():
    """These problems are so small that optimising their code takes longer than running it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def double():
    """Switch float64 on, and give a function that widens the floats of a pytree."""

    def widened(leaf):
        return np.asarray(leaf, dtype=float) if np.asarray(leaf).dtype.kind == "f" else leaf

    with jax.enable_x64(True):
        yield lambda tree: jax.tree.map(widened, tree)


@pytest.fixture(scope="session")
def crowded():
    """Make three frames of 8, 9 and 10 cells that move so far that their links are in doubt."""

    def make(seed):
        rng = np.random.default_rng(seed)
        frames = [rng.uniform(0, 30, (8, 2))]
        for _ in range(2):
            cells = np.concatenate([frames[-1], frames[-1][:1]])
            frames.append(cells + rng.normal(0, 2.0, cells.shape) + 1.0)
        table = pd.DataFrame(np.concatenate(frames), columns=["x", "y"])
        return table.assign(frame=np.repeat([0, 1, 2], [8, 9, 10]), glow=rng.normal(size=len(table)))

    return make


@pytest.fixture(scope="session")
def problems(crowded):
    """Problems of one padded shape, so that they share compiled code."""
    made = [jt.problem(crowded(seed), joint=True) for seed in range(8)]
    like = max(made, key=lambda each: each.sizes)
    return [jt.problem(crowded(seed), joint=True, like=like) for seed in range(8)]
