"""`tilewright run`: run, verify and time one problem of any op, given as an entry of a workloads file."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tilewright.backends.devices import find_device
from tilewright.cli_base.arrays import is_archive, load_archive, load_array
from tilewright.cli_base.flags import Parser
from tilewright.cli_base.job import Job, add_shared_flags, agree, report, run_job
from tilewright.core.arguments import as_choice
from tilewright.core.errors import ArgumentError
from tilewright.core.files import as_object
from tilewright.core.instance import Instance
from tilewright.core.operands import Operands
from tilewright.engine.workloads import Workload, make_workload
from tilewright.ops import CATALOG


def parser() -> Parser:
    parser = Parser(
        "run",
        "Run, verify and time one problem of any op. For --input and --output, a .npy file is the first "
        "array, and a .npz file has several by name. Inputs that are not given are generated.",
    )
    parser.flag("--problem", required=True, metavar="JSON", help="an entry of a workloads file")
    add_shared_flags(parser)
    return parser


def _read_problem(text: str) -> Workload:
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"--problem is not JSON: {error}") from None
    as_object(entry, "family")
    return make_workload(CATALOG[as_choice("family", entry["family"], CATALOG)], entry)


def _read_inputs(path: Path, views: Operands) -> dict[str, np.ndarray]:
    if not is_archive(path):
        array = load_array(path, views[0].dtype)
        agree("the shape of --input", array.shape, views[0].shape, "--problem")
        return {views.names[0]: array}
    arrays = load_archive(path, {name: view.dtype for name, view in views.items()})
    for name, array in arrays.items():
        agree(f"the shape of {name} in --input", array.shape, views[name].shape, "--problem")
    return arrays


def main(words: Sequence[str], instance: Instance | None = None) -> int:
    flags = parser().read(words)
    flags.instance = instance or flags.instance
    device = find_device(flags.device)  # first, since a plug-in may import Triton, which reads its mode once
    workload = _read_problem(flags.problem)
    problem = workload.problem
    inputs = dict(problem.inputs.items()) | (_read_inputs(flags.input, problem.inputs) if flags.input else {})
    first, *others = problem.outputs.names
    saves = {first: flags.output}
    if flags.output and is_archive(flags.output):
        saves = dict.fromkeys(problem.outputs.names, flags.output)
    elif flags.output and others:
        print(
            f"{flags.output} gets {first} alone; a .npz file also gets {', '.join(others)}", file=sys.stderr
        )
    fields = [("problem", "problem", workload.name)]
    job = Job(workload.op, inputs, workload.options, lambda plan: fields, problem.fill, saves)
    return report(run_job(job, flags, device), flags)
