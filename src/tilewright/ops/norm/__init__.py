"""Batch norm and group norm, and their gradient."""

from pathlib import Path

from tilewright.core.op import LazyVariants, Op
from tilewright.ops.norm.problem import (
    NormBackwardOptions,
    NormOptions,
    NormProblem,
    describe,
    describe_backward,
    for_training,
)
from tilewright.ops.norm.reference import backward_reference, reference
from tilewright.ops.norm.workload import NORM_NAMES, read_backward_workload, read_workload

_VARIANTS = LazyVariants(gpu="tilewright.ops.norm.gpu.heuristic", cpu="tilewright.ops.norm.cpu.tasks")
_BACKWARD_VARIANTS = LazyVariants(
    gpu="tilewright.ops.norm.gpu.backward", cpu="tilewright.ops.norm.cpu.backward"
)
_CONFIGS = Path(__file__).parent / "configs"

NORM_BACKWARD = Op(
    name="norm_backward",
    inputs=("dy", "x", "weight", "bias", "running_mean", "running_var", "mean", "rstd"),
    outputs=("dx", "dweight", "dbias"),
    options_type=NormBackwardOptions,
    problem_type=NormProblem,
    describe=describe_backward,
    reference=backward_reference,
    variants=_BACKWARD_VARIANTS,
    choose=_BACKWARD_VARIANTS.choose,
    read_workload=read_backward_workload,
    op_names=NORM_NAMES,
    configs=_CONFIGS / "backward",
    gradient="tilewright.ops.norm.gradient:NormSecondDerivative",
)

NORM = Op(
    name="norm",
    inputs=("x", "weight", "bias", "running_mean", "running_var"),
    outputs=("y", "mean", "rstd"),
    options_type=NormOptions,
    problem_type=NormProblem,
    describe=describe,
    reference=reference,
    variants=_VARIANTS,
    choose=_VARIANTS.choose,
    read_workload=read_workload,
    op_names=NORM_NAMES,
    configs=_CONFIGS,
    gradient="tilewright.ops.norm.gradient:NormGradient",
    for_training=for_training,
    backward=NORM_BACKWARD,
    peers="tilewright.ops.norm.peers:FORMULAS",
)
