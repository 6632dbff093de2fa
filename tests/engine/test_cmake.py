"""CK's CMake workflow."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import AWKWARD, ROOT

from tilewright.backends.targets import TARGETS

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")

NAME = "pool{}d_{}_{}_False_True_128x1_1x1_2x1".format


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", str(tmp_path))


def cmake(*words, **variables):
    return subprocess.run(["cmake", *words], capture_output=True, text=True, env=os.environ | variables)


def configure(*settings, **variables):
    flags = [f"-D{each}" for each in (f"Python3_EXECUTABLE={sys.executable}", *settings)]
    return cmake("-S", str(ROOT), "-B", "my build", "-G", "Unix Makefiles", *flags, **variables)


def make(*targets, **variables):
    """Returns the instances that the folder then has."""
    done = subprocess.run(
        ["make", "-C", "my build", *targets], capture_output=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr
    instances = json.loads(Path("my build/manifest.json").read_text())["instances"]
    assert sorted(os.listdir("my build/bin")) == sorted(f"benchmark_{name}" for name in instances)
    return instances


def targets():
    return set(re.findall(r"benchmark_(\w+)", cmake("--build", "my build", "--target", "help").stdout))


def write_config(name="c.json", ranks=(2, 3)):
    knobs = {"block_m": [128], "output_index": [False], "propagate_nan": [True], "pool_dim": list(ranks)}
    config = {"description": AWKWARD, "block_config": {key: {"values": each} for key, each in knobs.items()}}
    Path(name).write_text(json.dumps(config))
    return name


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_one_instance_one_dtype_and_op_or_one_dimension():
    config = write_config('my "${x};$(touch hacked)" [.json')
    done = configure(
        "GPU_TARGETS=gfx942", "POOL_DATATYPE=fp16;fp8", "POOL_REDUCE_OP=max;avg", f"POOL_CONFIG_FILE={config}"
    )
    assert done.returncode == 0, done.stderr
    groups = {
        f"pool_{each}"
        for each in ["all", "fp16", "fp8", "max", "avg", "fp16_max", "fp16_avg", "fp8_max", "fp8_avg"]
    }
    names = {NAME(rank, dtype, op) for rank in (2, 3) for dtype in ("fp16", "fp8") for op in ("max", "avg")}
    assert targets() == {*groups, *names, "pool2d", "pool3d", "pooling_all", "pooling_fp16", "pooling_fp8"}

    ((name, entry),) = make(f"benchmark_{NAME(3, 'fp16', 'max')}", POOL_DATATYPE="int8").items()
    assert (name, Path("my build", entry["kernels"][0]["binary"]).suffix) == (
        NAME(3, "fp16", "max"),
        ".hsaco",
    )
    built = {name, NAME(2, "fp8", "avg"), NAME(3, "fp8", "avg")}
    assert set(make("benchmark_pool_fp8_avg")) == built
    assert set(make("benchmark_pool2d")) == built | {each for each in names if each.startswith("pool2d")}
    assert not list(Path().rglob("hacked"))


@pytest.mark.slow
def test_builds_at_the_same_time_lose_no_instance():
    configure("GPU_TARGETS=sm_80", "POOL_REDUCE_OP=max;avg", f"POOL_CONFIG_FILE={write_config()}")
    names = [NAME(rank, "fp16", op) for rank in (2, 3) for op in ("max", "avg")]
    words = [sys.executable, "-m", "tilewright", "build", "--flags_from", "build_flags.txt", "--make_target"]
    builds = [subprocess.Popen([*words, f"benchmark_{name}"], cwd="my build") for name in names]
    assert [each.wait() for each in builds] == [0] * 4
    assert set(json.loads(Path("my build/manifest.json").read_text())["instances"]) == set(names)
    assert Path("my build/c/CMakeLists.txt").read_text().count("tilewright_library(pool") == 4


@pytest.mark.slow
def test_the_environment_wins_and_a_changed_config_is_noticed():
    settings = ("GPU_TARGETS=sm_90", "POOL_DATATYPE=fp16", "POOL_CONFIG_FILE=absent.json")
    assert (
        configure(*settings, POOL_DATATYPE="fp32", POOL_CONFIG_FILE=write_config(ranks=[2])).returncode == 0
    )
    assert NAME(2, "fp32", "max") in targets()
    write_config(ranks=[3])
    assert set(make(POOL_DATATYPE="fp32", POOL_CONFIG_FILE="c.json")) == {NAME(3, "fp32", "max")}


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sampled(3)
def test_every_gpu_target_configures(target):
    assert configure(f"GPU_TARGETS={target}").returncode == 0
    assert {"pool3d", "pool_fp16_max", "pool3d_fp16_max_True_False_128x1_1x1_2x1"} <= targets()


@pytest.mark.slow
def test_the_merged_engine_builds_and_checks_one_gfx942_instance():
    done = configure("SUPPORTED_GPU_TARGETS=gfx942", "POOLING_DATATYPE=fp16")
    assert done.returncode == 0, done.stderr
    name = "pooling_fp16_max_true_false_2d_128x1_1x1_128x1_2x1"
    merged = {each for each in targets() if each.startswith("pooling_")}
    assert (len(merged), {"pooling_all", "pooling_fp16", name} <= merged) == (200 + 2, True)
    assert cmake("--build", "my build", "--target", f"benchmark_{name}").returncode == 0
    (binary,) = Path("my build/kernels").glob("*/kernel.hsaco")
    assert binary.read_bytes()[:4] == b"\x7fELF"
    flags = ["-h=6", "-w=4", "-c=8", "-wy=3", "-phy=1", "--device=interpret"]
    printed = subprocess.check_output([f"my build/bin/benchmark_{name}", *flags], text=True).splitlines()
    assert printed[1:3] == ["  Input: [1, 6, 4, 8]", "  Output: [1, 3, 2, 8]"]
    assert printed[-2:] == ["  Verification: PASS", "  Index verification: PASS"]


@pytest.mark.slow
def test_the_merged_engines_config_variable_and_default_types():
    config = write_config(ranks=[2])
    done = configure(
        "GPU_TARGETS=gfx942;sm_90", "POOLING_CONFIG_FILE=absent.json", POOLING_CONFIG_FILE=config
    )
    assert done.returncode == 0, done.stderr
    assert {each for each in targets() if "pooling" in each} == {
        f"pooling_{each}" for each in ("all", "fp8", "fp16", "fp32")
    }
    assert list(make("benchmark_pooling_fp32")) == [NAME(2, "fp32", "max")]
    assert len(list(Path("my build/targets/sm_90/kernels").glob("*/kernel.cubin"))) == 1


def test_two_spellings_of_a_setting_must_agree():
    done = configure("POOL_DATATYPE=fp16", "POOLING_DATATYPE=fp32")
    assert (done.returncode, "POOL_DATATYPE and POOLING_DATATYPE" in done.stderr) == (1, True)


@pytest.mark.slow
def test_a_target_with_suffixes():
    assert configure("GPU_TARGETS=gfx908:sramecc+:xnack-").returncode == 0
    assert "pool3d_fp16_max_True_False_128x1_1x1_2x1" in targets()


@pytest.mark.slow
def test_another_op_on_the_cpu():
    configure("GPU_TARGETS=cpu", "TILEWRIGHT_OP=transpose", "TRANSPOSE_DATATYPE=uint8")
    assert list(make("benchmark_transpose_blocks_s64")) == ["transpose_blocks_s64"]


@pytest.mark.slow_except(words=["'fp61'"])
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("SUPPORTED_GPU_TARGETS=gfx942;sm_9", "'sm_9' is not a GPU's name"),
        ("POOLING_DATATYPE=fp61", "'fp61'"),
        ("GPU_TARGETS=gfx924", "did you mean 'gfx942'"),
        ("POOL_CONFIG_FILE=absent.json", "absent.json does not exist"),
    ],
)
def test_bad_settings(setting, words):
    done = configure("GPU_TARGETS=sm_90", setting)
    assert (done.returncode, words in " ".join(done.stderr.split())) == (1, True), done.stderr
