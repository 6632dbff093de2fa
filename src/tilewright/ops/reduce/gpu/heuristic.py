"""The GPU instance for a plain call. It is a pure function of the problem and the device.

Sizes are sorted into a few ranges, so calls of many sizes compile few kernels. A thread spends about 250
instructions outside its loop, so every choice gives it at least 32 bytes to read. The limits are fitted
to an H100.

A row is an output's terms where they are contiguous, and a column is the same where they are strided.
"""

from __future__ import annotations

from dataclasses import replace

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.dtypes import FP64
from tilewright.core.instance import Instance
from tilewright.core.integers import next_power_of_two
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.reduce.definitions import DEFINITIONS, VARIANCE_OPS
from tilewright.ops.reduce.gpu.arguments import peeled_vector_limit, vector_limit
from tilewright.ops.reduce.gpu.ck_tile import CkReduceTile
from tilewright.ops.reduce.gpu.spans import Spans, has_dense_rows
from tilewright.ops.reduce.gpu.strategies import Blockwise, Split, Strategy, Threadwise
from tilewright.ops.reduce.problem import ReduceProblem

VARIANTS = (Threadwise, Blockwise, Split, Spans, CkReduceTile)

_MIN_HALF_WARP_VECTORS = 16
_MIN_SHARED_ROW_VECTORS = 8
_MAX_NARROW_ROW_LOADS = 128
_MAX_HALF_WARP_VECTORS = 128
_SPAN_BYTES = 8 << 10
_MAX_SPAN_LENGTH = 64
_MAX_SPAN_BYTES = 32 << 10
_MAX_WARP_ROW_BYTES = 64 << 10
_MAX_FEW_ROW_VECTORS = 600
_FEW_ROWS_PER_CORE = 8
_LANES_TO_FILL_A_CORE = 1024
_SHORT_COLUMN = 128
_QUICK_COLUMN = 1280
_LONG_THIN_COLUMN = 2048
_MAX_UNSPLIT_COLUMN = 4096
_WIDE_ROW_BYTES = 160  # with this much for each core, a program reads whole cache lines and not sectors
_MAX_LARGE_STATE_VECTOR = 4
_LONG_ROW_BYTES = 256 << 10  # from here on, a step of 32 KiB wastes few lanes at a row's end


def _has_large_state(problem: ReduceProblem) -> bool:
    """Whether partial results take so many registers that only two programs of 8 warps fit a multiprocessor.

    Each thread then needs more loads in flight.
    """
    return len(problem.ops) > 2 or any(op in VARIANCE_OPS for op in problem.ops)


def _has_exponentials(problem: ReduceProblem) -> bool:
    return any(DEFINITIONS[op].mode == "exp" for op in problem.ops)


def _long_rows(problem: ReduceProblem, vector: int, device: Device) -> Instance:
    load_bytes = vector * problem.input.dtype.itemsize
    unroll = 4 if load_bytes >= 8 else 16
    if _has_large_state(problem):
        if problem.count * problem.input.dtype.itemsize >= _LONG_ROW_BYTES:
            unroll = max(unroll, 8)
        return Split(vector, outputs=1, unroll=unroll, warps=8, terms=256, per_core=2)
    if load_bytes == VECTOR_BYTES and vector > 4 and _has_exponentials(problem):
        return Split(vector, outputs=1, unroll=4, terms=128, per_core=8)  # arithmetic is the limit
    # With about two rows for each multiprocessor, a second launch costs more than splitting gains.
    enough_rows = 4 * problem.output.size >= 7 * device.cores and load_bytes == VECTOR_BYTES
    return Split(vector, outputs=1, unroll=unroll, warps=8, terms=256, per_core=2 if enough_rows else 4)


def _row_vector(problem: ReduceProblem) -> int:
    """The elements in a load along a row: 16 bytes' worth if the row may be peeled, else 4 bytes' or one."""
    itemsize = problem.input.dtype.itemsize
    limit, peeled = vector_limit(problem), peeled_vector_limit(problem)
    if peeled * itemsize == VECTOR_BYTES and problem.count > max(_MAX_SPAN_LENGTH, 8 * peeled):
        return peeled
    if limit * itemsize == VECTOR_BYTES:
        return limit
    word = max(1, 4 // itemsize)  # one partial width serves all alignments, which needs fewer binaries
    return word if limit >= word else 1


def _row_tile(problem: ReduceProblem, vector: int) -> tuple[int, int]:
    """The lanes that share a row, and each one's loads in a step."""
    vectors = problem.count // vector
    if vector * problem.input.dtype.itemsize < VECTOR_BYTES:
        return (4 if vectors <= _MAX_NARROW_ROW_LOADS else 16), 8
    if vectors <= _MIN_SHARED_ROW_VECTORS:
        return 4, 2
    # Merging lanes costs more with indices or exponentials, so fewer of them share a row.
    share = vectors // 4 if problem.indexed or _has_exponentials(problem) else vectors
    if share > _MAX_HALF_WARP_VECTORS:
        return 32, (4 if vector > 4 else 8)
    if vector > vector_limit(problem) and share < 2 * _MIN_HALF_WARP_VECTORS:
        return max(8, vector), 2  # peeling takes a lane for each element of a vector
    if share < _MIN_HALF_WARP_VECTORS:
        return 4, 4
    return (8 if vector == 8 and not problem.indexed else 16), 4


def _short_odd_rows(problem: ReduceProblem) -> Instance:
    """For many short rows that lie end to end, and that no vector divides."""
    itemsize = problem.input.dtype.itemsize
    if problem.indexed and itemsize <= 2 and 4 < problem.count <= 16:
        # Strided loads that hit the L1 cache are faster here than a transpose in shared memory.
        return Threadwise(1, outputs=256, unroll=1)
    length = max(4, next_power_of_two(problem.count))
    span = _SPAN_BYTES // max(2, itemsize)
    rows = min(max(128, span // length), _MAX_SPAN_BYTES // (length * itemsize))
    return Spans(rows, length, warps=min(4, rows // 32))


def _rows(problem: ReduceProblem, device: Device) -> Instance:
    count, rows = problem.count, problem.output.size
    row_bytes = count * problem.input.dtype.itemsize
    vector = _row_vector(problem)
    vectors = count // vector
    has_full_loads = vector * problem.input.dtype.itemsize == VECTOR_BYTES
    few_rows = rows <= (_FEW_ROWS_PER_CORE if has_full_loads else 2 * _FEW_ROWS_PER_CORE) * device.cores
    max_row_bytes = (
        _MAX_WARP_ROW_BYTES if has_full_loads and not problem.indexed else _MAX_WARP_ROW_BYTES // 5
    )
    if row_bytes > max_row_bytes or (few_rows and vectors > _MAX_FEW_ROW_VECTORS):
        return _long_rows(problem, vector, device)
    fits_thread = vectors < _MIN_SHARED_ROW_VECTORS and (has_full_loads or (vector > 1 and vectors > 1))
    if fits_thread or count <= 1:
        return Threadwise(vector, outputs=256 if vectors <= 1 else 128, unroll=next_power_of_two(vectors))
    if not has_full_loads and count <= _MAX_SPAN_LENGTH and has_dense_rows(problem) and not few_rows:
        return _short_odd_rows(problem)
    lanes, unroll = _row_tile(problem, vector)
    return Blockwise(vector, outputs=128 // lanes, unroll=unroll, terms=lanes)


def _long_columns(problem: ReduceProblem, half_vector: int, across: int, device: Device) -> Instance:
    """For few, long columns. `across` is the number of half vectors in a row, rounded up to a power of two.

    A second launch costs 1 to 4 µs, so programs take whole columns where that is quick enough.
    """
    itemsize = problem.input.dtype.itemsize
    count = problem.count
    limit = vector_limit(problem)
    vector = min(8, limit) if limit * itemsize == VECTOR_BYTES else half_vector
    if _has_large_state(problem):
        vector = min(vector, _MAX_LARGE_STATE_VECTOR)
    row_bytes = problem.output.size * itemsize / device.cores  # for each multiprocessor
    if count <= _MAX_UNSPLIT_COLUMN and half_vector * itemsize >= 8:
        if row_bytes >= _WIDE_ROW_BYTES and vector * itemsize == VECTOR_BYTES:
            return Blockwise(vector, outputs=8, unroll=8, warps=8, terms=32)
        if row_bytes < _WIDE_ROW_BYTES and (row_bytes >= SECTOR_BYTES or count <= _QUICK_COLUMN):
            return Blockwise(half_vector, outputs=4, unroll=8, warps=8, terms=64)
    elif count <= _QUICK_COLUMN and problem.output.size // half_vector <= 24 * device.cores:
        return Blockwise(half_vector, outputs=8, unroll=8, warps=16, terms=64)
    if _has_large_state(problem):
        outputs = min(32, max(8, across))
        unroll = 8 if vector * itemsize == VECTOR_BYTES else 16
        return Split(vector, outputs, unroll, warps=8, terms=256 // outputs, per_core=2)
    if vector == 1:
        outputs = 32 if across > 64 else min(16, max(8, across))
    else:
        outputs = 16 if across > 16 else 8
    unroll = 4 if vector * itemsize >= 8 else 16
    return Split(vector, outputs, unroll, warps=8, terms=256 // outputs, per_core=4)


def _column_unroll(problem: ReduceProblem, vector: int) -> int:
    if problem.count <= 2:
        return 2
    if problem.count <= 4 or _has_exponentials(problem):
        return 4
    return 8 if problem.count <= 8 or problem.indexed or vector > 2 else 16


def _columns(problem: ReduceProblem, device: Device) -> Instance:
    count = problem.count
    limit = vector_limit(problem)
    # Loads of 8 bytes make twice the lanes that loads of 16 do, with fewer registers each.
    wanted = max(2, 8 // problem.input.dtype.itemsize)
    if _has_large_state(problem):
        wanted = min(wanted, _MAX_LARGE_STATE_VECTOR)
    vector = min(wanted, limit) if limit * problem.input.dtype.itemsize >= 4 else 1
    is_partial = 1 < vector < wanted
    lanes_per_core = problem.output.size // vector // device.cores
    enough_lanes = 2 * _LANES_TO_FILL_A_CORE if vector == 1 and count > 32 else _LANES_TO_FILL_A_CORE // 2
    if count <= 8 or lanes_per_core >= enough_lanes:
        return Threadwise(vector, outputs=128, unroll=_column_unroll(problem, vector))
    across = next_power_of_two(problem.kept[0].extent // vector)
    if across <= 4 and count > 32:  # so few columns that a warp reads several neighbouring rows
        if count > _LONG_THIN_COLUMN:
            return Split(vector, outputs=4, unroll=8, warps=8, terms=64, per_core=4)
        return Split(vector, outputs=4, unroll=4, terms=32)
    if count <= _SHORT_COLUMN or lanes_per_core >= _LANES_TO_FILL_A_CORE // 2:
        has_few_lanes = lanes_per_core < _LANES_TO_FILL_A_CORE // 8
        terms = 8 if count > 32 and has_few_lanes and not is_partial else 4
        return Blockwise(vector, outputs=32, unroll=8, warps=terms, terms=terms)
    return _long_columns(problem, 1 if is_partial else vector, across, device)


def _fit_registers(instance: Strategy, problem: ReduceProblem) -> Strategy:
    """The instance with a step so short that a large state does not spill."""
    widens_to_fp64 = problem.input.dtype is not FP64 and FP64 in problem.result_types
    vector = min(instance.vector, _MAX_LARGE_STATE_VECTOR) if widens_to_fp64 else instance.vector
    max_elements = 16 if len(problem.ops) > 3 or widens_to_fp64 or problem.skips_nan else 64
    return replace(instance, vector=vector, unroll=min(instance.unroll, max_elements // vector))


def choose(problem: ReduceProblem, device: Device) -> Instance:
    instance = _columns(problem, device) if problem.by_columns else _rows(problem, device)
    if isinstance(instance, Strategy) and _has_large_state(problem):
        return _fit_registers(instance, problem)
    return instance
