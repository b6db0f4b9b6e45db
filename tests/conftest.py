import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and starve the other workers.

# Set before JAX is imported, and inherited by workers and subprocesses, so that each program compiles once.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxtrack-tests-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
# Most tests compile for longer than they run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture(scope="session")
def data():
    """The folder of public reference data."""
    if not os.environ.get("JAXTRACK_DATA"):
        pytest.skip("JAXTRACK_DATA does not name a folder of reference data (see docs/benchmarks.md)")
    return Path(os.environ["JAXTRACK_DATA"]).resolve()


@pytest.fixture(scope="session")
def drifting():
    """Make a movie of well-spaced cells that move a little; `cell` says which is which."""
    import numpy as np
    import pandas as pd

    def make(cells=20, frames=4, dim=2, step=0.4, seed=0):
        rng = np.random.default_rng(seed)
        side = int(np.ceil(cells ** (1 / dim)))
        start = 10 * np.indices((side,) * dim).reshape(dim, -1).T[:cells] + rng.uniform(-3, 3, (cells, dim))
        points = start + step * rng.normal(size=(frames, cells, dim)).cumsum(axis=0)
        frame, cell = np.indices((frames, cells)).reshape(2, -1)
        axes = dict(zip("xyz", points.reshape(-1, dim).T, strict=False))
        return pd.DataFrame({"id": np.arange(len(cell)), "frame": frame, **axes, "cell": cell})

    return make


@pytest.fixture
def compilations():
    """The names of the programs that JAX lowers during a test, even those that the disk cache has."""
    import jax

    names = []

    def listen(event, seconds, fun_name="", **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def light():
    """An energy that compiles quickly, for tests of the maps."""
    import jaxtrack as jt

    return jt.energy.Distance() + jt.energy.AffinePenalty() + jt.energy.Vanishing()
