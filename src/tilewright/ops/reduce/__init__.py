"""Reductions over any set of axes."""

from tilewright.core.op import Op
from tilewright.ops.reduce.cpu.slots import Slots
from tilewright.ops.reduce.gpu.spans import Spans
from tilewright.ops.reduce.gpu.strategies import Blockwise, Split, Threadwise
from tilewright.ops.reduce.heuristic import choose
from tilewright.ops.reduce.problem import describe
from tilewright.ops.reduce.reference import reference
from tilewright.ops.reduce.workload import read_workload

REDUCE = Op(
    name="reduce",
    describe=describe,
    reference=reference,
    variants=(Threadwise, Blockwise, Split, Spans, Slots),
    heuristic=choose,
    read_workload=read_workload,
    peers="tilewright.ops.reduce.peers:FORMULAS",
)
