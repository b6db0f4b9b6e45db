"""Traces kept on disk."""

import os
import subprocess
import sys

import numpy as np

from jaxtrack import traces
from jaxtrack.devices import Packed
from jaxtrack.stages import Stage


def test_a_trace_is_reused_for_new_values_but_not_for_another_layout(tmp_path):
    calls = []

    def power(tree):
        calls.append(tree["power"])
        return (tree["values"] ** tree["power"],)

    def run(values, exponent):
        packed = Packed.pack({"values": np.array(values, dtype=np.float32), "power": exponent})
        return Stage(power)(packed)[0].tolist()

    with traces.kept_in(tmp_path / "traces"):
        assert [run([1, 2], 2), run([3, 4], 2), run([3, 4], 3), run([5], 2)] == [
            [1, 4],
            [9, 16],
            [27, 64],
            [25],
        ]
    assert calls == [2, 3, 2] and len(list((tmp_path / "traces").iterdir())) == 3
    assert run([1, 2], 2) == [1, 4] and len(calls) == 4

    for damage in (lambda content: b"", lambda content: content[:-9] + b"corrupted"):
        for path in (tmp_path / "traces").iterdir():
            path.write_bytes(damage(path.read_bytes()))
        calls.clear()
        with traces.kept_in(tmp_path / "traces"):
            assert run([1, 2], 2) == run([1, 2], 2) == [1, 4] and len(calls) == 1

    (tmp_path / "file").touch()
    with traces.kept_in(tmp_path / "file" / "traces"):
        assert run([1, 2], 2) == [1, 4]


def test_cache_compilations_writes_to_its_directory(tmp_path):
    script = "import sys, jax, jaxtrack; jax.numpy.ones(2); jaxtrack.cache_compilations(sys.argv[1]); jax.jit(abs)(1.0)"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert any(tmp_path.iterdir())


def test_traced_costs_do_not_depend_on_the_hash_seed():
    """Otherwise every process would miss the compilation cache."""
    script = """
import jax, jaxtrack as jt
from jaxtrack.energy.view import View
problem = jt.problem(jt.simulate.colony(frames=3, cells=4))
print(jax.make_jaxpr(lambda problem: tuple(jt.energy.Size().costs(View(problem))))(problem))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second and b"gather" in first
