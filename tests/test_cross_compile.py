"""Every GPU variant compiles for every target, with no GPU present."""

import json

import pytest
from support import run_python

from tilewright.backends.targets import TARGETS
from tilewright.ops import OPS

OTHER_TARGETS = ("sm_75", "sm_86", "sm_89", "sm_100", "sm_120", "gfx908", "gfx1100")


@pytest.mark.parametrize(
    "arch", [*TARGETS, *(pytest.param(each, marks=pytest.mark.slow) for each in OTHER_TARGETS)]
)
def test_target(arch):
    found = json.loads(run_python("tests/cross_compile.py", arch))
    variants = {
        (op.name, each.variant) for op in OPS.values() for each in op.variants if each.backend == "gpu"
    }
    assert {(kernel["op"], kernel["variant"]) for kernel in found.values()} == variants
    assert all(kernel["binary_bytes"] > 1000 for kernel in found.values())

    pixels, rows = found["pool_pixels_v8_t1x2x2_g16_w4"], found["pool_rows_v8_t1x1x4_w4"]
    assert (pixels["wide_loads"], pixels["wide_stores"], pixels["shared_bytes"]) == (True, True, 0)
    assert rows["wide_loads"]

    universal, lds = (found[f"transpose_{pipeline}_64x64_1x1_pad"] for pipeline in ("universal", "lds"))
    assert (universal["shared_bytes"], lds["shared_bytes"] > 0) == (0, True)
    assert all(kernel["wide_loads"] and kernel["wide_stores"] for kernel in (universal, lds))
