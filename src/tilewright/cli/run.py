"""`tilewright run`: run, verify and time one problem of any op, given as an entry of a workloads file."""

from __future__ import annotations

import json
from collections.abc import Sequence

from tilewright.backends.devices import find_device
from tilewright.cli.arrays import load_array
from tilewright.cli.flags import Parser
from tilewright.cli.single import Job, add_shared_flags, agree, report, run_job
from tilewright.core.arguments import as_choice
from tilewright.core.errors import ArgumentError
from tilewright.core.files import as_object
from tilewright.core.instance import Instance
from tilewright.core.operands import Operands
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS


def parser() -> Parser:
    parser = Parser("run", "Run, verify and time one problem of any op. Indices that it reads are generated.")
    parser.flag("--problem", required=True, metavar="JSON", help="an entry of a workloads file")
    add_shared_flags(parser)
    return parser


def main(words: Sequence[str], instance: Instance | None = None) -> int:
    flags = parser().read(words)
    flags.instance = instance or flags.instance
    try:
        entry = json.loads(flags.problem)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"--problem is not JSON: {error}") from None
    as_object(entry, "family")
    workload = make_workload(OPS[as_choice("family", entry["family"], OPS)], entry)
    view = workload.problem.input
    x = load_array(flags.input, view.dtype) if flags.input else None
    agree("the shape of --input", None if x is None else x.shape, view.shape, "--problem")
    fields = [("problem", "problem", workload.name)]
    source, fill = view if x is None else x, workload.problem.fill
    others = Operands(dict(list(workload.problem.inputs.items())[1:]))
    job = Job(
        workload.op, source, workload.options, lambda plan: fields, fill, (flags.output,), others=others
    )
    return report(run_job(job, flags, find_device(flags.device)), flags)
