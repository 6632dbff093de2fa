"""`tilewright bench` and its workloads files."""

import json
import math
from pathlib import Path

import pytest
import torch

from tilewright.engine import bench
from tilewright.engine.workloads import SUITES, read_workloads
from tilewright.ops import OPS
from tilewright.ops.pool import peers
from tilewright.runtime.cache import forget_plans

POOL = {"name": "tiny", "family": "pool", "op": "max", "dtype": "fp32"}
POOL |= {"batch": 2, "channels": 4, "spatial": [8, 8], "window": 3, "stride": 2, "padding": 1}
BENCH = "bench suite.json --device cpu --repeat 2"


def write_suite(*entries, encoding="utf-8"):
    Path("suite.json").write_text(json.dumps(entries), encoding=encoding)


@pytest.mark.parametrize("suite", ["gpu", "cpu"])
def test_shipped_suites_cover_every_family(suite):
    assert {workload.op.name for workload in read_workloads(SUITES / f"{suite}.json", OPS)} == {
        "pool",
        "transpose",
        "reduce",
        "norm",
    }


@pytest.mark.parametrize("suite", ["gpu", "cpu"])
def test_the_filter_suites_have_every_rank(suite):
    workloads = read_workloads(SUITES / f"filters-{suite}.json", OPS)
    assert {len(each.problem.input.shape) for each in workloads if each.op.name == "filter"} == {1, 2, 3}


@pytest.mark.slow
def test_the_filters_peers_agree_with_the_reference(tilewright):
    image = {"family": "filter", "dtype": "uint8", "shape": [40, 50]}
    write_suite(
        image | {"name": "blur", "op": "mean", "size": [4, 5], "origin": [1, -1]},
        image | {"name": "disk", "op": "max", "radius": 2},
        image | {"name": "line", "op": "mean", "dtype": "fp32", "shape": [99], "size": 8, "origin": 3},
    )
    results = tilewright(f"{BENCH} --peers scipy,opencv,bottleneck --json").json["results"]
    timed = [[name for name, figures in each["peers"].items() if "time_us" in figures] for each in results]
    assert timed == [["scipy", "opencv"], ["scipy", "opencv"], ["scipy", "bottleneck"]]
    tilewright("bench filters --device cpu --only nothing").assert_refused("filters-cpu.json")


def test_records(tilewright):
    write_suite(POOL, encoding="utf-16")
    document = tilewright(f"{BENCH} --peers pytorch,numpy,onnxruntime,cudnn --json").json
    (result,) = document["results"]
    times = {name: figures["time_us"] for name, figures in result["peers"].items()}
    assert (document["format_version"], result["verified"]) == (1, True)
    assert list(times) == ["pytorch", "numpy", "onnxruntime"]
    assert result["speedup"] == pytest.approx(min(times.values()) / result["time_us"], rel=0.01)
    assert result["share_of_copy"] == pytest.approx(result["copy"]["time_us"] / result["time_us"], rel=0.01)
    assert "GPU only" in document["peers_lacking"]["cudnn"]


def test_a_peer_gets_time_to_stop_spinning_after_each_round(tilewright, monkeypatch):
    write_suite(POOL)
    events, measure = [], bench.measure
    monkeypatch.setattr(bench, "_FAR_BEHIND", math.inf)
    monkeypatch.setattr(bench, "measure", lambda *call: events.append("time") or measure(*call))
    monkeypatch.setattr(bench.time, "sleep", lambda seconds: events.append("wait"))
    assert tilewright(f"{BENCH} --peers pytorch").code == 0
    assert events == ["time", "time", "wait"] * 5


def test_table_progress_and_saved_records(tilewright):
    write_suite(POOL | {"name": "[bold]first"}, POOL | {"name": "second"})
    finished = tilewright(f"{BENCH} --peers numpy --only first --json out.json")
    assert finished.code == 0
    assert all(
        word in finished.out for word in ("[bold]first", "noise", "GB/s", "share of copy", "Lacking jax")
    )
    assert "[1/1]" in finished.err
    assert len(json.loads(Path("out.json").read_text())["results"]) == 1


def test_a_peer_with_a_wrong_result_is_not_timed(tilewright, monkeypatch):
    write_suite(POOL)
    monkeypatch.setitem(peers.FORMULAS, "numpy", lambda problem: lambda x: x[..., ::2, ::2])
    (result,) = tilewright(f"{BENCH} --peers numpy --json").json["results"]
    assert "wrong result" in result["peers"]["numpy"]["skipped"]
    assert result["speedup"] is None


def test_our_own_wrong_result_exits_1(tilewright, monkeypatch):
    write_suite(POOL)
    monkeypatch.setattr("tilewright.engine.harness.prepare", lambda *_: lambda addresses: None)
    finished = tilewright(f"{BENCH} --peers none")
    assert finished.code == 1
    assert "WRONG" in finished.out
    assert "never written" in finished.err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["is empty"]),
        ('[\n{"name": "a",}]', ["line 2"]),
        ("[]", ["no workloads"]),
        ("[3]", ["workload 1", "expected an object"]),
        ('{"format_version": 2, "workloads": []}', ["format_version 2"]),
        (json.dumps([POOL | {"windw": 2}]), ["'tiny'", "did you mean 'window'"]),
        (json.dumps([POOL | {"batch": "2"}]), ["batch='2'"]),
        (json.dumps([POOL | {"family": "conv"}]), ["family='conv'"]),
        (json.dumps([POOL, POOL]), ["workload 2", "same name"]),
    ],
)
def test_bad_suite(tilewright, text, words):
    Path("suite.json").write_text(text)
    tilewright(BENCH).assert_refused("suite.json", *words)


def test_records_never_replace_another_file(tilewright):
    write_suite(POOL)
    tilewright(f"{BENCH} --json suite.json").assert_refused("would overwrite")
    assert json.loads(Path("suite.json").read_text()) == [POOL]


def test_forward_and_backward(tilewright, monkeypatch):
    write_suite(POOL | {"dtype": "fp64", "gradient": True})
    document = tilewright(f"{BENCH} --peers pytorch,numpy --json").json
    (result,) = document["results"]
    x, y = 2 * 4 * 64, 2 * 4 * 16
    assert result["bytes"] == 2 * (8 * x + 8 * y + y)
    assert result["instance"] == "pool_lines_c512_l4096_flat_rows + pool_backward_lines_c512_l8192_scatter"
    assert ["time_us" in figures for figures in result["peers"].values()] == [True, False]
    assert list(document["summary"]) == ["pool+gradient"]

    zeros = torch.zeros(2, 4, 8, 8, dtype=torch.float64)
    monkeypatch.setattr("tilewright.runtime.chain.Chain.runner", lambda *_: lambda *_: (zeros,))
    forget_plans()
    finished = tilewright(f"{BENCH} --peers none")
    forget_plans()
    assert (finished.code, "the gradient at" in finished.err) == (1, True)


def test_models_take_no_workloads(tilewright):
    tilewright("bench --models --device cpu --peers numpy").assert_refused("--models")
