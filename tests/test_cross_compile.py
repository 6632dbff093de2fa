"""Every GPU variant compiles for every kind of target, with no GPU present."""

import json

import pytest
from support import run_forked

from tilewright.backends.targets import TARGETS
from tilewright.ops import OPS

MAIN_TARGETS = ("sm_90", "gfx942")
PIXELS = "pool_pixels_v8_t1x2x2_g16_w4"
ROWS = "pool_rows_v8_t1x1x4_w4"
UNIVERSAL = "transpose_universal_64x64_1x1_pad"
LDS = "transpose_lds_64x64_1x1_pad"


def compiled(arch, *instances):
    found = json.loads(run_forked("tests/cross_compile.py", arch, *instances))
    assert all(kernel["binary_bytes"] > 1000 for kernel in found.values())
    return found


def assert_wide_accesses(found):
    pixels, rows, universal, lds = (found[name] for name in (PIXELS, ROWS, UNIVERSAL, LDS))
    assert (pixels["wide_loads"], pixels["wide_stores"], pixels["shared_bytes"]) == (True, True, 0)
    assert rows["wide_loads"]
    assert (universal["shared_bytes"], lds["shared_bytes"] > 0) == (0, True)
    assert all(kernel["wide_loads"] and kernel["wide_stores"] for kernel in (universal, lds))


@pytest.mark.slow
@pytest.mark.parametrize("arch", MAIN_TARGETS)
def test_every_variant(arch):
    found = compiled(arch)
    variants = {
        (op.name, each.variant) for op in OPS.values() for each in op.variants if each.backend == "gpu"
    }
    assert {(kernel["op"], kernel["variant"]) for kernel in found.values()} == variants
    assert_wide_accesses(found)


# The kernels choose other instructions from sm_80, sm_89 and sm_90 on.
@pytest.mark.slow
@pytest.mark.parametrize("arch", sorted({*TARGETS, "sm_75", "sm_89", "sm_120"} - {*MAIN_TARGETS}))
@pytest.mark.sampled(0)
def test_every_variant_on_other_targets(arch):
    test_every_variant(arch)


# The last four get the same source as a target above, so a few kernels are enough for them.
@pytest.mark.slow_except(arch=["sm_90"])
@pytest.mark.parametrize("arch", ["sm_90", "sm_86", "sm_100", "gfx908", "gfx1100"])
def test_wide_accesses(arch):
    assert_wide_accesses(compiled(arch, PIXELS, ROWS, UNIVERSAL, LDS))
