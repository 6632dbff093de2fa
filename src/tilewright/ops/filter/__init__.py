"""Filters: the maximum, minimum or mean of a window around each element, with borders."""

from pathlib import Path

from tilewright.core.op import LazyVariants, Op
from tilewright.ops.filter.problem import FILTER_NAMES, FilterOptions, FilterProblem, describe
from tilewright.ops.filter.reference import reference
from tilewright.ops.filter.workload import read_workload

_VARIANTS = LazyVariants(gpu="tilewright.ops.filter.gpu.heuristic", cpu="tilewright.ops.filter.cpu.rings")

FILTER = Op(
    name="filter",
    inputs=("x",),
    outputs=("y",),
    options_type=FilterOptions,
    problem_type=FilterProblem,
    describe=describe,
    reference=reference,
    variants=_VARIANTS,
    choose=_VARIANTS.choose,
    read_workload=read_workload,
    op_names=FILTER_NAMES,
    configs=Path(__file__).parent / "configs",
    gradient="tilewright.ops.filter.gradient:FilterGradient",
    peers="tilewright.ops.filter.peers:FORMULAS",
)
