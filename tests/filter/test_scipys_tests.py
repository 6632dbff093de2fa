"""SciPy's installed tests of its filters and of grey morphology, run against ours."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest
from support import ROOT

MODULES = ["scipy.ndimage.tests.test_filters", "scipy.ndimage.tests.test_morphology"]
# The deliberate differences, with the number of cases that each fails.
DIFFERENCES = {
    # A structure with heights is refused.
    "test_grey_axes": 120,
    "test_grey_erosion03": 1,
    "test_grey_dilation03": 1,
    "test_dilation_square_structure": 1,
    # An integer mean is rounded to nearest.
    "test_uniform_filter1d_roundoff_errors": 1,
    # A mean divides once. This test wants the last bit of one division for each axis.
    "test_multiple_modes_sequentially": 1,
}


@pytest.mark.slow
def test_scipys_own_tests(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "scipy_judge", "--pyargs", *MODULES]
    path = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    _, found, rest = done.stdout.partition("outcomes ")
    assert found, done.stdout[-3000:] + done.stderr[-3000:]
    outcomes = json.loads(rest.splitlines()[0])
    failed = [name for name, outcome in outcomes.items() if outcome == "failed"]
    assert Counter(name.partition("[")[0].rpartition("::")[2] for name in failed) == DIFFERENCES
    assert all("structure" in name for name in failed if "test_grey_axes" in name)
    assert Counter(outcomes.values())["passed"] == 512
