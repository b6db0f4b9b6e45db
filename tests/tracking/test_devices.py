"""One code path for one device, several, several processes and accelerators."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.energy.parameters import convert_floats
from jaxtrack.tracking.layout import Layout
from jaxtrack.tracking.windows import get_window_shape, select_patches

SCRIPT = """
import sys
from jaxtrack.cli.setup import join_cluster

join_cluster()
import jax, numpy as np, jaxtrack as jt
from jaxtrack.energy import AffinePenalty, Distance, Vanishing

energy = Distance() + AffinePenalty() + Vanishing()
table = jt.track(jt.read(sys.argv[1], tracks=False), energy=energy, map="affine").table
np.savez(sys.argv[2], parent=table["parent"], probability=table["probability"], devices=jax.device_count())
"""


def run_together(folder, *environments):
    command = [sys.executable, "-c", SCRIPT, folder / "cells.csv"]
    outputs = [folder / f"{number}.npz" for number in range(len(environments))]
    processes = [
        subprocess.Popen([*command, output], env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment)
        for output, environment in zip(outputs, environments, strict=True)
    ]
    try:
        assert not any(process.wait(timeout=400) for process in processes)
    finally:
        for process in processes:
            process.kill()
    return [dict(np.load(output)) for output in outputs]


@pytest.mark.slow
def test_the_links_are_the_same_on_one_device_four_devices_and_two_processes(tmp_path, light):
    jt.write(jt.simulate.nuclei(frames=20, cells=230, speed=1.5), tmp_path / "cells.csv")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    cluster |= {"JAX_NUM_PROCESSES": "2", "JAX_NUM_CPU_DEVICES": "1"}
    found = run_together(tmp_path, *(cluster | {"JAX_PROCESS_ID": rank} for rank in "01"))
    found += run_together(tmp_path, {"JAX_NUM_CPU_DEVICES": "4"})
    alone = jt.track(jt.read(tmp_path / "cells.csv", tracks=False), energy=light, map="affine").table
    assert [each["devices"] for each in found] == [2, 2, 4] and (alone["parent"] >= 0).mean() > 0.8
    for each in found:
        np.testing.assert_array_equal(each["parent"], alone["parent"])
        np.testing.assert_allclose(each["probability"], alone["probability"], atol=1e-3)


@pytest.mark.parametrize(("map", "dim", "whole"), [("thin-plate", 2, True), ("rigid", 3, False)])
def test_all_passes_lower_for_tpu_and_cuda(drifting, map, dim, whole):
    energy = jt.default_energy() if whole else jt.Energy([jt.energy.Distance()])
    arguments = convert_floats((energy, jt.problem(drifting(dim=dim), map=map)))
    leaves, structure = jax.tree.flatten(arguments)

    def run_flat(*leaves):
        return jt.run_passes(*structure.unflatten(leaves))[1].assignments

    text = jax.export.export(jax.jit(run_flat), platforms=["tpu", "cuda"])(*leaves).mlir_module()
    assert "stablehlo.while" in text and "f64" not in text.replace(": f64", "") and "callback" not in text


@pytest.mark.filterwarnings("error::UserWarning")
def test_tracking_works_for_a_caller_who_switched_float64_on(drifting, light):
    with jax.enable_x64(True):
        result = jt.track(drifting(), energy=light, map="affine", divisions=False)
        assert np.isfinite(result.energies).all(axis=None) and result.counts()["tracks"] == 20


@pytest.mark.parametrize(("cell_count", "frame_count"), [(500, 10), (25_000, 40)])
def test_accelerator_solves_a_million_rows_in_one_window(monkeypatch, cell_count, frame_count):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    points = np.random.default_rng(0).random((cell_count * frame_count, 2))
    layout = Layout.from_table(
        pd.DataFrame(points, columns=["x", "y"]).eval(f"frame = index // {cell_count}")
    )
    assert len(list(select_patches(layout, layout.source_patches, get_window_shape(len(layout))))) == 1
