"""Replay a survey with no GPU: how far are today's plain calls from the fastest candidates that it timed?

usage: replay.py TARGET SURVEY
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from surveyed import Surveyed, read_survey

from tilewright.backends.targets import target
from tilewright.core.device import Device


class Replay(NamedTuple):
    """One op's plain calls. A regret is a call's time over the fastest candidate's."""

    problems: int
    untimed: int  # the survey did not time their choice
    mean_regret: float
    max_regret: float


def replay(survey: Iterable[Surveyed], device: Device) -> dict[str, Replay]:
    regrets: dict[str, list[float | None]] = defaultdict(list)
    for line in survey:
        op = line.step.op
        time = line.time_of(op.heuristic(line.step.problem, device), device)
        regrets[op.name].append(time and time / min(line.times.values()))
    timed = {op: list(filter(None, each)) for op, each in regrets.items()}
    return {
        op: Replay(len(each), each.count(None), geometric_mean(timed[op]), max(timed[op]))
        for op, each in regrets.items()
    }


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for op, found in replay(read_survey(Path(sys.argv[2])), target(sys.argv[1])).items():
        print(
            f"{op}: regret {found.mean_regret:.3f}, at most {found.max_regret:.2f}; "
            f"{found.untimed} of {found.problems} choices were not timed"
        )
