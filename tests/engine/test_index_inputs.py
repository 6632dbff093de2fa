"""The engine on ops that read indices beside their input."""

import json
from pathlib import Path

import pytest
import torch

import tilewright as tw

SIZES = {"dtype": "fp64", "batch": 2, "channels": 4, "spatial": [8, 8]}
POOLING = {**SIZES, "op": "max", "window": 3, "stride": 2, "padding": 1}
CONFIGS = {
    "pool_backward": {
        "variant": "lines",
        "tile_config": {"line": {"values": [4, 64]}},
        "problems": [POOLING],
    },
    "unpool": {"variant": "scatter", "problems": [SIZES | {"output_size": 5}]},
    "pool": {"variant": "lines", "problems": [SIZES | {"op": "avg", "output_size": 5}]},
}


@pytest.mark.parametrize("op", CONFIGS)
def test_build_launch_and_sweep(tilewright, monkeypatch, op):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")  # a launcher sets it, and this restores it
    Path("c.json").write_text(json.dumps(CONFIGS[op]))
    names = tilewright(f"list {op} --config c.json --gpu_target cpu").out.split()
    assert tilewright(f"build {op} --config c.json --gpu_target cpu --working_path b").code == 0
    launched = tilewright(f"launch b {names[0]} -repeat 1 -flush_cache 0 -json_output 1").json
    assert (launched["name"], launched["verified"]) == (names[0], True)
    if op == "pool_backward":
        assert f"{len(names)} passed, 0 failed" in tilewright("sweep b -repeat 1 -flush_cache 0").out


@pytest.mark.slow
def test_tuning_a_gradient_workload_serves_autograd(tilewright, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    Path("w.json").write_text(json.dumps([{"name": "w", "family": "pool", **POOLING, "gradient": True}]))
    assert tilewright("tune w.json --device cpu --seconds 1").out.count("\n") == 2
    x = torch.zeros(2, 4, 8, 8, dtype=torch.float64, requires_grad=True)
    taps = {"indices": torch.zeros(2, 4, 4, 4, dtype=torch.int8), "index_mode": "window"}
    assert tw.explain(tw.max_pool, x, 3, 2, 1).source == "tuning store"
    assert (
        tw.explain(tw.pool_backward, x.new_zeros(2, 4, 4, 4), "max", 8, 3, 2, 1, **taps).source
        == "tuning store"
    )


@pytest.mark.parametrize(
    ("problem", "word"),
    [
        ("{", "not JSON"),
        ("[]", "object"),
        ('{"family": "pol"}', "'pool'"),
        ('{"family": "unpool"}', "missing"),
    ],
)
def test_run_refuses_a_bad_problem(tilewright, problem, word):
    tilewright(f"run --device cpu --problem '{problem}'").assert_refused(word)
