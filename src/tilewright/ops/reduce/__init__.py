"""Reductions over any set of axes."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.reduce.c import REDUCE_IN_C
from tilewright.ops.reduce.cpu.slots import Slots
from tilewright.ops.reduce.gpu.spans import Spans
from tilewright.ops.reduce.gpu.strategies import Blockwise, Split, Threadwise
from tilewright.ops.reduce.heuristic import choose
from tilewright.ops.reduce.problem import ReduceProblem, describe
from tilewright.ops.reduce.reference import reference
from tilewright.ops.reduce.workload import WORKLOAD_OPS, read_workload

REDUCE = Op(
    name="reduce",
    problem_type=ReduceProblem,
    dialect=Dialect(Path(__file__).parent / "configs", tuple(dict.fromkeys(("avg", *WORKLOAD_OPS)))),
    describe=describe,
    reference=reference,
    variants=(Threadwise, Blockwise, Split, Spans, Slots),
    heuristic=choose,
    read_workload=read_workload,
    in_c=REDUCE_IN_C,
    peers="tilewright.ops.reduce.peers:FORMULAS",
)
