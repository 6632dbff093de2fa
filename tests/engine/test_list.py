"""`tilewright list`, and the config files behind it."""

import json
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.engine.schema import config_schema
from tilewright.engine.workloads import read_workloads
from tilewright.ops import OPS


def values(**knobs):
    return {name: {"values": list(each)} for name, each in knobs.items()}


BOTH = [True, False]
# The spaces of CK's two default configs.
SCHEMA_A = {
    "block_config": values(block_m=[64, 128, 256], block_n=[1], warp_m=[1, 2], thread_tile_m=[1, 2, 4]),
    "trait_config": values(output_index=BOTH, propagate_nan=[False], pool_dim=[2, 3]),
    "k_block_per_cu": 1,
}
SCHEMA_B = {
    "problem": {"description": "schema B"},
    "tile_config": values(
        block_m=[64, 128, 256], block_n=[1, 2], warp_tile_m=[128], warp_tile_n=[1], thread_tile_m=[1, 2, 4]
    ),
    "trait_config": values(
        reduce_op=["max", "min", "avg"], output_index=BOTH, propagate_nan=BOTH, pooling_dim=["2d", "3d"]
    ),
}
LIST = "list pool --config c.json --gpu_target sm_90"


def write(config, **options):
    Path("c.json").write_text(config if isinstance(config, str) else json.dumps(config, indent=1), **options)


@pytest.mark.parametrize(
    ("config", "target", "count"),
    [
        (SCHEMA_A, "gfx942", 36),
        (SCHEMA_A, "sm_90", 56),
        (SCHEMA_B, "gfx942", 200),
        (SCHEMA_B, "gfx1201", 320),
    ],
)
def test_cks_counts_and_names(tilewright, config, target, count):
    write(config)
    names = tilewright(f"list pool --config_json c.json --gpu-target {target}").out.split()
    assert len(set(names)) == len(names) == count
    assert [tw.instance("pool", name).name for name in names] == names


def test_rejected_instances_name_their_rule(tilewright):
    write(SCHEMA_B)
    lines = tilewright(f"{LIST} --rejected").out.splitlines()
    assert len(lines) == 18 * 24 - 320
    assert any("_avg_idx_" in line and "no indices" in line for line in lines)


def test_ranges(tilewright):
    write({"block_config": {"block_m": {"min": 64, "max": 256, "step": 64, "exclude": [128]}}})
    assert [name.split("_")[5] for name in tilewright(LIST).out.split()] == ["64x1", "256x1"]
    assert "block_m=192" in tilewright(f"{LIST} --rejected").out


def test_list_files_and_environment(tilewright, monkeypatch):
    write(SCHEMA_A)
    for name, value in {"CONFIG_FILE": "c.json", "DATATYPE": "fp16;fp32", "REDUCE_OP": "max;avg"}.items():
        monkeypatch.setenv(f"POOL_{name}", value)
    assert tilewright("build pool --list_kernels --working_path out --gpu_target gfx942").code == 0
    lines = Path("out/pool_kernel_list.txt").read_text().splitlines()
    assert Path("out/pool_kernel_count.txt").read_text() == str(len(lines)) == str(2 * (36 + 18))
    assert "pool3d_fp16_max_True_False_128x1_1x1_2x1|128x1_1x1_2x1|True_False_3" in lines


@pytest.mark.parametrize("op", OPS)
def test_shipped_configs(tilewright, op):
    folder = OPS[op].configs
    schema = json.loads((folder / "schema.json").read_text())
    assert schema == tilewright(f"list {op} --schema").json
    least = 6 if op == "unpool" else 60
    for path in folder.glob("*_config.json"):
        assert tilewright(f"list {op} --config {path.name} --gpu_target sm_90").out.count("\n") >= least
    assert tilewright(f"list {op} --gpu_target cpu").out.count("\n") >= 2


@pytest.mark.parametrize("op", OPS)
def test_the_schema_accepts_good_configs_only(op):
    jsonschema, schema = pytest.importorskip("jsonschema"), config_schema(OPS[op])
    shipped = [json.loads(path.read_text()) for path in OPS[op].configs.glob("*_config.json")]
    for config in shipped + [SCHEMA_A, SCHEMA_B] * (op == "pool"):
        jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tile_config": values(blok_m=[1])}, schema)


@pytest.mark.parametrize("nested", [False, True])
def test_a_knob_in_two_groups_is_named(tilewright, nested):
    section = {"tile_config": values(side=[4]), "trait_config": values(side=[8])}
    write({"variants": [section]} if nested else section)
    finished = tilewright("list transpose --config c.json --gpu_target cpu")
    assert (finished.code, finished.out, finished.err.count("\n")) == (0, "transpose_blocks_s8\n", 1)
    assert "warning: c.json: side is in both tile_config and trait_config" in finished.err


def test_another_ops_filter_is_named(tilewright):
    finished = tilewright("list transpose --gpu_target cpu --pool_dim 2")
    assert (finished.code, "--pool_dim does not apply to transpose" in finished.err) == (0, True)


def test_an_unknown_key_in_a_workloads_file_is_named(tmp_path):
    entry = {"name": "a", "family": "transpose", "dtype": "fp32", "shape": [2, 3], "perm": [1, 0]}
    (tmp_path / "w.json").write_text(json.dumps({"workloads": [entry], "_comment": "", "format_versoin": 1}))
    with pytest.warns(tw.IgnoredWarning, match="'format_versoin'.*did you mean 'format_version'") as caught:
        assert [each.name for each in read_workloads(tmp_path / "w.json", OPS)] == ["a"]
    assert len(caught) == 1


def test_the_default_pooling_config_covers_cks(tilewright):
    write(SCHEMA_A)
    names = set(tilewright("list pool --gpu_target sm_90").out.split())
    assert {*tilewright(LIST).out.split(), "pool2d_fp8_max_True_False_64x2_1x1_2x1"} <= names


@pytest.mark.parametrize("options", [{"encoding": "utf-8-sig"}, {"encoding": "utf-16"}, {"newline": "\r\n"}])
def test_encodings(tilewright, options):
    write(SCHEMA_A, **options)
    assert tilewright(LIST).out.count("\n") == 56


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('{\n// a comment\n"block_config": {}}', ["line 2"]),
        ('{"block_config": {},\n}', ["line 2"]),
        ([], ["expected an object"]),
        ({}, ["space is empty"]),
        ({"blok_config": {}}, ["did you mean 'block_config'"]),
        ({"block_config": values(blok_m=[64])}, ["did you mean 'block_m'"]),
        ({"block_config": values(block_m=["64"])}, ["block_m", "'64'", "int"]),
        ({"block_config": values(block_m=[True])}, ["block_m", "True"]),
        ({"block_config": values(block_m=[])}, ["space is empty"]),
        ({"block_config": {"block_m": 64}}, ["block_m=64"]),
        ({"block_config": {"block_m": {"min": 1, "max": 9, "step": 0}}}, ["block_m.step=0"]),
        ({"block_config": {"block_m": {"min": 1, "max": 10**9}}}, ["100,000"]),
        (
            {"block_config": {knob: {"min": 1, "max": 999} for knob in ("block_m", "block_n", "warp_m")}},
            ["100,000"],
        ),
        ({"trait_config": values(pooling_dim=["4d"])}, ["'4d'"]),
        ({**SCHEMA_A, "k_block_per_cu": 0}, ["k_block_per_cu=0"]),
        ({**SCHEMA_A, "format_version": 2}, ["format_version 2"]),
        ({**SCHEMA_A, "test_params": {"problem_sizes_2d": [{"N": 1}]}}, ["'C' is missing"]),
        ({"variant": "rows", "k_block_per_cu": 2}, ["belongs to CK's tiles"]),
        ({"variant": "rows", "problems": [{"batch": 1}]}, ["problem 1", "is missing"]),
        ({"tile_config": values(vector=[1])}, ["set 'variant'"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_config(tilewright, config, words):
    write(config)
    tilewright(LIST).assert_refused("c.json", *words)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--config absent.json", ["absent.json", "does not exist"]),
        ("--gpu_target gfx943", ["did you mean 'gfx942'"]),
        ("--gpu_target cpu", ["no instance for cpu", "GPU kernel"]),
        ("--datatype fp61", ["'fp61'"]),
        ("--reduce_op sum", ["'sum'"]),
        ("--pattern nothing", ["none passes"]),
        ("--gen_single", ["--kernel_name"]),
        ("--kernel_name pool2d_fp16_max_True_False_64x1_1x1_4x1", ["is rejected", "warp size"]),
    ],
)
def test_bad_flags(tilewright, flags, words):
    write(SCHEMA_A)
    tilewright(f"{LIST} {flags}").assert_refused(*words)
