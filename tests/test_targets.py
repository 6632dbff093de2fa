"""GPUs other than the usual ones: their names, their warps, and builds for them."""

import json
from pathlib import Path

import pytest
from support import run_forked

import tilewright as tw
from tilewright.backends.targets import KNOWN_TARGETS, max_shared_bytes, target

BUILD = "build transpose --config c.json --working_path b"


@pytest.fixture(autouse=True)
def config(tilewright):
    Path("c.json").write_text(
        json.dumps({"variant": "direct", "problems": [{"shape": [4, 6], "perm": [1, 0]}]})
    )


@pytest.mark.parametrize(
    ("name", "arch", "sm", "warp_size", "shared_kib"),
    [
        ("sm_75", "sm_75", 75, 32, 64),
        ("sm_89", "sm_89", 89, 32, 99),
        ("sm_90a", "sm_90", 90, 32, 227),
        ("sm_100f", "sm_100", 100, 32, 227),
        ("sm_120a", "sm_120", 120, 32, 99),
        ("sm_130", "sm_130", 130, 32, 99),
        ("sm_61", "sm_61", 61, 32, 48),
        ("gfx908:xnack-", "gfx908", 0, 64, 64),
        ("gfx90a:sramecc+:xnack-", "gfx90a", 0, 64, 64),
        ("gfx950:sramecc+", "gfx950", 0, 64, 160),
        ("gfx1036", "gfx1036", 0, 32, 64),
        ("gfx1100", "gfx1100", 0, 32, 64),
    ],
)
def test_names(name, arch, sm, warp_size, shared_kib):
    device = target(name)
    assert device == target(arch)
    assert (device.arch, device.sm, device.warp_size) == (arch, sm, warp_size)
    assert max_shared_bytes(device) == shared_kib * 1024


@pytest.mark.parametrize(
    "name",
    ["", "sm90", "sm_9", "sm_080", "sm_80a", "sm_90\n", "sm_90:xnack-", "gfx90a:xnack", "../gfx942", 90],
)
def test_malformed_names(name):
    with pytest.raises(tw.ArgumentError, match="is not a GPU's name"):
        target(name)


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("sm_89", "sm_89"),
        ("gfx90a:sramecc+:xnack-", "gfx90a"),
        pytest.param("gfx1103", "gfx1103", marks=pytest.mark.slow),
    ],
)
def test_building_twice_into_one_folder(tilewright, name, arch):
    assert "1 kernel(s) compiled" in tilewright(f"{BUILD} --gpu_target {name}").out
    assert json.loads(Path("b/manifest.json").read_text())["target"] == arch
    assert f"for {arch} in b: 0 kernel(s) compiled" in tilewright(BUILD).out


@pytest.mark.slow_except(name=["sm_91"])
@pytest.mark.parametrize("name", ["sm_91", "gfx803"])  # LLVM aborts on the first
def test_a_gpu_that_triton_lacks(tilewright, name):
    tilewright(f"{BUILD} --gpu_target {name}").assert_refused(name, "the installed Triton")
    assert not Path("b").exists()


@pytest.mark.slow
def test_a_call_on_a_gpu_that_triton_lacks():
    code = """
import tilewright as tw
from tilewright.backends.launch import prepare
from tilewright.backends.targets import target
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS
device = target("sm_91")
problem = make_workload(OPS["transpose"], {"dtype": "fp32", "shape": [4, 6], "perm": [1, 0]}).problem
try:
    program = OPS["transpose"].heuristic(problem, device).lower(problem, device)
    prepare(program, problem.operands.names, device, lambda: 0)
except tw.TilewrightError as error:
    print(error)
"""
    assert "'sm_91' is not a GPU that the installed Triton compiles for" in run_forked("-c", code)


@pytest.mark.slow
def test_triton_compiles_for_every_known_target_with_our_warp_size():
    code = """
import triton
from triton.backends.compiler import GPUTarget
from tilewright.backends.gpu.trial_kernel import trial
from tilewright.backends.targets import target
from tilewright.backends.targets import KNOWN_TARGETS
for device in map(target, KNOWN_TARGETS):
    where = GPUTarget("cuda" if device.sm else "hip", device.sm or device.arch, device.warp_size)
    print(triton.compile(triton.compiler.ASTSource(trial, {"x": "*fp32"}), where).metadata.warp_size)
"""
    assert run_forked("-c", code).split() == [str(target(arch).warp_size) for arch in KNOWN_TARGETS]
