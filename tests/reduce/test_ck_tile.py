"""The tile and the config of CK's reduce engine. `TILE` and `SHAPES` are from Composable Kernel's default."""

import dataclasses
import json
import random
from pathlib import Path

import pytest
from support import H100, problem_of, sample

import tilewright as tw
from tilewright.backends.targets import target

TILE = {"tile_m": 128, "tile_n": 128, "warp_per_block_m": 4, "warp_per_block_n": 1}
TILE |= {"warp_tile_m": 32, "warp_tile_n": 128, "thread_tile_m": 8, "thread_tile_n": 8}
SHAPES = [[128, 128, 8], [32, 7, 7, 512]]
NAME = "reduce_tile_128x128_4x1_32x128_8x8"
EMPTY = {knob: {"values": []} for knob in TILE}
LIST = "list reduce --config c.json --gpu_target gfx942"


def write(shapes=SHAPES, **tiles):
    tile_config = {"fixed": [TILE], "combination": EMPTY} | tiles
    config = {"problem": {}, "problem_size": {"input_shape": shapes}, "tile_config": tile_config}
    Path("c.json").write_text(json.dumps(config))


@pytest.mark.slow_except(seed=range(7))
@pytest.mark.parametrize("seed", range(21))
def test_random_tiles(gpu, seed):
    pick = random.Random(seed).choice
    op, dtype, options = [
        ("avg", "fp16", {}),
        ("max", "bf16", {"return_indices": True}),
        ("sum", "int8", {}),
        ("logsumexp", "fp32", {}),
        ("min", "fp32", {"propagate_nan": False}),
        (("sum", "sum_square"), "fp16", {}),
        ("var", "fp32", {}),
    ][seed % 7]
    knobs = {"variant": "tile"}
    for axis, thread_tiles, threads in (("m", [1, 2], [1, 4, 8]), ("n", [1, 2, 8], [2, 8])):
        knobs[f"thread_tile_{axis}"] = pick(thread_tiles)
        knobs[f"warp_tile_{axis}"] = knobs[f"thread_tile_{axis}"] * pick(threads)
        knobs[f"warp_per_block_{axis}"] = pick([1, 2])
        knobs[f"tile_{axis}"] = knobs[f"warp_tile_{axis}"] * knobs[f"warp_per_block_{axis}"] * pick([1, 2])
    shape = (knobs["tile_m"] + 3, pick([1, 5]), knobs["tile_n"] + knobs["thread_tile_n"])
    gpu.check(tw.reduce, sample(shape, dtype, seed, special=0.002), op, (1, 2), config=knobs, **options)


@pytest.mark.parametrize("device", [H100, target("gfx942")], ids=lambda device: device.arch)
def test_every_knob_reaches_the_kernel(device):
    problem = problem_of(tw.reduce, (512, 1024, 8), "fp16", "avg", (1, 2))
    tile = tw.instance("reduce", "reduce_tile_64x256_2x2_16x32_2x4")
    for knob, value in tile.knobs.items():
        other = dataclasses.replace(tile, **{knob: value // 2})
        assert other.supports(problem, device), knob
        assert other.lower(problem, device) != tile.lower(problem, device), knob


def test_fixed_tiles_and_their_combinations(tilewright):
    write()
    assert tilewright(LIST).out == f"{NAME}\n"
    combination = {knob: {"values": [value]} for knob, value in TILE.items()}
    write(combination=combination | {"tile_m": {"values": [64, 128, 256]}})
    assert tilewright(LIST).out.split() == [NAME, NAME.replace("128x128", "256x128")]
    assert "64x128_4x1_32x128_8x8: warps x warp tile does not divide" in tilewright(f"{LIST} --rejected").out
    write(combination=combination | {"tile_m": {"values": []}})
    finished = tilewright(LIST)
    assert (finished.out, "no values for tile_m" in finished.err) == (f"{NAME}\n", True)


@pytest.mark.slow
def test_build_and_sweep(tilewright, gpu):
    write([[130, 16, 8], [2, 3, 5, 256], [4, 3, 3]])
    arch = gpu.device.arch if gpu.device.kind == "gpu" else "gfx942"
    assert tilewright(f"build reduce --config c.json --working_path b --gpu_target {arch}").code == 0
    assert tilewright(f"sweep b --device {gpu.device} --json r.json").code == 0
    records = json.loads(Path("r.json").read_text())["kernel_results"]
    assert [(each["workload"]["dims"], each["status"]) for each in records] == [
        ([1, 2], "ok"),
        ([2, 3], "ok"),
        ([1, 2], "unsupported"),
    ]
    assert "thread_tile_n = 8 does not divide the 9" in records[2]["message"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fixed": [TILE | {"tile_k": 8}]}, ["fixed[0]", "'tile_k' is unknown"]),
        ({"fixed": [{"tile_m": 8}]}, ["fixed[0]", "'tile_n' is missing"]),
        ({"fixed": [TILE | {"tile_m": "128"}]}, ["fixed[0].tile_m"]),
        ({"fixed": [TILE | {"tile_m": 384}]}, ["tile_m=384"]),
        ({"fixed": TILE}, ["fixed=", "not a list"]),
        ({"fixed": []}, ["no tiles"]),
        ({"combination": EMPTY | {"unroll": {"values": [2]}}}, ["combination", "'unroll' is unknown"]),
        ({"vector": {"values": [2]}}, ["tile_config", "'vector' is unknown"]),
        ({"shapes": []}, ["input_shape is empty"]),
        ({"shapes": [[8]]}, ["input_shape[0]", "two axes"]),
        ({"shapes": [128, 128, 8]}, ["input_shape[0]=128 is not a list"]),
    ],
)
def test_bad_config(tilewright, changes, words):
    write(**changes)
    tilewright(LIST).assert_refused(*words)
