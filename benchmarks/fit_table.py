"""Write the shipped table of pooling and its gradient for a GPU, from the lines that survey.py printed.

usage: fit_table.py TARGET SURVEY
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from surveyed import Surveyed, read_survey

from tilewright.backends.targets import target
from tilewright.core.device import Device
from tilewright.core.files import write_json
from tilewright.core.instance import Instance
from tilewright.ops.pool.backward.gpu import heuristic as backward
from tilewright.ops.pool.gpu import heuristic as forward
from tilewright.ops.pool.gpu import table

RULES = {"pool": forward.by_rules, "pool_backward": backward.by_rules}
_MIN_PROBLEMS = 3
_MIN_MEAN_GAIN, _MIN_GAIN = 1.03, 0.96


def _has_sized_strips(ruled: Instance, line: Surveyed) -> bool:
    """Whether the rules fit a lane's strip to the problem's size. A fixed one could idle the GPU."""
    marches_down_images = ruled.variant.startswith("marching") and len(line.workload.problem.axes) == 2
    return marches_down_images or ruled.variant in ("separable", "columns")


def fit(survey: Iterable[Surveyed], device: Device) -> dict[str, str]:
    """For each kind, the knobs that beat the rules' over several problems, and lose little on any."""
    gains: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for line in survey:
        op, problem = line.step.op.name, line.step.problem
        if op not in RULES or not (kind := table.kind_of(problem, device)):
            continue
        ruled = RULES[op](problem, device)
        if not _has_sized_strips(ruled, line) and (time := line.time_of(ruled, device)):
            for name in filter(ruled.parse, line.times):
                gains[kind][name].append(time / line.times[name])
    winners = {}
    for kind, found in sorted(gains.items()):
        safe = {
            name: geometric_mean(each)
            for name, each in found.items()
            if len(each) >= _MIN_PROBLEMS and min(each) >= _MIN_GAIN
        }
        if safe and max(safe.values()) >= _MIN_MEAN_GAIN:
            winners[kind] = max(safe, key=safe.__getitem__)
    return winners


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    arch = sys.argv[1]
    instances = fit(read_survey(Path(sys.argv[2])), target(arch))
    header = {"format": table.FORMAT, "format_version": table.FORMAT_VERSION}
    write_json(table.FOLDER / f"{arch}.json", {**header, "instances": instances})
    print(f"{len(instances)} kinds")
