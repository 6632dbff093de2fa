"""Permutations of axes."""

from pathlib import Path

from tilewright.core.op import LazyVariants, Op
from tilewright.ops.transpose.problem import TransposeOptions, TransposeProblem, describe, read_workload
from tilewright.ops.transpose.reference import reference

_VARIANTS = LazyVariants(
    gpu="tilewright.ops.transpose.gpu.heuristic", cpu="tilewright.ops.transpose.cpu.blocks"
)

TRANSPOSE = Op(
    name="transpose",
    inputs=("x",),
    outputs=("y",),
    options_type=TransposeOptions,
    problem_type=TransposeProblem,
    describe=describe,
    reference=reference,
    variants=_VARIANTS,
    choose=_VARIANTS.choose,
    read_workload=read_workload,
    configs=Path(__file__).parent / "configs",
    gradient="tilewright.ops.transpose.gradient:TransposeGradient",
    c_interface="tilewright.ops.transpose.c:TRANSPOSE_IN_C",
    peers="tilewright.ops.transpose.peers:FORMULAS",
    cli="tilewright.ops.transpose.command:TRANSPOSE_CLI",
)
