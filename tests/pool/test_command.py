"""`tilewright pool`."""

import csv
import ctypes
from pathlib import Path

import numpy as np
import pytest
import torch
from support import sample

from tilewright.engine import harness
from tilewright.runtime.cache import forget_plans

QUICK = "-warmup=1 -repeat=2 -flush_cache=false"
SMALL = f"pool --device cpu -N=1 -D=4 -H=6 -W=6 -C=4 {QUICK}"


def test_defaults_and_json(tilewright):
    record = tilewright(f"pool {QUICK} -json_output=true").json
    assert list(record) == [
        "name",
        "bandwidth_gb_s",
        "latency_ms",
        "tflops",
        "verified",
        "problem",
        "perf_result",
    ]
    assert record["verified"] is True
    problem = record["problem"]
    per_axis = {"window": 2, "stride": 2, "dilation": 1, "leftPad": 0, "rightPad": 0}
    assert problem == {
        **{"inDType": "fp16", "outDType": "fp16", "computeDType": "fp32", "indexDType": "int32"},
        **{"blockShape": problem["blockShape"], "reduceOp": "max", "poolDim": 3},
        **{"N": 2, "D": 30, "H": 30, "W": 30, "C": 32, "outputIndex": True, "propagateNan": True},
        **{key + axis: value for key, value in per_axis.items() for axis in "ZYX"},
    }
    outputs, seconds = 2 * 15**3 * 32, record["latency_ms"] / 1e3
    assert record["bandwidth_gb_s"] * seconds * 1e9 == pytest.approx(outputs * (8 * 2 + 2 + 4))
    assert record["tflops"] * seconds * 1e12 == pytest.approx(outputs * 8)
    assert list(record["perf_result"]) == ["latency(ms)", "tflops(TFlops)", "bandwidth(GB/s)"]


def test_every_geometry_flag_reaches_its_axis(tilewright):
    flags = "-Z=1 -Y=2 -X=3 -Sz=3 -Sy=1 -Sx=2 -Dz=4 -Dy=3 -Dx=2 -LeftPz=1 -LeftPy=2 -LeftPx=0"
    flags += " -RightPz=2 -RightPy=3 -RightPx=1 -init=1 -timer=false -log=true -json_output=1"
    problem = tilewright(f"{SMALL} {flags}").json["problem"]
    found = [
        [problem[key + axis] for axis in "ZYX"]
        for key in ("window", "stride", "dilation", "leftPad", "rightPad")
    ]
    assert found == [[1, 2, 3], [3, 1, 2], [4, 3, 2], [1, 2, 0], [2, 3, 1]]


def test_pool_dim_2_ignores_depth(tilewright):
    problem = tilewright(f"{SMALL} -pool_dim=2 -Z=99 -json_output=true").json["problem"]
    assert (problem["poolDim"], problem["D"], problem["windowZ"]) == (2, 1, 1)


def test_csv_is_appended_to_under_one_header(tilewright):
    for metric in (0, 2):
        assert tilewright(f"{SMALL} -csv_filename=runs -metric={metric}").code == 0
    with Path("runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["metric"] for row in rows] == ["latency", "bandwidth"]
    axes = [
        f"{key}_{axis}" for key in ("window", "stride", "dilation", "left_pad", "right_pad") for axis in "zyx"
    ]
    assert list(rows[0]) == [
        *[
            "rocm_version",
            "device_name",
            "in_dtype",
            "out_dtype",
            "compute_dtype",
            "index_dtype",
            "block_shape",
        ],
        *["reduce_op", "pool_dim", "N", "D", "H", "W", "C", *axes, "output_index", "propagate_nan", "name"],
        *["latency(ms)", "tflops(TFlops)", "bandwidth(GB/s)", "metric"],
    ]


def test_a_foreign_csv_is_left_alone(tilewright):
    Path("mine.csv").write_text("a,b\n1,2\n")
    tilewright(f"{SMALL} -csv_filename=mine.csv").assert_refused("other columns")
    assert Path("mine.csv").read_text() == "a,b\n1,2\n"


def test_own_data(tilewright):
    image = sample((7, 9, 3), special=0)
    np.save("image.npy", image)
    line = f"pool {QUICK} --input image.npy --layout HWC --op avg --output small.npy -Y=3 -X=3"
    assert tilewright(line).code == 0
    wanted = torch.nn.functional.avg_pool2d(torch.from_numpy(image).permute(2, 0, 1), 3, 2).permute(1, 2, 0)
    np.testing.assert_allclose(np.load("small.npy"), wanted, atol=1e-6)


def test_ck_instance_sets_the_traits(tilewright, gpu):
    name = "pool2d_fp32_min_False_True_128x1_1x1_2x1"
    record = tilewright(f"pool --device {gpu.device} --instance {name} -H=4 -W=4 {QUICK} -json_output=1").json
    traits = [
        record["problem"][key] for key in ("poolDim", "inDType", "reduceOp", "outputIndex", "blockShape")
    ]
    assert (record["name"], record["verified"], traits) == (
        name,
        True,
        [2, "fp32", "min", False, "128x1_1x1_2x1"],
    )
    assert (record["latency_ms"] is None) == (gpu.device.kind == "interpret")


@pytest.fixture
def sabotage(monkeypatch):
    """Replace each launch with fault(launch, addresses)."""
    prepare = harness.prepare

    def plant(fault):
        def faulty_prepare(*arguments):
            launch = prepare(*arguments)
            return lambda addresses: fault(launch, addresses)

        monkeypatch.setattr(harness, "prepare", faulty_prepare)
        forget_plans()

    yield plant
    forget_plans()


@pytest.mark.parametrize(
    ("buffer", "element", "label"), [(1, ctypes.c_uint16, "value"), (2, ctypes.c_int32, "index")]
)
def test_a_planted_error_is_caught(tilewright, sabotage, buffer, element, label):
    def flip_one_bit(launch, addresses):
        launch(addresses)
        (element * 72).from_address(addresses[buffer])[23] ^= 1

    sabotage(flip_one_bit)
    finished = tilewright(f"{SMALL} --output y.npy")
    assert finished.code == 1
    assert f"the {label} at (0, 0, 1, 2, 3) is" in finished.err
    assert "1 of 72 are wrong" in finished.err
    assert not Path("y.npy").exists()


@pytest.mark.parametrize("flags", ["-init=0", "-init=2 --op avg"])
def test_an_unwritten_output_is_caught(tilewright, sabotage, flags):
    def skip_one_element(launch, addresses):
        values = (ctypes.c_uint16 * 72).from_address(addresses[1])
        before = values[71]
        launch(addresses)
        values[71] = before

    sabotage(skip_one_element)
    finished = tilewright(f"{SMALL} {flags}")
    assert finished.code == 1
    assert "(0, 1, 2, 2, 3) was never written" in finished.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-Sq=2", ["-Sq", "unknown"]),
        ("-N=0", ["-N", "'0'"]),
        ("-N=two", ["-N", "'two'"]),
        ("-X=7", ["leaves no output"]),
        ("-verify=maybe", ["'maybe'"]),
        ("--dtype fp17", ["did you mean 'fp16'"]),
        ("--op avg --indices", ["no indices"]),
        ("--layout NHCW", ["NHCW"]),
        ("--device tpu", ["'tpu'"]),
        ("--device cuda:99", ["is not there"]),
        ("--instance pool2d_fp16_max_True_True_128x1_1x1_2x1 -pool_dim=3", ["-pool_dim=3 disagrees"]),
        ("--input absent.npy", ["absent.npy", "No such file"]),
        ("--input text.npy", ["text.npy", "not a whole .npy file"]),
        ("--output absent/y.npy", ["does not exist"]),
        ("-N=1000000000", ["GiB"]),
        ("-N=1000000000000", ["2^42"]),
    ],
)
def test_bad_input_exits_2(tilewright, flags, words):
    Path("text.npy").write_text("1 2 3")
    tilewright(f"{SMALL} {flags}").assert_refused(*words)


def test_output_may_not_replace_the_input(tilewright):
    np.save("x.npy", sample((1, 4, 4, 2)))
    tilewright("pool --input x.npy --output ./x.npy").assert_refused("named twice")
    assert np.load("x.npy").shape == (1, 4, 4, 2)
