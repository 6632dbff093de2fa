"""A C header and source for each instance of an NVIDIA build, and a CMake project of their libraries."""

from __future__ import annotations

import re
import struct
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright.backends import gpu
from tilewright.backends.gpu import cuda_driver
from tilewright.core.c_interface import Either
from tilewright.core.errors import UnsupportedError
from tilewright.core.integers import ceil_div
from tilewright.core.op import Op
from tilewright.core.problem import Problem
from tilewright.core.program import GpuLaunch, Program
from tilewright.engine import c_operands, c_templates
from tilewright.engine.c_operands import BUFFER_FIELDS, WORKSPACE_SLOT
from tilewright.engine.config import Space
from tilewright.engine.kernels import KernelFolder
from tilewright.engine.space import Candidate
from tilewright.engine.workloads import Workload

FOLDER = "c"
_RUNTIME = Path(gpu.__file__).with_name("c")
_WORKSPACE_ALIGNMENT = 256
_MAX_PARAMETER_BYTES = 4096
_RUNTIME_CUDA = 12  # the first with cuLibraryLoadData


def _literal(text: str) -> str:
    """A user's text as a C string. Escaped, it ends no string or comment, and has no trigraph."""
    escaped = re.sub(rb"[^\w .,:;=()\[\]-]", lambda m: b"\\%03o" % m[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _initializer(value: Any, other: bool = False) -> str:
    """A C initializer. With `other`, each `Either` in it takes its other value."""
    if isinstance(value, Mapping):
        pairs = ((name, _initializer(each, other)) for name, each in value.items())
        return "{" + ", ".join(f".{name} = {text}" for name, text in pairs if text not in ("0", "{}")) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(_initializer(each, other) for each in value) + "}"
    if isinstance(value, Either):
        return str(value.other if other else value.value)
    return str(value)


def _byte_array(name: str, content: bytes) -> str:
    """An array that holds these bytes, as 64-bit words so that it is aligned."""
    words = [hex(word) for (word,) in struct.iter_unpack("<Q", content + bytes(-len(content) % 8))]
    lines = (",".join(words[at : at + 5]) for at in range(0, len(words), 5))
    return f"static const uint64_t {name}[] = {{\n" + ",\n".join(lines) + "};"


def _kernel(name: str, launch: GpuLaunch, folder: KernelFolder) -> str:
    compiled = folder.load(launch, folder.device)
    size = len(cuda_driver.packed_parameters(launch)[0])
    if not cuda_driver.takes_packed_parameters(launch, compiled) or size > _MAX_PARAMETER_BYTES:
        raise UnsupportedError("its binary takes other parameters than a C call would pass")
    facts = f"{_literal(compiled.metadata.name)}, {32 * launch.warps}, {compiled.metadata.shared}"
    cubin = _byte_array(f"cubin_{name}", compiled.asm["cubin"])
    return f"{cubin}\nstatic tw_kernel kernel_{name} = {{cubin_{name}, {facts}, NULL}};"


def _plan(op: Op, number: int, problem: Problem, program: Program, folder: KernelFolder) -> Iterable[str]:
    """The definition of `plan_NUMBER`, and before it those of the tables that it points to."""
    slots = c_operands.slots_of(op, problem)
    # Each buffer's slot, and its offset in that slot. The workspaces lie one after another.
    places = {name: (slot, 0) for name, slot in slots.items()}
    workspace_bytes = 0
    for buffer, view in program.workspaces.items():
        places[buffer] = (WORKSPACE_SLOT, workspace_bytes)
        workspace_bytes += ceil_div(view.nbytes, _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT

    launches = []
    for at, launch in enumerate(program.launches):
        assert isinstance(launch, GpuLaunch)
        name = f"{number}_{at}"
        packed, pointers = cuda_driver.packed_parameters(launch)
        yield _byte_array(f"parameters_{name}", packed)
        listed = [[offset, *places[buffer]] for offset, buffer in pointers]
        yield f"static const tw_pointer pointers_{name}[] = {_initializer(listed)};"
        arrays = [f"parameters_{name}", len(packed), f"pointers_{name}", len(pointers)]
        launches.append([f"&kernel_{folder.name_of(launch)}", launch.programs, *arrays])
    yield f"static const tw_launch launches_{number}[] = {_initializer(launches)};"

    sizes = {name: view.nbytes for name, view in problem.operands.items()}
    operands = [
        [slots.get(name, "TW_NO_SLOT"), sizes.get(name, 0), int(name in op.outputs)]
        for name in (*op.inputs, *op.outputs)
    ]
    operands.append([WORKSPACE_SLOT, workspace_bytes, 1])
    yield f"static const tw_operand operands_{number}[] = {_initializer(operands)};"

    slot_bytes = {slots[name]: size for name, size in sizes.items()} | {WORKSPACE_SLOT: workspace_bytes}
    buffer_sizes = [slot_bytes.get(slot, 0) for slot in range(len(BUFFER_FIELDS))]
    plan = [buffer_sizes, f"launches_{number}", len(launches), f"operands_{number}"]
    yield f"static const tw_plan plan_{number} = {_initializer(plan)};"


def _comment(lines: Iterable[str]) -> str:
    return "\n".join(
        textwrap.fill(line, 108, initial_indent=" *   ", subsequent_indent=" *    ") for line in lines
    )


def _problem_structs(op: Op, workloads: Sequence[Workload]) -> tuple[list[Mapping[str, Any]], list[str]]:
    """The fields of each workload's struct, and its line in the header's list."""
    if op.in_c:
        structs = [op.in_c.fields(each.entry, each.problem) for each in workloads]
        return structs, list(map(_initializer, structs))
    numbered = list(enumerate(workloads, 1))
    lines = [f"{{.number = {number}}}: {_literal(each.name)}" for number, each in numbered]
    return [{"number": number} for number, _ in numbered], lines


def instance_files(space: Space, candidate: Candidate, folder: KernelFolder) -> dict[str, str]:
    """The texts of the instance's own files and of those that they include, by their names."""
    op = space.op
    instance = candidate.instance
    assert instance is not None
    problems = [each.problem for each in candidate.workloads]
    programs = [instance.lower(problem, folder.device) for problem in problems]
    launches: dict[str, Any] = {
        folder.name_of(each): each for program in programs for each in program.launches
    }
    struct_name = c_operands.problem_struct(op)
    structs, listed = _problem_structs(op, candidate.workloads)
    planner = op.in_c.planner(instance, problems[0]) if op.in_c and op.in_c.planner else None

    tables = [_kernel(key, launch, folder) for key, launch in launches.items()]
    for number, fields in enumerate(structs):
        tables.append(f"static const {struct_name} wanted_{number} = {_initializer(fields)};")
        tables.append(f"static const {struct_name} also_{number} = {_initializer(fields, other=True)};")
    search = []
    if planner:
        numbers = ", ".join(map(str, planner.arguments))
        kernel = f"&kernel_{next(iter(launches))}"
        search.append(f"return tw_plan_at_run_time(problem, &wanted_0, &also_0, {kernel}, room, {numbers});")
    else:
        for at, (problem, program) in enumerate(zip(problems, programs, strict=True)):
            if not program.launches:
                continue
            tables += _plan(op, at, problem, program, folder)
            test = f"tw_matches(problem, &wanted_{at}, &also_{at}, sizeof *problem)"
            search.append(f"if ({test}) return &plan_{at};")
        search.append("return NULL;")

    names = {"name": candidate.name, "op": op.name, "struct": struct_name}
    operands = (*op.inputs, *op.outputs, "workspace")
    needed = [cuda_driver.needed_cuda(folder.load(each, folder.device)) for each in launches.values()]
    header = c_templates.HEADER.format(
        **names,
        cuda=max([_RUNTIME_CUDA, *needed]),
        arch=folder.device.arch,
        header=c_operands.header_name(op),
        supports=planner.supports if planner else "these problems",
        listed=_comment(listed),
        buffer_prototypes=c_templates.BUFFER_PROTOTYPES.format(**names) if c_operands.has_buffers(op) else "",
    )
    source = c_templates.SOURCE.format(
        **names,
        include=planner.header.name if planner else "tilewright_plan.h",
        description=_literal(space.description),
        tables="\n".join(tables),
        search=textwrap.indent("\n".join(search), "  "),
        pointers=", ".join(f"operands->{name}" for name in operands),
        count=len(operands),
        sizes=", ".join(f"plan->operands[{at}].bytes" for at in range(len(operands))),
        buffer_functions=c_templates.BUFFER_FUNCTIONS.format(**names) if c_operands.has_buffers(op) else "",
    )
    shared = sorted(_RUNTIME.glob("*.[ch]"))
    shared += [each.header for each in (op.in_c, planner) if each]
    return {path.name: path.read_text("utf-8") for path in shared} | {
        c_operands.header_name(op): c_operands.header(op),
        f"{candidate.name}.h": header,
        f"{candidate.name}.c": source,
    }


def project(names: Iterable[str]) -> str:
    return c_templates.PROJECT.format(
        libraries="".join(f"tilewright_library({name} tw_tilewright)\n" for name in names)
    )
