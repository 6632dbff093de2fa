"""The shipped table comes from the committed survey, and plain calls stay near that survey's fastest."""

import importlib

import pytest
from support import H100, ROOT

from tilewright.ops.pool.gpu import table

# For each op, the limits on the geometric mean of the regrets and on the largest.
MAX_REGRETS = {
    "pool": (1.035, 1.6),
    "pool_backward": (1.025, 1.5),
    "reduce": (1.04, 1.4),
    "transpose": (1.03, 1.4),
}


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        yield importlib.import_module


@pytest.fixture(scope="module")
def survey(script):
    return script("surveyed").read_survey(ROOT / "benchmarks/records/h100-survey.jsonl")


def test_the_table_is_fitted_to_the_survey(script, survey):
    assert script("fit_table").fit(survey, H100) == table.entries("sm_90"), "run benchmarks/fit_table.py"


def test_regret_is_bounded(script, survey):
    replays = script("replay").replay(survey, H100)
    assert set(replays) == set(MAX_REGRETS)
    for op, found in replays.items():
        mean, largest = MAX_REGRETS[op]
        assert found.mean_regret <= mean, op
        assert found.max_regret <= largest, op
        assert found.untimed <= 0.04 * found.problems, f"time the survey of {op} again"
