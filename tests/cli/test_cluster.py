"""`jaxtrack track` on a real Dask cluster of two local processes, and in two JAX processes."""

import os
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
from distributed import WorkerPlugin

import jaxtrack as jt
from jaxtrack.batch.checkpoints import Checkpoints
from jaxtrack.batch.cluster import open_client
from jaxtrack.batch.measuring import read_in_chunks
from jaxtrack.batch.settings import Settings
from jaxtrack.cli.options import reader
from jaxtrack.tracking import chunks


@pytest.fixture(scope="module")
def client():
    with open_client(2, None) as client:
        yield client


def get_worker_pids(client):
    return set(client.run(os.getpid).values())


def test_local_cluster_listens_only_on_localhost(client):
    processes = map(psutil.Process, {os.getpid(), *get_worker_pids(client)})
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_killed_worker_loses_no_movie(client, run_command, drifting, tmp_path):
    class KillFirstWorker(WorkerPlugin):
        """Kill one worker in the middle of the first job that tracks a movie."""

        def transition(self, key, start, finish, **details):
            if finish == "executing" and key.startswith("run_job"):
                try:
                    marker.touch(exist_ok=False)
                except FileExistsError:
                    return
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGKILL)).start()

    marker, pids = tmp_path / "killed", get_worker_pids(client)
    client.register_plugin(KillFirstWorker())
    for seed in range(3):
        jt.write(drifting(seed=seed), f"plate/pos{seed}.csv")
    assert run_command(f"track plate -o parallel --scheduler {client.scheduler.address}")[0] == 0
    assert marker.exists() and len(pids - get_worker_pids(client)) == 1
    assert run_command("track plate -o parallel")[1].count("up to date") == 3
    assert run_command("track plate -o serial")[0] == 0
    for name in ("pos0.csv", "pos1.csv", "pos2.csv", "quality.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(f"parallel/{name}"), pd.read_csv(f"serial/{name}"))


def test_long_movie_has_the_links_of_one_process(client, run_command, drifting, monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "MIN_CHUNK_ROWS", 100)
    jt.write(drifting(frames=60, step=0.1).sample(frac=0.97, random_state=0), "long.csv")
    client.wait_for_workers(2)
    status, output, _ = run_command(f"track long.csv -o parallel.csv --scheduler {client.scheduler.address}")
    assert status == 0 and "1,164 detections" in output and not list(tmp_path.glob(".cache/*/checkpoints/*"))
    assert run_command("track long.csv -o serial.csv")[0] == 0
    parallel, serial = pd.read_csv("parallel.csv"), pd.read_csv("serial.csv")
    assert list(parallel) == list(serial) and parallel[["id", "parent", "track"]].equals(
        serial[["id", "parent", "track"]]
    )


def test_workers_measure_the_table_of_one_process(client, tmp_path):
    rng = np.random.default_rng(0)
    cells = np.arange(1, 10).reshape(3, 3) * (rng.random((70, 3, 3)) < 0.7)
    cells[16:36] = 0
    labels = np.kron(cells, np.pad(np.ones((1, 4, 4), int), ((0, 0), (2, 2), (2, 2)))).astype(np.uint16)
    masks, images = tmp_path / "masks.tif", tmp_path / "gfp.tif"
    for path, stack in ((masks, labels), (images, rng.integers(0, 99, labels.shape, dtype=np.uint16))):
        tifffile.imwrite(path, stack, metadata={"axes": "TYX"})
    options = reader(interval="5 min", voxel_size="0.5 um").options | {"tracks": False}
    del options["images"]
    table = read_in_chunks(masks, [images], Settings(options, {}), client, Checkpoints())
    expected = jt.read(masks, images=images, **options)
    pd.testing.assert_frame_equal(table, expected)
    assert table.attrs == {name: value for name, value in expected.attrs.items() if name != "sources"}


DECISION_SCRIPT = """
import pytest
from jaxtrack.batch.cluster import broadcast_decisions
from jaxtrack.cli.setup import join_cluster
from jaxtrack.errors import InputError

def refuse():
    raise InputError("refused")

is_first = join_cluster()
assert broadcast_decisions(lambda: [is_first, not is_first], 2) == [True, False]
with pytest.raises(InputError, match="refused"):
    broadcast_decisions(refuse, 2)
"""


def test_all_jax_processes_follow_the_decisions_of_the_first():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_PROCESSES": "2"}
    environment |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    command = [sys.executable, "-c", DECISION_SCRIPT]
    processes = [subprocess.Popen(command, env=environment | {"JAX_PROCESS_ID": rank}) for rank in "01"]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
