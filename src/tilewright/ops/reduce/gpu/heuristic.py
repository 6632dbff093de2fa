"""The instance for a plain call: a pure function of the problem and the device.

Sizes enter only through a few classes, so a stream of different ones compiles few kernels. A thread
spends some 250 instructions outside its loop, so each class gives it at least 32 bytes to read.
"""

from __future__ import annotations

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import next_power_of_two
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.reduce.gpu.arguments import vector_limit
from tilewright.ops.reduce.gpu.spans import Spans, has_dense_rows
from tilewright.ops.reduce.gpu.strategies import Blockwise, Split, Threadwise
from tilewright.ops.reduce.problem import ReduceProblem

VARIANTS = (Threadwise, Blockwise, Split, Spans)

_SHORT_RUN = 800  # only runs this short get classes for narrow vectors
_MAX_SPAN_LENGTH = 64
_MAX_WARP_ROW_BYTES = 12 << 10
_MAX_FEW_ROW_VECTORS = 600
_FEW_ROWS_PER_CORE = 16
_LANES_TO_FILL_A_CORE = 1024
_SHORT_COLUMN, _LONG_THIN_COLUMN = 128, 2048
_QUICK_COLUMN, _MAX_UNSPLIT_COLUMN = 1280, 4096
_WIDE_ROW_BYTES = 160  # from here on a program reads a cache line of each row, and below it a sector


def _long_rows(problem: ReduceProblem, vector: int, device: Device) -> Instance:
    # With about two rows for each multiprocessor, a second launch costs more than splitting gains.
    whole = 4 * problem.output.size >= 7 * device.cores and vector > 1
    unroll = 4 if vector * problem.input.dtype.itemsize >= 8 else 16
    return Split(vector, 1, unroll, warps=8, terms=256, per_core=2 if whole else 4)


def _rows(problem: ReduceProblem, device: Device) -> Instance:
    itemsize, count, limit = problem.input.dtype.itemsize, problem.count, vector_limit(problem)
    full, few = VECTOR_BYTES // itemsize, problem.output.size <= _FEW_ROWS_PER_CORE * device.cores
    short_run = bool(problem.reduced) and problem.reduced[0].extent <= _SHORT_RUN
    narrow = limit * itemsize >= 4 and (short_run or itemsize == 1)
    vector = limit if limit == full or narrow else 1
    if count * itemsize > _MAX_WARP_ROW_BYTES or (few and count // vector > _MAX_FEW_ROW_VECTORS):
        return _long_rows(problem, vector if limit == full or itemsize == 1 else 1, device)
    if vector * itemsize < 8 and count <= _MAX_SPAN_LENGTH and has_dense_rows(problem) and not few:
        if problem.indexed and itemsize <= 2 and 4 < count <= 16:
            return Threadwise(vector, 256, 1)  # the L1 cache deals such rows out faster than shared memory
        length = max(4, next_power_of_two(count))
        rows = min(max(128, 4096 // length), (32 << 10) // (length * itemsize))
        return Spans(rows, length, warps=min(4, rows // 32))
    vectors, unroll = count // vector, 4 if vector * itemsize >= 8 else 8
    if vectors <= 4:
        return Threadwise(vector, 256 if vectors <= 1 else 128, next_power_of_two(vectors))
    if vector * itemsize < 8:
        lanes = 4 if vectors <= 24 else 8 if vectors <= 64 else 16
    else:
        lanes = 4 if vectors <= 17 else 8 if vectors <= (80 if vector == full else 200) else 32
    return Blockwise(vector, 128 // lanes, 2 if vectors <= 8 else unroll, terms=lanes)


def _long_columns(problem: ReduceProblem, half: int, across: int, device: Device) -> Instance:
    """A second launch costs 1 to 4 µs, so programs take whole columns where that is quick enough."""
    itemsize, limit, count = problem.input.dtype.itemsize, vector_limit(problem), problem.count
    vector = min(8, limit) if limit * itemsize == VECTOR_BYTES else half
    row_bytes = problem.output.size * itemsize / device.cores  # for each multiprocessor
    if count <= _MAX_UNSPLIT_COLUMN and half * itemsize >= 8:
        if row_bytes >= _WIDE_ROW_BYTES and vector * itemsize == VECTOR_BYTES:
            return Blockwise(vector, 8, 8, warps=8, terms=32)
        if row_bytes < _WIDE_ROW_BYTES and (row_bytes >= SECTOR_BYTES or count <= _QUICK_COLUMN):
            return Blockwise(half, 4, 8, warps=8, terms=64)
    elif count <= _QUICK_COLUMN and problem.output.size // half <= 24 * device.cores:
        return Blockwise(half, 8, 8, warps=16, terms=64)
    lanes = 32 if vector == 1 else 16 if across > 16 else 8
    return Split(vector, lanes, 4 if vector * itemsize >= 8 else 16, warps=8, terms=256 // lanes, per_core=4)


def _columns(problem: ReduceProblem, device: Device) -> Instance:
    itemsize, count, limit = problem.input.dtype.itemsize, problem.count, vector_limit(problem)
    half = max(2, 8 // itemsize)  # half-width vectors make twice the lanes, with fewer registers each
    vector = min(half, limit) if limit >= min(half, 4) else 1
    per_core = problem.output.size // vector // device.cores
    if count <= 8 or per_core >= _LANES_TO_FILL_A_CORE * (2 if vector == 1 and count > 32 else 1):
        return Threadwise(
            vector, 128, 2 if count <= 2 else 4 if count <= 4 or problem.op == "logsumexp" else 8
        )
    across = next_power_of_two(problem.kept[0].extent // vector)
    if across <= 4 and count > 32:  # a warp then reads several neighbouring rows
        long = count > _LONG_THIN_COLUMN
        return Split(vector, 4, 8, warps=8, terms=64, per_core=4) if long else Split(vector, 4, 4, terms=32)
    if count <= _SHORT_COLUMN or per_core >= _LANES_TO_FILL_A_CORE // 2:
        lanes = 8 if count > 32 and per_core < _LANES_TO_FILL_A_CORE // 8 else 4
        return Blockwise(vector, 32, 8, warps=lanes, terms=lanes)
    return _long_columns(problem, vector, across, device)


def choose(problem: ReduceProblem, device: Device) -> Instance:
    return _columns(problem, device) if problem.by_columns else _rows(problem, device)
