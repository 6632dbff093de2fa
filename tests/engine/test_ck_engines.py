"""The names, flags and files of CK's merged pooling engine, and its manual's command lines."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from release.commands import QUICK

from tilewright.engine.harness import Harness
from tilewright.engine.verify import Mismatch

TILE = "128x1_1x1_128x1_2x1"
NAME = f"pool_fp16_2d_max_idx_nonan_{TILE}"
MERGED = f"pooling_fp16_max_true_false_2d_{TILE}"
FIRST = "pool2d_fp16_max_True_False_128x1_1x1_2x1"
POOL = f"pool --device cpu {QUICK}"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr("tilewright.backends.devices._gpu_count", lambda: 0)


def write_tiles(*thread_tiles):
    knobs = {"block_m": [64], "thread_tile_m": thread_tiles, "pool_dim": [2]}
    Path("c.json").write_text(
        json.dumps({"block_config": {key: {"values": each} for key, each in knobs.items()}})
    )


def test_each_line_of_the_list_file_selects_its_instance(tilewright):
    line = "list pool --gpu_target gfx942 --datatype fp16 --config_json"
    assert tilewright(f"{line} configs/merged_config.json --list_kernels --working_path .").code == 0
    lines = Path("pool_kernel_list.txt").read_text().splitlines()
    assert (len(lines), f"{NAME}|{TILE}|max_true_false_2d" in lines) == (200, True)
    for name, tile, traits in (each.split("|") for each in lines[::67]):
        assert (
            tilewright(f"{line} merged_config.json --tile_config {tile} --trait_combo {traits}").out
            == f"{name}\n"
        )
    older = f"--tile_config {TILE} --trait_combo max_True_False_2"
    assert tilewright(f"{line} merged_config.json {older}").out == f"{NAME}\n"
    first = "--block_config 128x1_1x1_2x1 --trait_combo True_False_2"
    assert tilewright(f"{line} configs/default_config.json {first}").out == f"{FIRST}\n"


@pytest.mark.slow
def test_both_engines_gen_single_share_a_folder(tilewright, no_gpu):
    line = (
        "build pool --working_path b --datatype fp16 --config_json configs/default_config.json --gen_single"
    )
    merged = f"{line} --kernel_name {NAME} --tile_config {TILE} --trait_combo max_true_false_2d"
    finished = tilewright(merged)
    assert (finished.code, "no GPU was found" in finished.err) == (0, True)
    assert tilewright(f"{line} --kernel_name {FIRST} --block_config 128x1_1x1_2x1").code == 0
    assert sorted(os.listdir("b/bin")) == sorted(f"benchmark_{name}" for name in (NAME, MERGED, FIRST))
    tilewright(merged.replace("max_true", "min_true")).assert_refused("disagrees", "|max_true_false_2d")
    assert tilewright(f"{line} --kernel_name {FIRST}").code == 0
    write_tiles(1)
    assert tilewright("build pool --working_path b --config c.json").code == 0
    assert os.listdir("b/bin") == ["benchmark_pool2d_fp16_max_True_False_64x1_1x1_1x1"]


@pytest.mark.slow
def test_a_folder_with_several_targets(tilewright, no_gpu):
    """The second tile has 32 threads, which only a warp of 32 takes."""
    write_tiles(1, 2)
    both, only_second = (f"pool2d_fp16_max_True_False_64x1_1x1_{each}x1" for each in (1, 2))
    line = "build pool --config c.json --working_path b"
    assert tilewright(f"{line} --gpu_target 'gfx942;gfx1201' --kernel_name {only_second}").code == 0
    assert os.listdir("b/bin") == [f"benchmark_{only_second}"]
    printed = tilewright(line).out.splitlines()
    assert [each.partition(" in ")[0] for each in printed] == [
        "1 instance(s) for gfx942",
        "2 instance(s) for gfx1201",
    ]
    tilewright(f"launch b {both}").assert_refused("gfx942 and gfx1201", "--device interpret")
    assert tilewright("report b").code == 0
    assert [Path("report.html").read_text().count(name) for name in (both, only_second)] == [2, 1]
    assert tilewright(f"{line} --gpu_target gfx942").code == 0
    assert os.listdir("b/bin") == [f"benchmark_{both}"]


def test_a_launcher_and_a_sweep_pick_their_devices_target(tilewright, no_gpu):
    config = {
        "variants": [{"variant": "direct"}, {"variant": "blocks"}],
        "problems": [{"shape": [4, 6], "perm": [1, 0]}],
    }
    Path("c.json").write_text(json.dumps(config))
    assert tilewright("build transpose --config c.json --working_path b --gpu_target gfx942,cpu").code == 0
    assert tilewright(f"launch b transpose_blocks_s64 {QUICK} -json_output").json["verified"]
    assert "transpose_blocks_s64" in tilewright(f"sweep b {QUICK}").out


def test_the_merged_environment_variables(tilewright, monkeypatch):
    write_tiles(1)
    monkeypatch.setenv("POOLING_CONFIG_FILE", "c.json")
    monkeypatch.setenv("POOLING_DATATYPE", "fp32")
    assert tilewright("list pool --gpu_target gfx942").out == "pool2d_fp32_max_True_False_64x1_1x1_1x1\n"
    monkeypatch.setenv("POOL_DATATYPE", "fp16")
    tilewright("list pool --gpu_target gfx942").assert_refused("POOL_DATATYPE and POOLING_DATATYPE")


def test_lower_case_flags_mean_the_same(tilewright):
    lower = "n d h w c wz wy wx sz sy sx dz dy dx pdz pdzr phy phyr pwx pwxr"
    upper = "N D H W C Z Y X Sz Sy Sx Dz Dy Dx LeftPz RightPz LeftPy RightPy LeftPx RightPx"
    values = [2, 9, 10, 11, 3, 2, 3, 4, 3, 1, 2, 1, 3, 2, 0, 1, 1, 2, 3, 0]
    spelled = [" ".join(map("-{}={}".format, names.split(), values)) for names in (lower, upper)]
    first, second = (tilewright(f"{POOL} {flags} -json_output").json["problem"] for flags in spelled)
    assert first == second


def test_the_merged_defaults_and_lines(tilewright):
    finished = tilewright("pool --device cpu -h 8 -flush_cache=false")
    lines = finished.out.splitlines()
    assert lines[1] == "  Input: [1, 4, 8, 16, 32]"
    assert [(line.split()[0], line.split()[2]) for line in lines[3:5]] == [
        ("Latency:", "ms"),
        ("Bandwidth:", "GB/s"),
    ]
    assert lines[5:] == ["  Verification: PASS", "  Index verification: PASS"]
    assert "5 warm-up and 20 timed call(s) on 1 set(s) of data, without cache flushes" in finished.err
    assert tilewright(f"{POOL} -h=8 --indices=false -log=0").out.endswith("GB/s\n  Verification: PASS\n")
    with pytest.raises(SystemExit, match="0"):
        tilewright("pool -h")


@pytest.mark.parametrize(
    ("label", "words"), [("value", ["FAIL", "not checked"]), ("index", ["PASS", "FAIL"])]
)
def test_the_merged_lines_of_a_wrong_result(tilewright, monkeypatch, label, words):
    monkeypatch.setattr(Harness, "verify", lambda *_: Mismatch(label, (0,), 1, 2, 1, 1))
    finished = tilewright(f"{POOL} -h=8")
    assert (finished.code, [line.split(": ")[1] for line in finished.out.splitlines()[-2:]]) == (1, words)


def test_a_launcher_and_pool_agree(tilewright):
    problem = {"batch": 1, "channels": 4, "spatial": [9, 9], "window": 3, "stride": 1, "padding": 1}
    Path("c.json").write_text(json.dumps({"variant": "lines", "problems": [problem]}))
    assert tilewright("build pool --config c.json --working_path b --gpu_target cpu").code == 0
    (name,) = json.loads(Path("b/manifest.json").read_text())["instances"]
    for flags in ("-H=6 -W=8", "-h=6"):
        launched = tilewright(f"launch b {name} {flags} {QUICK} -json_output --output a.npy").json
        direct = tilewright(f"{POOL} --instance {name} {flags} -json_output --output b.npy").json
        assert launched["problem"] == direct["problem"]
        np.testing.assert_array_equal(np.load("a.npy"), np.load("b.npy"))
    assert tilewright(f"launch b {name} {QUICK} -json_output").json["problem"]["leftPadX"] == 1


@pytest.mark.parametrize(
    "line",
    [
        f"pool --instance {MERGED}",
        "transpose --instance transpose_direct_l4_w4",
        "sweep pool --config configs/merged_config.json --datatype fp16",
        f"sweep pool --kernel_name {FIRST}",
        "build pool --config merged_config.json --datatype fp16 --gpu_target cpu",
    ],
)
def test_what_needs_a_gpu_names_the_interpreter(tilewright, no_gpu, line):
    tilewright(line).assert_refused("GPU kernel", "--device interpret")


def test_a_config_whose_gpu_instances_are_left_out_names_the_interpreter(tilewright, no_gpu):
    finished = tilewright("list pool --config_json configs/default_config.json")
    assert (finished.code, "left out" in finished.err, "--device interpret" in finished.err) == (
        0,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("op", "config", "words"),
    [
        ("pool", {"tile_config": {"tile_m": {"values": [128]}, "tile_k": {"values": [32]}}}, "GEMM engine"),
        ("pool", {"problem_size": {"input_shape": []}, "tile_config": {"fixed": []}}, "reduce engine"),
        ("reduce", {"block_config": {"block_m": {"values": [64]}}}, "pooling engine"),
        ("pool", {"trait_config": {"mask": {"values": ["no"]}, "bias": {"values": ["no"]}}}, "'mask'"),
    ],
)
def test_another_kind_of_ck_file(tilewright, op, config, words):
    Path("c.json").write_text(json.dumps(config))
    tilewright(f"list {op} --config c.json").assert_refused("c.json", words, "pool takes both")


def test_only_configs_is_a_folder_of_shipped_files(tilewright):
    tilewright("list pool --config mine/default_config.json").assert_refused("does not exist")
    Path("configs").mkdir()
    write_tiles(1)
    Path("c.json").rename("configs/default_config.json")
    assert (
        tilewright("list pool --config configs/default_config.json --gpu_target sm_90").out.count("\n") == 1
    )
