"""`tilewright build`, and the launchers that it leaves."""

import ast
import json
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support import AWKWARD, compiling_environment

from tilewright.backends.cpu.host import host
from tilewright.backends.targets import target as gpu_target
from tilewright.core.program import CpuLaunch
from tilewright.engine.build import kernel_folder
from tilewright.engine.kernels import Compilers
from tilewright.engine.worker import Failure, Worker

NAME = "pool2d_fp16_avg_False_{}_{}x1_1x1_2x1".format


def write_config(blocks=(128,), **more):
    traits = {"output_index": [False], "propagate_nan": [False, True], "pool_dim": [2], "reduce_op": ["avg"]}
    knobs = {name: {"values": list(values)} for name, values in {"block_m": blocks, **traits}.items()}
    Path("c.json").write_text(json.dumps({"description": AWKWARD, "block_config": knobs, **more}))


def manifest():
    return json.loads(Path("my build/manifest.json").read_text())


def launch(name, *flags, **variables):
    quick = ("-warmup=1", "-repeat=2", "-flush_cache=false", "-json_output=true")
    command = [f"my build/bin/benchmark_{name}", *quick, *flags]
    return subprocess.run(command, env=compiling_environment(**variables), capture_output=True, text=True)


BUILD = "build pool --config c.json --working_path 'my build'"


@pytest.mark.slow
@pytest.mark.parametrize(("target", "binary"), [("sm_80", ".cubin"), ("gfx942", ".hsaco")])
def test_contents_and_incremental_builds(tilewright, target, binary):
    write_config()
    assert "1 kernel(s) compiled, 1 instance(s) share" in tilewright(f"{BUILD} --gpu_target {target}").out
    first, twin = manifest()["instances"].values()
    (kernel,) = first["kernels"]
    assert (first["same_binary_as"], twin["same_binary_as"]) == (None, NAME(False, 128))
    assert Path("my build", kernel["binary"]).read_bytes()[:4] == b"\x7fELF"
    assert kernel["binary"].endswith(binary)
    assert (kernel["registers"] > 8, kernel["spill_bytes"], bool(kernel["layouts"])) == (True, 0, True)
    source = Path("my build", first["source"]).read_text()
    facts = {
        node.targets[0].id: node.value for node in ast.parse(source).body if isinstance(node, ast.Assign)
    }
    assert (ast.literal_eval(facts["DESCRIPTION"]), "def pool_tile(" in source) == (AWKWARD, True)

    assert "0 kernel(s) compiled" in tilewright(BUILD).out
    write_config(blocks=(128, 256))
    assert "1 kernel(s) compiled" in tilewright(f"{BUILD} --gen_single --kernel_name {NAME(True, 256)}").out
    assert len(manifest()["instances"]) == 3
    write_config(k_block_per_cu=32)
    assert "1 kernel(s) compiled" in tilewright(BUILD).out
    assert sorted(os.listdir("my build/bin")) == [f"benchmark_{NAME(nan, 128)}" for nan in (False, True)]
    assert manifest()["instances"][NAME(False, 128)]["kernels"][0]["sha256"] != kernel["sha256"]


@pytest.mark.slow
def test_a_launcher_without_its_gpu(tilewright):
    write_config()
    tilewright(f"{BUILD} --gpu_target gfx942")
    refused = launch(NAME(False, 128))
    assert (refused.returncode, "this build is for gfx942" in refused.stderr) == (2, True)
    record = json.loads(launch(NAME(False, 128), "--device", "interpret", "-H=4", "-W=4").stdout)
    assert (record["verified"], record["latency_ms"]) == (True, None)


@pytest.mark.slow_except(op=["transpose", "reduce"])
@pytest.mark.parametrize(
    ("op", "selection"),
    [
        ("pool", "--pattern 3d_fp8_*False_False_64x1_1x1_1x1 --reduce_op avg --datatype fp8"),
        ("pool", "--config fast_config.json --pattern rows_v2_t1x1x2_w2"),
        ("transpose", "--pattern lds_32x32_1x2"),
        ("reduce", "--pattern threadwise_v2_o128_u4 --reduce_op argmax"),
    ],
)
def test_a_launcher_asks_for_the_kernel_that_was_built(tilewright, monkeypatch, op, selection):
    """It stops where the GPU would be needed, and looks the binary up."""
    device = gpu_target("sm_90")

    def find_binaries(job, flags, _):
        program = flags.instance.lower(job.problem, device)
        raise SystemExit([kernel_folder(Path("b"), device).load(each, device) for each in program.launches])

    assert tilewright(f"build {op} --working_path b --gpu_target sm_90 {selection}").code == 0
    monkeypatch.setattr(f"tilewright.ops.{op}.command.run_job", find_binaries)
    (name,) = json.loads(Path("b/manifest.json").read_text())["instances"]
    with pytest.raises(SystemExit, match="StoredKernel"):
        tilewright(
            f"launch b {name} --device interpret"
            if os.environ.get("TRITON_INTERPRET")
            else f"launch b {name}"
        )


def test_a_launcher_renews_another_releases_kernels(tilewright, gpu):
    config = {"variant": "direct", "problems": [{"shape": [4, 6], "perm": [1, 0]}]}
    Path("c.json").write_text(json.dumps(config))
    arch = gpu.device.arch if gpu.device.sm else "sm_90"
    tilewright(f"build transpose --config c.json --working_path 'my build' --target {arch}")
    ((name, entry),) = manifest()["instances"].items()
    (kernel,), path = entry["kernels"], Path("my build/manifest.json")
    path.write_text(path.read_text().replace(kernel["recipe"], "older"))
    Path("my build", kernel["folder"]).rename("my build/kernels/older")
    line = f"launch 'my build' {name} {'' if gpu.device.sm else '--device interpret'}"
    first, second = tilewright(line), tilewright(line)
    assert [(each.code, "compiled again" in each.err) for each in (first, second)] == [(0, True), (0, False)]
    assert Path("my build", kernel["binary"]).exists()


def test_cpu_build_runs_its_configs_problem(tilewright):
    problems = [{"shape": [40, 6], "perm": [1, 0], "dtype": "uint8"}]
    Path("c.json").write_text(json.dumps({"variant": "blocks", "problems": problems}))
    assert tilewright("build transpose --config c.json --working_path 'my build' --gpu_target cpu").code == 0
    assert list(Path("my build/kernels/numba").rglob("*.nbc"))
    record = json.loads(launch("transpose_blocks_s64").stdout)
    assert (record["verified"], record["problem"]["shape"]) == (True, [40, 6])
    tilewright("build reduce --working_path 'my build'").assert_refused("holds a build of transpose")


@pytest.mark.gpu
@pytest.mark.parametrize("launcher", ["driver", "triton"])
def test_a_launcher_runs_the_built_binary(tilewright, launcher):
    write_config(k_block_per_cu=2)
    tilewright(BUILD)
    name, options = NAME(False, 128), {"TRITON_CACHE_DIR": "empty", "TILEWRIGHT_LAUNCHER": launcher}
    assert json.loads(launch(name, "-H=9", "-C=3", "-X=3", **options).stdout)["verified"]
    assert not [path for path in Path("empty").rglob("*") if path.suffix in (".cubin", ".ptx")]
    Path("my build", manifest()["instances"][name]["kernels"][0]["binary"]).write_bytes(b"")
    assert "is damaged" in launch(name, **options).stderr
    assert "1 kernel(s) compiled" in tilewright(BUILD).out


def test_closing_the_compilers_releases_a_waiting_thread(tmp_path, monkeypatch):
    """Tuning ends while a batch may still be compiling in the background."""
    queued = threading.Event()

    def slow_call(self, *arguments):
        time.sleep(0.02)
        return Failure("error", "")

    monkeypatch.setattr(Worker, "call", slow_call)
    kernel = "tilewright.ops.transpose.cpu.blocks_kernel:transpose_blocks"
    launches = [CpuLaunch(kernel, (number,), (), (), 1, 1) for number in range(30)]
    with Compilers(kernel_folder(tmp_path, host()), 1) as compilers:
        waiting = threading.Thread(
            target=compilers.ensure, args=(launches, lambda *_: queued.set()), daemon=True
        )
        waiting.start()
        queued.wait()
    waiting.join(20)
    assert not waiting.is_alive()
