"""`tilewright transpose`."""

import json
from pathlib import Path

import numpy as np
import pytest

QUICK = "transpose -warmup=1 -repeat=2 -flush_cache=false"


def test_defaults(tilewright):
    record = tilewright(f"{QUICK} -json_output=1").json
    assert record["verified"] is True
    assert record["problem"] == {"dtype": "fp16", "shape": [1, 64, 18, 64], "perm": [0, 2, 3, 1]}


@pytest.mark.parametrize(("number", "pipeline"), [(0, "universal"), (1, "lds")])
def test_cks_flags(tilewright, gpu, number, pipeline):
    flags = "-N=2 -C=12 -H=1 -W=32 -pr=fp8 -layout_in=NHWC -layout_out=NCHW -v=1 -seed=-1 -kname=1"
    finished = tilewright(
        f"{QUICK} --device {gpu.device} {flags} -pipeline={number} -json=1 -jsonfile=run.json"
    )
    record = json.loads(Path("run.json").read_text())
    assert (finished.code, finished.err) == (0, f"transpose_{pipeline}_64x64_1x1_pad\n")
    assert (record["format_version"], record["verified"]) == (1, True)
    assert record["problem"] == {"dtype": "fp8_e4m3", "shape": [2, 1, 32, 12], "perm": [0, 3, 1, 2]}


def test_pipeline_on_the_cpu_says_that_it_is_not_used(tilewright):
    finished = tilewright(f"{QUICK} --device cpu -pipeline=1")
    assert (finished.code, "picks a GPU kernel" in finished.err) == (0, True)


@pytest.mark.parametrize(
    ("flags", "perm"),
    [("", (2, 1, 0)), ("--perm 1,0,2", (1, 0, 2)), ("-layout_in=HWC -layout_out=CHW", (2, 0, 1))],
)
def test_own_data(tilewright, flags, perm):
    x = np.arange(60).reshape(4, 5, 3) * (1 + 2j)
    np.save("x.npy", x)
    assert tilewright(f"{QUICK} --input x.npy --output y.npy {flags}").code == 0
    np.testing.assert_array_equal(np.load("y.npy"), x.transpose(perm))


def test_a_wrong_result_exits_1(tilewright, monkeypatch):
    monkeypatch.setattr("tilewright.engine.harness.prepare", lambda *_: lambda addresses: None)
    finished = tilewright(QUICK)
    assert (finished.code, "(0, 0, 0, 0) was never written" in finished.err) == (1, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-pr=fp12", ["-pr='fp12'"]),
        ("-pipeline=2", ["-pipeline"]),
        ("-layout_out=NCDW", ["different letters"]),
        ("--shape 2,3 --perm 0,0", ["repeats axis 0"]),
        ("--shape 2,3 -N=2", ["-N=2 disagrees"]),
        ("--perm 0,1,2,3 -layout_in=NCHW", ["leave one out"]),
        ("-pipeline=0 --instance transpose_lds_64x64_1x1_pad", ["disagrees"]),
        ("-json=1 -jsonfile=absent/run.json", ["does not exist"]),
    ],
)
def test_bad_input_exits_2(tilewright, flags, words):
    tilewright(f"{QUICK} {flags}").assert_refused(*words)
