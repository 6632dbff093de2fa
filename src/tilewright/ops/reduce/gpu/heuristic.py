"""The GPU instance for a plain call. It is a pure function of the problem and the device.

Sizes are sorted into a few ranges, so calls of many sizes compile few kernels. A thread spends about 250
instructions outside its loop, so every choice gives it at least 32 bytes to read. The limits are fitted
to an H100.

A row is an output's terms where they are contiguous, and a column is the same where they are strided.
"""

from __future__ import annotations

from dataclasses import replace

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

_MAX_STEP_ELEMENTS = 64  # that a thread holds at once
# Rows. Their lengths count vectors, unless they say bytes.
_MIN_SHARED_ROW = 8
_MIN_QUARTER_WARP_ROW, _MAX_HALF_WARP_ROW = 16, 128
_MAX_NARROW_ROW_LOADS = 128
_MAX_WARP_ROW_BYTES, _MAX_NARROW_ROW_BYTES = 16 << 10, 13 << 10
_MAX_FEW_ROW_LOADS = 600
_FEW_ROWS_PER_CORE = 8
_LONG_ROW_BYTES = 256 << 10  # from here on, a step of 32 KiB wastes few lanes at a row's end
_SPAN_BYTES, _MAX_SPAN_BYTES, _MAX_SPAN_LENGTH = 8 << 10, 32 << 10, 64
# Columns.
_LANES_TO_FILL_A_CORE = 768
_MIN_LONE_LANES, _MIN_LONE_NARROW_LANES = 512, 2048  # for each multiprocessor, if no two share a column
_MIN_CORE_ROW_BYTES = 50  # with this much of a row for each multiprocessor, whole columns keep them all busy
_MAX_CHANNELS = 512
_QUICK_COLUMN = 1280
_LONG_THIN_COLUMN = 2048
_MAX_LARGE_STATE_VECTOR = 4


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
    if load_bytes < VECTOR_BYTES:
        return Split(vector, outputs=1, unroll=unroll, warps=8, terms=256, per_core=4)
    if _has_exponentials(problem):  # arithmetic is the limit, so it takes more programs
        terms = 128 if vector > 4 else 256
        return Split(vector, outputs=1, unroll=4, warps=terms // 32, terms=terms, per_core=1024 // terms)
    unroll = min(8, _MAX_STEP_ELEMENTS // vector)
    # With about a row for each multiprocessor, a second launch costs more than splitting gains.
    if 8 * problem.output.size < 7 * device.cores:
        return Split(vector, outputs=1, unroll=unroll, warps=8, terms=256, per_core=2)
    return Blockwise(vector, outputs=1, unroll=unroll, warps=8, terms=256)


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
    if vectors <= _MIN_SHARED_ROW:
        return 4, 2
    # Merging lanes costs more with indices or exponentials, so fewer of them share a row.
    share = vectors // 4 if problem.indexed or _has_exponentials(problem) else vectors
    if share > _MAX_HALF_WARP_ROW:
        return 32, (4 if vector > 4 else 8)
    if vector > vector_limit(problem) and share < 2 * _MIN_QUARTER_WARP_ROW:
        return max(8, vector), 2  # peeling takes a lane for each element of a vector
    if share < _MIN_QUARTER_WARP_ROW:
        return 4, 4
    return (8 if vectors < _MAX_HALF_WARP_ROW // 2 or (vector == 8 and not problem.indexed) else 16), 4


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
    max_bytes = _MAX_NARROW_ROW_BYTES
    if has_full_loads:
        is_light = not (_has_exponentials(problem) or _has_large_state(problem))
        max_bytes = _MAX_WARP_ROW_BYTES if is_light else 4 * _MAX_WARP_ROW_BYTES
    if row_bytes > max_bytes or (few_rows and vectors > _MAX_FEW_ROW_LOADS):
        return _long_rows(problem, vector, device)
    fits_thread = vectors < _MIN_SHARED_ROW and (has_full_loads or (vector > 1 and vectors > 1))
    if fits_thread or count <= 1:
        return Threadwise(vector, outputs=256 if vectors <= 1 else 128, unroll=next_power_of_two(vectors))
    if not has_full_loads and count <= _MAX_SPAN_LENGTH and has_dense_rows(problem) and not few_rows:
        return _short_odd_rows(problem)
    lanes, unroll = _row_tile(problem, vector)
    return Blockwise(vector, outputs=128 // lanes, unroll=unroll, terms=lanes)


def _step_length(problem: ReduceProblem, vector: int) -> int:
    """The loads in a step down a long column."""
    return 8 if vector * problem.input.dtype.itemsize >= 8 else 16


def _whole_columns(problem: ReduceProblem, vector: int, device: Device) -> Instance:
    """As many lanes share a column as it takes to fill the GPU."""
    load_bytes = vector * problem.input.dtype.itemsize
    wanted_lanes = _LANES_TO_FILL_A_CORE * device.cores * (2 if load_bytes <= 2 else 1)
    most = min(problem.count // 8, 64) if load_bytes >= 8 else min(problem.count // 16, 16)
    share = wanted_lanes * vector // max(1, problem.output.size)
    # A short column is often a model's channels. Two choices keep new image sizes from compiling more.
    if problem.count <= _MAX_CHANNELS:
        share = 4 if share < 16 else most
    terms = max(4, next_power_of_two(min(most, share) + 1) // 2)
    unroll = 8
    if terms < 32:  # exponentials leave registers for half as many loads
        unroll = _step_length(problem, vector) // (2 if _has_exponentials(problem) else 1)
    if problem.count <= 2 * unroll:
        unroll = max(4, unroll // 2)
    threads = 128 if terms == 4 else 256
    return Blockwise(vector, threads // terms, unroll, warps=threads // 32, terms=terms)


def _split_columns(problem: ReduceProblem, vector: int, across: int) -> Instance:
    """For few, long columns. `across` is the number of vectors in a row, rounded up to a power of two."""
    itemsize, limit = problem.input.dtype.itemsize, vector_limit(problem)
    has_full_loads = limit * itemsize == VECTOR_BYTES and not _has_exponentials(problem)
    if _has_large_state(problem):
        vector = min(limit, _MAX_LARGE_STATE_VECTOR) if has_full_loads else vector
        outputs, unroll = min(32, max(8, across)), 8 if vector * itemsize == VECTOR_BYTES else 16
        return Split(vector, outputs, unroll, warps=8, terms=256 // outputs, per_core=2)
    if has_full_loads:
        outputs = 16 if across > 16 else 8
        return Split(min(8, limit), outputs, unroll=8, warps=8, terms=256 // outputs, per_core=2)
    outputs = 32 if across > 64 else min(16, max(8, across))
    return Split(vector, outputs, _step_length(problem, vector), warps=8, terms=256 // outputs, per_core=4)


def _thin_columns(problem: ReduceProblem, vector: int, across: int) -> Instance:
    """For so few columns that a warp reads several neighbouring rows."""
    if problem.count <= _LONG_THIN_COLUMN:
        return Split(vector, outputs=4, unroll=4, terms=32)
    outputs = max(2, across)
    return Split(vector, outputs, _step_length(problem, vector), warps=8, terms=256 // outputs, per_core=4)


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
    lanes_per_core = problem.output.size // vector // device.cores
    enough_lanes = _MIN_LONE_NARROW_LANES if vector == 1 and count > 32 else _MIN_LONE_LANES
    if count <= 8 or lanes_per_core >= enough_lanes:
        return Threadwise(vector, outputs=128, unroll=_column_unroll(problem, vector))
    across = next_power_of_two(problem.kept[0].extent // vector)
    if across <= 4 and count > 32:
        return _thin_columns(problem, vector, across)
    # A second launch costs 1.4 to 2.6 µs, so programs take whole columns where that is quick enough.
    row_bytes = problem.output.size * problem.input.dtype.itemsize
    min_bytes = _MIN_CORE_ROW_BYTES * (4 if vector * problem.input.dtype.itemsize <= 2 else 1)
    if count <= _QUICK_COLUMN or row_bytes >= min_bytes * device.cores:
        return _whole_columns(problem, vector, device)
    return _split_columns(problem, vector, across)


def _fit_registers(instance: Strategy, problem: ReduceProblem) -> Strategy:
    """The instance with a step so short that a large state does not spill."""
    widens_to_fp64 = problem.input.dtype is not FP64 and FP64 in problem.result_types
    vector = min(instance.vector, _MAX_LARGE_STATE_VECTOR) if widens_to_fp64 else instance.vector
    max_elements = 16 if len(problem.ops) > 3 or widens_to_fp64 or problem.skips_nan else _MAX_STEP_ELEMENTS
    return replace(instance, vector=vector, unroll=min(instance.unroll, max_elements // vector))


def choose(problem: ReduceProblem, device: Device) -> Instance:
    instance = _columns(problem, device) if problem.by_columns else _rows(problem, device)
    if isinstance(instance, Strategy) and _has_large_state(problem):
        return _fit_registers(instance, problem)
    return instance
