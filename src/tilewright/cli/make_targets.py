"""The make targets of the CMake workflow: one for each instance, and some for groups of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tilewright.cli_base.op_cli import cli_of
from tilewright.core.op import Op
from tilewright.engine.space import Candidate


def _groups_of(op: Op, candidate: Candidate) -> Iterator[str]:
    assert candidate.instance is not None
    op_cli = cli_of(op)
    prefixes = [prefix for prefix in (op.name, op_cli.alias) if prefix]
    yield from (f"{prefix}_all" for prefix in prefixes)
    if alias := op_cli.alias_of(candidate.instance):
        yield alias
    for workload in candidate.workloads:
        dtype = op_cli.dtype_name(candidate.instance, workload)
        yield from (f"{prefix}_{dtype}" for prefix in prefixes)
        if op_name := workload.entry.get("op"):
            yield f"{op.name}_{op_name}"
            yield f"{op.name}_{dtype}_{op_name}"
        yield from op_cli.make_groups(workload)


def make_targets(op: Op, candidates: Sequence[Candidate]) -> dict[str, set[str]]:
    """The names of the instances that each target builds."""
    targets = defaultdict(set)
    for candidate in candidates:
        for name in (candidate.name, *_groups_of(op, candidate)):
            targets[f"benchmark_{name}"].add(candidate.name)
    return dict(targets)


def is_alias_target(op: Op, name: str) -> bool:
    """Whether a make target starts with the op's second name."""
    alias = cli_of(op).alias
    return alias is not None and name.startswith(f"benchmark_{alias}_")
