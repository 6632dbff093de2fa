"""Builds and sweeps on a real Dask scheduler with two workers, all on 127.0.0.1."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import own_variant
import pytest
from support import ROOT, compiling_environment

from tilewright.backends.cpu.host import available_cores
from tilewright.engine.cluster.client import Cluster

pytest.importorskip("distributed")

SIDES, ROWS = [2, 4, 8, 256, 512], range(40, 70)
QUICK = "--device cpu --warmup 1 --repeat 2 --flush-cache=false"
LOCAL = (
    "--host",
    "127.0.0.1",
    "--no-dashboard",
    "--dashboard-address",
    "127.0.0.1:0",
    "--scheduler-file",
    "s.json",
)


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Dask(contextlib.ExitStack):
    def start(self, *words, **variables):
        log = Path(f"dask-{time.monotonic_ns()}.log")
        environment = compiling_environment(**variables)
        command = [sys.executable, "-m", "dask", *words, *LOCAL]
        process = self.enter_context(
            subprocess.Popen(command, stderr=self.enter_context(log.open("w")), env=environment)
        )
        self.callback(process.kill)
        wait_until(lambda: "Registered to" in log.read_text() or "Scheduler at" in log.read_text())
        return process

    def worker(self, **variables):
        return self.start(
            "worker", "--nthreads", "1", "--no-nanny", "--local-directory", "space", **variables
        )


@pytest.fixture
def dask(tilewright):
    with Dask() as cluster:
        cluster.scheduler = cluster.start("scheduler", "--port", "0")
        wait_until(lambda: Path("s.json").exists() and Path("s.json").read_text().endswith("}"))
        cluster.address = json.loads(Path("s.json").read_text())["address"]
        yield cluster


def write_config(rows=ROWS):
    problems = [{"shape": [each, 90], "perm": [1, 0]} for each in rows]
    Path("c.json").write_text(json.dumps({"tile_config": {"side": {"values": SIDES}}, "problems": problems}))


def sweep_line(dask, more=""):
    return f"sweep transpose --config c.json {QUICK} --scheduler {dask.address} --json r.json {more}"


def journal():
    return Path("sweep.jsonl").read_text().splitlines()[1:] if Path("sweep.jsonl").exists() else []


def start_sweep(dask, more=""):
    words = [sys.executable, "-m", "tilewright", *sweep_line(dask, more).split()]
    process = dask.enter_context(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
    dask.callback(process.kill)
    wait_until(lambda: len(journal()) > 5 or process.poll() is not None)
    return process


def children(process):
    return [
        pid
        for task in Path(f"/proc/{process.pid}/task").glob("*/children")
        for pid in task.read_text().split()
    ]


def assert_each_once(models=1, rows=ROWS):
    records = json.loads(Path("r.json").read_text())["kernel_results"]
    for found in (records, list(map(json.loads, journal()))):
        counts = Counter((each["device"], each["problem"], each["name"]) for each in found)
        assert (len(counts), set(counts.values())) == (models * len(SIDES) * len(rows), {1})
    assert {(each["status"], each["verified"]) for each in records} == {("ok", True)}
    assert sum(bool(each["same_as"]) for each in records) == models * len(rows)
    return records


@pytest.mark.slow
def test_a_plugin_must_be_the_same_on_the_workers(dask, tilewright):
    own_variant.register()
    problems = [{"dtype": "fp32", "shape": [6, 5], "perm": [1, 0]}]
    Path("c.json").write_text(json.dumps({"variant": "simple", "problems": problems}))
    Path("site").mkdir()
    copy = Path(shutil.copy(ROOT / "tests/own_variant.py", "site"))
    path = os.pathsep.join(filter(None, [os.path.abspath("site"), os.environ.get("PYTHONPATH")]))
    worker = dask.worker(PYTHONPATH=path)
    assert "1 passed, 0 failed" in tilewright(sweep_line(dask)).out
    worker.terminate()
    worker.wait()
    copy.write_text(f"{copy.read_text()}# another version\n")
    dask.worker(PYTHONPATH=path)
    finished = tilewright(sweep_line(dask))
    assert (finished.code, "differs from the client's" in finished.err) == (2, True)


@pytest.mark.slow
def test_a_worker_killed_mid_sweep(dask):
    write_config()
    workers = [dask.worker(), dask.worker()]
    sweep = start_sweep(dask)
    (measuring,) = filter(children, workers)  # one device, so one of them measures
    measuring.kill()
    assert len(journal()) < len(SIDES) * len(ROWS)
    assert sweep.wait() == 0, sweep.stderr.read()
    assert_each_once()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["Ctrl-C", "every worker", "the scheduler"])
@pytest.mark.sampled(3)
def test_resume(tilewright, dask, loss):
    write_config()
    worker = dask.worker()
    sweep = start_sweep(dask, "--wait 1")
    if loss == "Ctrl-C":
        sweep.send_signal(signal.SIGINT)
    else:
        (worker if loss == "every worker" else dask.scheduler).kill()
    message = sweep.communicate(timeout=60)[1]
    assert (sweep.returncode, "--resume goes on" in message, "Traceback" in message) == (
        130 if loss == "Ctrl-C" else 2,
        True,
        False,
    ), message
    before, line = journal(), sweep_line(dask, "--resume")
    assert tilewright(line if loss == "Ctrl-C" else line.replace(f"--scheduler {dask.address}", "")).code == 0
    assert journal()[: len(before)] == before
    assert_each_once()


@pytest.mark.slow
def test_device_models_are_kept_apart(tilewright, dask):
    """One worker poses as another machine, with another processor."""
    Path("pose").mkdir()
    Path("pose/sitecustomize.py").write_text(
        "import tilewright.backends.cpu.host as host, tilewright.engine.cluster.remote as remote\n"
        "remote._machine, host._name = lambda: 'another', lambda: 'Another CPU'"
    )
    write_config([40, 50])
    dask.worker()
    dask.worker(PYTHONPATH=os.pathsep.join([os.path.abspath("pose"), *sys.path]))
    assert "1 x Another CPU" in tilewright(sweep_line(dask)).err
    records = assert_each_once(2, [40, 50])
    winners = json.loads(Path("r.json").read_text())["best_kernels_by_problem"]
    assert set(winners) == {f"{each['problem']} on {each['device']}" for each in records}
    assert tilewright(sweep_line(dask, "--resume")).code == 0
    assert assert_each_once(2, [40, 50]) == records


@pytest.mark.slow
def test_a_build_equals_a_local_one_and_both_workers_sweep_it(tilewright, dask):
    workers = [dask.worker(), dask.worker()]
    problems = [{"shape": [rows, 16], "perm": [1, 0]} for rows in (16, 32)]
    config = {"variant": "tile", "tile_config": {"block_m": {"values": [16, 32, 64]}}, "problems": problems}
    Path("c.json").write_text(json.dumps(config))
    build = "build transpose --config c.json --gpu_target sm_90 --working_path"
    assert tilewright(f"{build} far --scheduler s.json").code == tilewright(f"{build} near").code == 0
    assert Path("far/manifest.json").read_text() == Path("near/manifest.json").read_text()
    assert "0 kernel(s) compiled" in tilewright(f"{build} far").out
    idle = [len(children(each)) for each in workers]
    assert "6 passed" in tilewright("sweep far --device interpret --scheduler s.json").out
    assert [len(children(each)) - count for each, count in zip(workers, idle, strict=True)] == [1, 1]


@pytest.mark.slow
def test_a_cpu_build(tilewright, dask):
    dask.worker()
    write_config([40])
    assert (
        tilewright("build transpose --config c.json --target cpu --working_path b --scheduler s.json").code
        == 0
    )
    assert list(Path("b/kernels/numba").rglob("*.nbc"))
    assert "5 passed" in tilewright(f"sweep b {QUICK} --scheduler s.json").out


@pytest.mark.slow
@pytest.mark.skipif(available_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("nanny", [True, False])
def test_a_nannys_thread_limit_does_not_reach_the_measurements(tilewright, dask, monkeypatch, nanny):
    """Without a nanny, OMP_NUM_THREADS=1 is the user's own choice."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    Path("spy").mkdir()
    Path("spy/sitecustomize.py").write_text(
        "import pathlib, tilewright as tw, tilewright.engine.harness as harness\n"
        "def prepare(*arguments, prepare=harness.prepare):\n"
        "    pathlib.Path('threads').write_text(str(tw.get_num_threads()))\n"
        "    return prepare(*arguments)\n"
        "harness.prepare = prepare"
    )
    path = os.pathsep.join([os.path.abspath("spy"), *sys.path])
    if nanny:
        dask.start("worker", "--nthreads", "1", "--local-directory", "space", PYTHONPATH=path)
    else:
        dask.worker(PYTHONPATH=path, OMP_NUM_THREADS="1")
    with Cluster(dask.address, 60, "cpu") as cluster:
        (seat,) = cluster.wait_for(cluster.devices, "a worker")
    write_config([40])
    assert tilewright(sweep_line(dask)).code == 0
    wanted = available_cores() if nanny else 1
    assert (seat.device.cores, int(Path("threads").read_text())) == (wanted, wanted)


@pytest.mark.slow
def test_no_worker(tilewright, dask):
    finished = tilewright(f"build transpose --gpu_target sm_90 --scheduler {dask.address} --wait 0")
    assert (finished.code, "lacks a worker" in finished.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler(tilewright, monkeypatch, listens):
    """The port is this test's own, and either refuses or stays silent."""
    monkeypatch.setattr("tilewright.engine.cluster.client._CONNECT_SECONDS", 1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        tilewright(f"sweep transpose --scheduler {address}").assert_refused(
            "no Dask scheduler answers", address
        )
    assert not os.listdir()


@pytest.mark.parametrize("address", ["''", "nonsense", "absent.json"])
def test_bad_addresses(tilewright, address):
    tilewright(f"build transpose --target sm_90 --scheduler {address}").assert_refused(address)


@pytest.mark.gpu
def test_two_workers_share_one_gpu(tilewright, dask, gpu):
    problems = [{"shape": [rows, 96], "perm": [1, 0]} for rows in (64, 72)]
    tiles = {"block_m": {"values": [32, 64]}, "block_n": {"values": [64]}}
    Path("c.json").write_text(json.dumps({"variant": "tile", "tile_config": tiles, "problems": problems}))
    dask.worker(), dask.worker()
    done = tilewright(f"sweep transpose --config c.json --scheduler {dask.address} --json r.json")
    assert done.code == 0, done.err
    records = json.loads(Path("r.json").read_text())["kernel_results"]
    assert len({(each["problem"], each["name"]) for each in records}) == len(records) == 4
    assert {(each["status"], each["verified"]) for each in records} == {("ok", True)}
    assert all(gpu.device.name in each["device"] and each["latency_ms"] > 0 for each in records)
