"""`tilewright tune`: find and store the fastest instance of each workload."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from tilewright.backends.devices import find_device
from tilewright.cli.progress import progress
from tilewright.cli.suite import add_suite_flags, chosen_workloads
from tilewright.cli_base.flags import Parser, integer
from tilewright.engine.tune import tune
from tilewright.runtime.store import DEFAULT_TUNING_SECONDS


def main(words: Sequence[str]) -> int:
    parser = Parser("tune", "Search for each workload's fastest instance. Plain calls then use it.")
    add_suite_flags(parser)
    seconds = DEFAULT_TUNING_SECONDS
    parser.flag("--seconds", type=integer(1), default=seconds, help=f"for each workload (default: {seconds})")
    parser.flag("--json", action="store_true", help="print a JSON line for each workload")
    flags = parser.read(words)
    device = find_device(flags.device)
    chosen = chosen_workloads(flags, device)
    workloads = [replace(step, name=each.name) for each in chosen for step in each.steps or (each,)]
    with progress() as advance:
        for done, workload in enumerate(workloads, 1):
            tuning = tune(workload.op, workload.problem, device, flags.seconds)
            record = json.dumps({"name": workload.name, **vars(tuning)}, default=str)
            print(record if flags.json else f"{workload.name}: {tuning}", flush=True)
            advance("tuning", done, len(workloads))
    return 0
