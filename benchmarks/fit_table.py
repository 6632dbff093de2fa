"""Write pooling's shipped table for a GPU, from the lines that survey.py printed without one.

usage: fit_table.py TARGET SURVEY
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from tilewright.backends.targets import target
from tilewright.core.device import Device
from tilewright.core.files import write_json
from tilewright.engine.workloads import make_workload
from tilewright.ops.pool import POOL
from tilewright.ops.pool.gpu import table
from tilewright.ops.pool.gpu.heuristic import by_rules

_MIN_PROBLEMS = 3
_MIN_MEAN_GAIN, _MIN_GAIN = 1.03, 0.96


def winners(records: list[dict], device: Device) -> Iterator[tuple[str, str]]:
    """An instance must gain over several problems of a kind, and lose little on any."""
    gains: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in (each for each in records if each["workload"]["family"] == "pool"):
        problem = make_workload(POOL, record["workload"]).problem
        ruled, times = by_rules(problem, device), record["times"]
        for name in filter(ruled.parse, times) if ruled.name in times else ():
            gains[table.kind_of(problem, ruled)][name].append(times[ruled.name] / times[name])
    for kind, found in sorted(gains.items()):
        safe = {
            name: geometric_mean(each)
            for name, each in found.items()
            if len(each) >= _MIN_PROBLEMS and min(each) >= _MIN_GAIN
        }
        if safe and max(safe.values()) >= _MIN_MEAN_GAIN:
            yield kind, max(safe, key=safe.__getitem__)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    arch, lines = sys.argv[1], Path(sys.argv[2]).read_text().splitlines()
    instances = dict(winners(list(map(json.loads, lines)), target(arch)))
    table.FOLDER.mkdir(exist_ok=True)
    header = {"format": table.FORMAT, "format_version": table.FORMAT_VERSION}
    write_json(table.FOLDER / f"{arch}.json", {**header, "instances": instances})
    print(f"{len(instances)} kinds")
