"""A real Dask scheduler with two workers, and two pretraining workers, all as processes on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from s2bt import cluster
from s2bt.models.folder import load_model
from tests.makers import PLANTS, SMALL, contents, disc, lake, pixel_box, serve_item, write_sites


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def started(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *arguments], **{"stderr": subprocess.DEVNULL} | options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def dask(tmp_path):
    import distributed

    address, local = (
        f"tcp://127.0.0.1:{free_port()}",
        ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(started("dask", "scheduler", *local, f"--port={address.rpartition(':')[2]}"))
        # In another folder, as on another machine.
        worker = ["dask", "worker", address, *local, "--nthreads=1", "--no-nanny", f"--local-directory={tmp_path}"]
        workers = {p.pid: p for p in (stack.enter_context(started(*worker, cwd=tmp_path.parent)) for _ in range(2))}
        client = stack.enter_context(distributed.Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        pids = client.run(os.getpid)
        yield SimpleNamespace(
            flag=f"--scheduler={address}", client=client, workers={name: workers[pid] for name, pid in pids.items()}
        )


def test_every_command_gives_the_same_on_a_cluster(dask, valley, tiny, classifier, server, cli):
    Path("scenes").symlink_to(valley.scenes)
    write_sites("lake.geojson", {"Alba": pixel_box(20, 20, 180, 180)})
    server.set(
        items=[serve_item(server, f"2024-05-1{day}", lake((PLANTS, disc(100, 100, 9 * day)))) for day in range(3)]
    )
    for number, command in enumerate([
        ["rois", f"--labels={valley.labels}", "--scenes=scenes"],
        ["scenes", "scenes"],
        ["index", "scenes", f"--encoder={tiny}", "--stride=64"],
        ["detect", "scenes", f"--sites={valley.sites}", f"--model={classifier}"],
        ["detect", "scenes"],
        ["monitor", "--sites=lake.geojson", "--since=2024-01-01", f"--catalog={server.url}"],
    ]):  # fmt: skip
        done = dask.client.run(lambda dask_worker: dask_worker.state.executed_count)
        cli(*command, f"--out=here{number}")
        cli(*command, f"--out=there{number}", dask.flag)
        assert contents(f"there{number}") == contents(f"here{number}")
        assert sum(dask.client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 2 + sum(
            done.values()
        )


def test_a_worker_killed_midway_changes_nothing(dask, valley, tiny, cli):
    command = ["index", str(valley.scenes), f"--encoder={tiny}"]
    cli(*command, "--out=here")
    with started("s2bt", *command, "--out=there", dask.flag) as run:
        while not (
            Path("there/manifest.json").exists()
            and (busy := [w for w, tasks in dask.client.processing().items() if tasks])
        ):
            assert run.poll() is None
            time.sleep(0.005)
        dask.workers[busy[0]].kill()
        assert run.wait(300) == 0
    assert contents("there") == contents("here")


def test_an_absent_scheduler_is_named(valley, cli, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_S", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flag = f"--scheduler=tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "No Dask scheduler answers" in cli("detect", valley.scenes, "--out=d", flag, status=1).err
    assert not Path("d").exists()


def test_two_workers_pretrain_as_one_does_even_across_a_restart(valley_records, cli):
    flags = ["pretrain", f"--records={valley_records}", *SMALL, "--epochs=8", "--optimizer=lars", "--learning_rate=0.5"]

    @contextlib.contextmanager
    def workers():
        addresses = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
        with contextlib.ExitStack() as stack:
            configs = (json.dumps({"cluster": addresses, "task": {"type": "worker", "index": n}}) for n in range(2))
            options = {"stderr": subprocess.PIPE, "text": True}
            yield [
                stack.enter_context(started("s2bt", *flags, "--out=two", env=os.environ | {"TF_CONFIG": c}, **options))
                for c in configs
            ]

    cli(*flags, "--out=one")
    with workers() as (chief, other):
        next(line for line in chief.stderr if line.startswith("Epoch 2/"))
        other.kill()
        error = chief.communicate(timeout=300)[1]
        assert "A worker was lost" in error
        assert "Traceback" not in error
    with workers() as both:
        assert all("Resuming after epoch" in each.communicate(timeout=300)[1] for each in both)
        assert [each.returncode for each in both] == [0, 0]
    one, two = load_model("one"), load_model("two")
    losses = [[epoch["loss"] for epoch in model.made_from["history"]] for model in (one, two)]
    np.testing.assert_allclose(losses[1], losses[0], rtol=0.01)
    for name in (name for name in one.weights if "moving_variance" not in name):
        np.testing.assert_allclose(two.weights[name], one.weights[name], atol=5e-3)
