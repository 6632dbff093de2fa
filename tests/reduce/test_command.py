"""`tilewright reduce`, and the data of its self-test."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import plan_of, reference

import tilewright as tw
from tilewright.engine.verify import first_mismatch
from tilewright.ops.reduce.self_test import CASES, self_test_input

QUICK = "reduce -warmup=1 -repeat=2 -flush_cache=false"


def test_cks_flags_and_perf_line(tilewright):
    finished = tilewright(f"{QUICK} -D 4,6,40 -R 0,1 -v 1 1 3 1")
    assert finished.code == 0
    assert re.search(r"^Perf: [\d.e-]+ ms, [\d.e-]+ GB/s, reduce_\w+$", finished.out, re.MULTILINE)
    assert "Perf" not in tilewright(f"{QUICK} --inLengths 4,6,40 --reduceDims 0,1 --verify 1 1 2 0").out


def test_profiler_flags(tilewright):
    record = tilewright(f"{QUICK} -D 5,40 -R 1 -O 4 -N 0 -I 1 -S -2,0.5 -json_output=1 6 3 1").json
    assert record["verified"] is True
    assert record["problem"] == {
        **{"inDType": "fp64", "outDType": "fp64", "computeDType": "fp64", "reduceOp": "absmax"},
        **{"inLengths": [5, 40], "reduceDims": [1], "outputIndex": True, "propagateNan": False},
        **{"alpha": -2, "beta": 0.5},
    }


def test_a_long_product_verifies(tilewright):
    assert tilewright(f"{QUICK} -D 5000,8 -R 0 -O 1 1 3 0").code == 0


def test_own_data(tilewright):
    np.save("x.npy", np.float32([[1, 9], [7, 2]]))
    assert (
        tilewright(f"{QUICK} --input x.npy -R 0 --op max -I 1 --output y.npy --output-indices i.npy").code
        == 0
    )
    assert (np.load("y.npy").tolist(), np.load("i.npy").tolist()) == ([7, 9], [1, 0])


def test_several_ops_are_saved_by_name(tilewright):
    np.save("x.npy", np.float32([[1, 4, 7], [2, 2, 2]]))
    flags = "--input x.npy -R 1 --op mean+var --correction 1 --output y.npz -json_output=1"
    record = tilewright(f"{QUICK} {flags}").json
    assert (record["verified"], record["problem"]["reduceOp"]) == (True, "avg+var")
    with np.load("y.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"mean": [4, 2], "var": [9, 0]}


@pytest.mark.slow
def test_several_ops_are_benchmarked_built_and_launched(tilewright):
    entries = [
        {
            "name": op,
            "family": "reduce",
            "op": op,
            "dtype": "fp32",
            "shape": [40, 5, 64],
            "dims": [0, 1],
            **more,
        }
        for op, more in (("mean+var", {"correction": 1}), ("min+max", {}))
    ]
    Path("suite.json").write_text(json.dumps(entries))
    document = tilewright("bench suite.json --device cpu --repeat 2 --peers pytorch,numpy --json").json
    for result in document["results"]:
        assert result["verified"]
        assert all(result["peers"][peer]["time_us"] > 0 for peer in ("pytorch", "numpy"))
    Path("c.json").write_text(json.dumps({"variant": "slots", "problems": entries[:1]}))
    assert tilewright("build reduce --config c.json --working_path b --gpu_target cpu").code == 0
    (launcher,) = Path("b/bin").iterdir()
    done = subprocess.run([launcher, "-repeat=2", "-json_output=1"], capture_output=True, check=True)
    assert json.loads(done.stdout)["problem"]["reduceOp"] == "avg+var"


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_self_test(tilewright):
    finished = tilewright(QUICK)
    assert (finished.code, finished.out.count("Perf: ")) == (0, 16)
    assert finished.out.endswith("Self-test: 16 of 16 passed\n")


def test_a_failed_self_test_exits_1(tilewright, monkeypatch):
    monkeypatch.setattr("tilewright.engine.harness.prepare", lambda *_: lambda addresses: None)
    monkeypatch.setattr("tilewright.ops.reduce.command.CASES", CASES[:2])
    finished = tilewright(QUICK)
    assert (finished.code, finished.err.count("verification failed")) == (1, 2)


@pytest.mark.parametrize(("shape", "axes", "dtype", "op"), CASES, ids=str)
def test_self_test_data_exposes_wrong_kernels(shape, axes, dtype, op):
    x = self_test_input((*shape[: len(axes)], 96), axes, dtype, op)
    plan = plan_of(tw.reduce, x, op, axes)
    expected = plan.op.reference(plan.problem, x)
    lossy = x.copy()
    lossy[(-1,) * (len(axes) if op == "avg" else 1)] = 0 if op == "avg" else dtype.lowest
    right, lost_elements = (dtype.cast(reference(tw.reduce, each, op, axes)[0]) for each in (x, lossy))
    assert first_mismatch([right], expected) is None
    for wrong in (lost_elements, np.roll(right, 1), np.full_like(right, right[0])):
        assert first_mismatch([wrong], expected) is not None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-D 4,4 -R 2", ["out of range"]),
        ("-D 4,4 -R 1,1", ["repeats axis 1"]),
        ("-D 4,x", ["'x'"]),
        ("2 2 1", ["invalid choice"]),
        ("-O 8", ["-O"]),
        ("-S 1", ["alpha,beta"]),
        ("-I 1", ["has no indices"]),
        ("--op mean+vra", ["'vra' is unknown"]),
        ("--op min+max --output y.npy", [".npz"]),
        ("--op min+max -S 2,0", ["needs a single op"]),
        ("--correction 1", ["'var' and 'std'"]),
        ("-O 0 --op max", ["disagrees"]),
    ],
)
def test_bad_input_exits_2(tilewright, flags, words):
    tilewright(f"{QUICK} {flags}").assert_refused(*words)
