"""Permutations of axes."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.transpose.c import TRANSPOSE_IN_C
from tilewright.ops.transpose.cpu.blocks import Blocks
from tilewright.ops.transpose.gpu.direct import Direct
from tilewright.ops.transpose.gpu.packed import Packed
from tilewright.ops.transpose.gpu.thin import Thin
from tilewright.ops.transpose.gpu.tile import Tile
from tilewright.ops.transpose.heuristic import choose
from tilewright.ops.transpose.problem import TransposeProblem, describe, read_workload
from tilewright.ops.transpose.reference import reference

TRANSPOSE = Op(
    name="transpose",
    problem_type=TransposeProblem,
    dialect=Dialect(Path(__file__).parent / "configs"),
    describe=describe,
    reference=reference,
    variants=(Tile, Direct, Thin, Packed, Blocks),
    heuristic=choose,
    read_workload=read_workload,
    in_c=TRANSPOSE_IN_C,
    peers="tilewright.ops.transpose.peers:FORMULAS",
)
