"""Permutations of axes."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.transpose.problem import TransposeProblem, describe, read_workload
from tilewright.ops.transpose.reference import reference

TRANSPOSE = Op(
    name="transpose",
    problem_type=TransposeProblem,
    dialect=Dialect(Path(__file__).parent / "configs"),
    describe=describe,
    reference=reference,
    gpu="tilewright.ops.transpose.gpu.heuristic",
    cpu="tilewright.ops.transpose.cpu.blocks",
    read_workload=read_workload,
    c_interface="tilewright.ops.transpose.c:TRANSPOSE_IN_C",
    peers="tilewright.ops.transpose.peers:FORMULAS",
)
