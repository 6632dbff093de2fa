"""Read the lines that survey.py prints."""

import json
from pathlib import Path
from typing import NamedTuple

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.engine.workloads import Workload, make_workload
from tilewright.ops import OPS


class Surveyed(NamedTuple):
    """A workload, the pass of it that was timed, and the microseconds of a copy and of each candidate."""

    workload: Workload
    step: Workload
    copy: float
    times: dict[str, float]

    def time_of(self, instance: Instance, device: Device) -> float | None:
        """The time of this instance, or of a candidate that runs the same program."""
        if instance.name in self.times:
            return self.times[instance.name]
        problem = self.step.problem
        program = instance.lower(problem, device)
        siblings = (each for each in map(instance.parse, self.times) if each)
        return next(
            (self.times[each.name] for each in siblings if each.lower(problem, device) == program), None
        )


def read_survey(path: Path) -> list[Surveyed]:
    found = []
    for line in map(json.loads, path.read_text().splitlines()):
        workload = make_workload(OPS[line["workload"]["family"]], line["workload"])
        (step,) = (each for each in workload.steps or [workload] if each.op.name == line["op"])
        found.append(Surveyed(workload, step, line["copy"], line["times"]))
    return found
