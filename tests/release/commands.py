"""The command lines whose files and output were recorded."""

import json
from pathlib import Path

import numpy as np

QUICK = "-warmup=0 -repeat=1 -flush_cache=false"
BUILDS = {
    "cpu_build": "build transpose --config transpose_config.json --gpu_target cpu --working_path cpu_build",
    "sm_90_build": "build pool --config ck_config.json --gpu_target sm_90 --working_path sm_90_build",
}
SWEEP = f"sweep cpu_build {QUICK}"
BENCH = "bench workloads.json --device cpu --peers numpy --repeat 2"
LISTS = [
    "list pool --gpu_target sm_90",
    "list pool --gpu_target gfx942 --datatype 'fp16;fp32' --reduce_op avg --pool_dim 2",
    "list pool --gpu_target sm_90 --config ck_config.json",
    "list pool --gpu_target sm_90 --config pool_config.json",
    "list transpose --gpu_target cpu --config transpose_config.json",
]
# Some leave the sizes out, which pins the defaults.
ONE_PROBLEM = [
    "pool",
    "pool -N=1 -D=5 -H=6 -W=7 -C=3 -Z=1 -Y=2 -X=3 -Sz=1 -Sy=2 -Sx=1 -Dy=2 -LeftPx=1 -RightPy=1 -init=1",
    "transpose",
    "transpose -N=2 -C=3 -H=4 -W=5 -layout_in=NHWC -layout_out=NCHW -pr=fp32",
    "reduce -D 4,5,6,7",
    "reduce -D 6,50 -R 1 -O 3 -I 1 1 2 1",
]
# For each op: a config of one instance, and its problem as the fields of the op's C struct.
_IMAGES = {"dtype": "fp32", "layout": "channels_last", "batch": 2, "channels": 8, "spatial": [6, 8]}
_FIELDS = ".dtype = TW_FP32, .layout = TW_CHANNELS_LAST, .batch = 2, .channels = 8, .spatial = {6, 8}"
C_CALLS = {
    "pool": (
        {"variant": "pixels", "problems": [_IMAGES | {"op": "max", "window": 3, "stride": 2, "padding": 1}]},
        _FIELDS
        + ", .op = TW_MAX, .window = {3, 3}, .stride = {2, 2}, .pad_left = {1, 1}, .pad_right = {1, 1}",
    ),
    "pool_backward": (
        {"variant": "direct", "problems": [_IMAGES | {"op": "avg", "window": 2}]},
        _FIELDS + ", .op = TW_AVG, .window = {2, 2}",
    ),
    "unpool": (
        {"variant": "owners", "problems": [_IMAGES | {"output_size": [12, 16]}]},
        _FIELDS + ", .output_size = {12, 16}, .indices = TW_PLANE_INDICES",
    ),
    "transpose": (
        {"variant": "direct", "problems": [{"dtype": "int16", "shape": [3, 5, 8], "perm": [1, 0, 2]}]},
        ".dtype = TW_INT16, .shape = {3, 5, 8}, .perm = {1, 0, 2}",
    ),
    "reduce": (
        {"variant": "threadwise", "problems": [{"op": "sum", "dtype": "fp32", "shape": [9, 4], "dims": [1]}]},
        ".dtype = TW_FP32, .op = TW_SUM, .shape = {9, 4}, .reduced = {0, 1}",
    ),
}


def one_problem(run, line):
    """What a command prints and saves, but for the times. `run` gives a command line's output."""
    saving = "-json_output=true -csv_filename=row --output y.npy"
    printed = json.loads(run(f"{line} --device cpu {QUICK} {saving}"))
    header, result = Path("row.csv").read_text().splitlines()[0], np.load("y.npy")
    Path("row.csv").unlink()
    return {
        "keys": [*printed, *printed["perf_result"]],
        "problem": printed["problem"],
        "csv_header": header,
        "result": [str(result.dtype), *result.shape],
    }
