"""`tilewright sweep`: its files, its failures and resuming."""

import csv
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import faults
import numpy as np
import pytest

from tilewright.backends.cpu.host import host
from tilewright.backends.devices import find_device
from tilewright.backends.targets import target
from tilewright.engine.harness import Harness
from tilewright.engine.journal import Journal
from tilewright.engine.kernels import Compilers, KernelFolder
from tilewright.engine.measure import Method
from tilewright.engine.sweep import Recorder, RunSettings, SweepRun, compile_tasks, measure_here
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS
from tilewright.ops.transpose.cpu.blocks import Blocks
from tilewright.ops.transpose.gpu.direct import Direct

MATRIX = {"shape": [100, 90], "perm": [1, 0]}
SWEEP = "sweep transpose --config c.json --device cpu --warmup 1 --repeat 2 --flush-cache=false"


def write_config(sides, *problems):
    config = {"tile_config": {"side": {"values": sides}}, "problems": list(problems or [MATRIX])}
    Path("c.json").write_text(json.dumps(config))


def test_files_and_winners(tilewright):
    write_config([16, 32, 256, 512], MATRIX | {"name": '=1+1,"x"'})
    assert tilewright(f"{SWEEP} --datatype 'fp16;fp32' --csv r.csv --json r.json --best best.txt").code == 0
    report = json.loads(Path("r.json").read_text())
    records, counts = report["kernel_results"], report["benchmark_metadata"]
    keys = ("total_kernels_tested", "unique_kernels", "successful_runs", "failed_runs")
    assert [counts[key] for key in keys] == [8, 4, 8, 0]
    # Both large tiles cover the whole matrix.
    assert (records[3]["same_as"], records[3]["latency_ms"]) == (records[2]["name"], records[2]["latency_ms"])
    for winner, group in zip(
        report["best_kernels_by_problem"].values(), (records[:4], records[4:]), strict=True
    ):
        assert winner["latency_ms"] == min(record["latency_ms"] for record in group)
        assert winner["name"] in Path("best.txt").read_text()
    with Path("r.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["dtype"] for row in rows] == ["fp16"] * 4 + ["fp32"] * 4
    assert len({row["copy_ms"] for row in rows[:4]}) == 1
    for row in rows:
        assert float(row["share_of_copy"]) == pytest.approx(float(row["copy_ms"]) / float(row["latency_ms"]))
    assert rows[0]["problem"].startswith('\'=1+1,"x"')


@pytest.mark.slow
def test_cks_flags_on_a_build(tilewright, gpu):
    traits = {"block_m": [64], "output_index": [True], "pool_dim": [2, 3]}
    Path("c.json").write_text(
        json.dumps({"block_config": {key: {"values": each} for key, each in traits.items()}})
    )
    target = "" if gpu.device.kind == "gpu" else "--gpu_target sm_90"
    assert tilewright(f"build pool --config c.json --working_path b {target}").code == 0
    sizes = (
        '--problem-sizes "1,3,4,4,8" "1,4,3,3,2" --window-sizes 2,2,2 3,3,3 --stride-sizes 1,1,1 --pool-dim 3'
    )
    finished = tilewright(
        f"sweep b {sizes} --verify --rotating-count 2 --verbose --device {gpu.device} --json r.json"
    )
    records = json.loads(Path("r.json").read_text())["kernel_results"]
    assert finished.code == 0
    assert [(record["verified"], record["workload"]["window"][0]) for record in records] == [
        (True, 2),
        (True, 3),
    ] * 2


def statuses(tmp_path, device, instances, seconds, compile_seconds=120):
    workload = make_workload(OPS["transpose"], MATRIX | {"dtype": "fp32"})
    settings = RunSettings(
        device, True, Method(0, 1, flush_cache=False, rotating_count=1), seconds, compile_seconds
    )
    compilers = Compilers(KernelFolder(tmp_path, device))
    with Journal(tmp_path / "j.jsonl", {"device": device.name}, resume=False) as journal:
        tasks = compile_tasks(
            [SweepRun(workload, each) for each in instances], settings, compilers, journal, print
        )
        measure_here(tasks, Recorder(journal, len(tasks), print))
    return [record.status for record in journal.records.values()]


@pytest.mark.slow
def test_the_worker_is_replaced_and_failures_are_recorded_by_kind(tmp_path):
    instances = [faults.Crashing(4), faults.Lazy(8), Direct(), Blocks(32)]
    assert statuses(tmp_path, host(), instances, 120) == ["crash", "mismatch", "unsupported", "ok"]
    assert statuses(tmp_path, host(), [faults.Hanging(4), faults.Crashing(8)], 2) == ["hang", "crash"]


@pytest.mark.slow
def test_a_compilation_that_times_out_is_not_one_that_fails(tmp_path):
    assert statuses(tmp_path, host(), [faults.FailsToCompile(4)], 120) == ["compile"]
    assert statuses(tmp_path, host(), [faults.NeverCompiles(4)], 120, 3) == ["compile_timeout"]


def test_a_gpu_compilation_that_times_out_is_repeated_on_resume(tmp_path):
    assert statuses(tmp_path, target("sm_90"), [Direct()], 120, 0.01) == ["compile_timeout"]
    with Journal(tmp_path / "j.jsonl", {"device": "sm_90"}, resume=True) as journal:
        assert journal.records == {}


def test_a_run_carries_its_kernels_resources(tmp_path):
    device = target("sm_90")
    run = SweepRun(make_workload(OPS["transpose"], MATRIX | {"dtype": "fp32"}), Direct())
    compilers = Compilers(KernelFolder(tmp_path, device))
    with Journal(tmp_path / "j.jsonl", {"device": "sm_90"}, resume=False) as journal:
        (task,) = compile_tasks([run], RunSettings(device, True, None, 1), compilers, journal, print)
        Recorder(journal, 1, print).add(task, None)
    (info,) = (json.loads(path.read_text()) for path in tmp_path.glob("*/info.json"))
    stored = json.loads((tmp_path / "j.jsonl").read_text().splitlines()[1])["resources"]
    assert stored == {key: info[key] for key in ("registers", "spill_bytes", "shared_bytes")}


@pytest.mark.gpu
def test_a_gpu_sweep_has_resources_and_a_share_of_copy(tilewright):
    Path("c.json").write_text(json.dumps({"variant": "direct", "problems": [MATRIX]}))
    assert tilewright("sweep transpose --config c.json --json r.json").code == 0
    (record,) = json.loads(Path("r.json").read_text())["kernel_results"]
    assert (record["resources"]["registers"] > 0, record["share_of_copy"] > 0) == (True, True)


@pytest.mark.gpu
def test_a_ruined_cuda_context(tmp_path):
    assert statuses(tmp_path, find_device("cuda"), [faults.Wild(1), Direct(2)], 120) == ["device", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_resume_loses_nothing(tilewright, stop):
    write_config([2, 4, 8, 16], *({"shape": [rows, 90], "perm": [1, 0]} for rows in range(40, 90)))
    journal = Path("sweep.jsonl")
    with subprocess.Popen([sys.executable, "-m", "tilewright", *SWEEP.split()]) as process:
        while process.poll() is None and not (journal.exists() and journal.read_text().count("\n") > 3):
            time.sleep(0.002)
        process.send_signal(stop)
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    before = journal.read_text().splitlines()
    with journal.open("a") as file:
        file.write('{"key": "torn')
    assert tilewright(f"{SWEEP} --resume --json r.json").code == 0
    records = json.loads(Path("r.json").read_text())["kernel_results"]
    assert len({record["key"] for record in records}) == 200
    assert records[:3] == list(map(json.loads, before[1:4]))
    assert journal.read_text().count("\n") == 1 + 200 + 1


def test_earlier_results_are_kept(tilewright):
    write_config([16])
    tilewright(SWEEP)
    first = Path("sweep.jsonl").read_text()
    tilewright(f"{SWEEP} --resume --repeat 3").assert_refused("resume with the same")
    tilewright(f"{SWEEP} --json c.json").assert_refused("named twice")
    assert tilewright(SWEEP).code == 0
    assert Path("sweep.1.jsonl").read_text() == first


def test_verification_data_has_nans_infinities_and_ties():
    entry = {"op": "max", "dtype": "fp16", "batch": 4, "channels": 8, "spatial": [32, 32], "window": 2}
    (data,) = Harness(OPS["pool"], make_workload(OPS["pool"], entry).problem, host()).cases
    results = data.expected[0].values
    assert (np.isnan(results).any(), np.isinf(results).any(), np.isfinite(results).mean() > 0.5) == (
        True,
    ) * 3
    assert np.unique(results).size < 100


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sweep absent", ["not a build folder"]),
        ("sweep reduce --device cpu --problem-sizes 1,2,2,2,1", ["--workloads"]),
        ("sweep pool --device cpu --problem-sizes 1,2", ["N,D,H,W,C"]),
        ("sweep pool --device cpu --problem-sizes 1,2,2,2,1 --window-sizes 3", ["leaves no output"]),
    ],
)
def test_bad_input(tilewright, line, words):
    tilewright(line).assert_refused(*words)
