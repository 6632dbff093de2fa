"""Permutations of axes."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.transpose.problem import TransposeOptions, TransposeProblem, describe, read_workload
from tilewright.ops.transpose.reference import reference

TRANSPOSE = Op(
    name="transpose",
    inputs=("x",),
    outputs=("y",),
    options_type=TransposeOptions,
    problem_type=TransposeProblem,
    dialect=Dialect(Path(__file__).parent / "configs"),
    describe=describe,
    reference=reference,
    gpu="tilewright.ops.transpose.gpu.heuristic",
    cpu="tilewright.ops.transpose.cpu.blocks",
    read_workload=read_workload,
    gradient="tilewright.ops.transpose.gradient:TransposeGradient",
    c_interface="tilewright.ops.transpose.c:TRANSPOSE_IN_C",
    peers="tilewright.ops.transpose.peers:FORMULAS",
)
