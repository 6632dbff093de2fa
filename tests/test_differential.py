"""A quick slice of differential.py."""

import pytest
from differential import KINDS, check_seed


@pytest.mark.slow_except(kind=[6, 7])
@pytest.mark.parametrize("kind", range(len(KINDS)))
@pytest.mark.sampled(2)
def test_slice(machine, kind):
    rounds, most = (2, 300) if machine.device.kind == "interpret" else (8, 60_000)
    for turn in range(rounds):
        check_seed(machine, turn * len(KINDS) + kind, ["fp32"], most)
