"""The GPU instance for a plain call of a norm. The rules also serve the backward pass."""

from __future__ import annotations

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import powers_of_two
from tilewright.ops.norm.folding import fold_planes, has_planes
from tilewright.ops.norm.gpu.arguments import full_vector, widest_vector
from tilewright.ops.norm.gpu.columns import ColumnsInstance
from tilewright.ops.norm.gpu.planes import ChannelsInstance, PlanesInstance
from tilewright.ops.norm.gpu.registers import HeldBlock, RegistersInstance
from tilewright.ops.norm.problem import NormProblem

VARIANTS = (ColumnsInstance, PlanesInstance, ChannelsInstance, RegistersInstance)

# Up to this size, launches cost more than narrow loads or idle multiprocessors do.
_SMALL_BYTES = 2 << 20
_THREAD_ELEMENTS = 32  # what a thread of `registers` holds, unless the tile needs more
_MIN_VECTOR_BYTES = 8  # narrower loads do not keep the memory busy
_MIN_FOLDED_ROWS = 32  # with fewer samples, the partials of `columns` rival the input in size
_ROW_BYTES = 128  # of a tile of `columns`: one cache line
_MIN_BUSY_SHARE = 0.9
_USABLE_CACHE_SHARE = 0.6


def _in_registers(problem: NormProblem, device: Device) -> Instance | None:
    """The `registers` instance, if the cohorts fit and the launch is efficient."""
    block = HeldBlock.of(problem)
    itemsize = problem.x.dtype.itemsize
    programs = block.blocks if problem.groups is None else problem.cohorts
    is_efficient = (
        block.vector(problem) * itemsize >= _MIN_VECTOR_BYTES
        and block.run * itemsize >= SECTOR_BYTES
        and 2 * programs >= device.cores
    )
    if problem.x.nbytes > _SMALL_BYTES and not is_efficient:
        return None
    fitting = [each for each in map(RegistersInstance, powers_of_two(16)) if each.supports(problem, device)]
    held = block.tile_size * (2 if problem.is_backward else 1)
    roomy = [each for each in fitting if held <= each.warps * device.warp_size * _THREAD_ELEMENTS]
    if roomy:
        return roomy[0]
    # A crowded thread leaves room for few programs, which only full loads of whole planes make up for.
    streams = has_planes(problem) and block.vector(problem) == full_vector(problem)
    return fitting[-1] if fitting and (streams or problem.x.nbytes <= _SMALL_BYTES) else None


def _columns(problem: NormProblem, columns: int) -> Instance:
    vector_bytes = widest_vector(problem, columns) * problem.x.dtype.itemsize
    return ColumnsInstance(lanes=_ROW_BYTES // vector_bytes, unroll=4 if vector_bytes == 16 else 8)


def _stays_cached(problem: NormProblem, device: Device) -> bool:
    """Whether there is about a channel for each multiprocessor, and that many fit the cache."""
    channel_bytes = problem.cohort_size * problem.x.dtype.itemsize
    fills_device = problem.channels >= _MIN_BUSY_SHARE * device.cores
    return fills_device and device.cores * channel_bytes <= _USABLE_CACHE_SHARE * device.cache_bytes


def choose(problem: NormProblem, device: Device) -> Instance:
    if instance := _in_registers(problem, device):
        return instance
    if not has_planes(problem):
        return _columns(problem, problem.channels)
    vector = widest_vector(problem, problem.pixels)
    is_wide = vector * problem.x.dtype.itemsize >= _MIN_VECTOR_BYTES
    if problem.groups is None:
        if problem.training and is_wide and _stays_cached(problem, device):
            return ChannelsInstance(unroll=4)
        columns = problem.channels * problem.pixels
        if widest_vector(problem, columns) > vector and not is_wide and problem.batch >= _MIN_FOLDED_ROWS:
            return _columns(problem, columns)
    folding = fold_planes(problem)
    column_vectors = (folding.rows * problem.pixels) // vector
    repeat = min(8, 2 * (full_vector(problem) // vector))
    # One warp merges its sums without barriers, which matters if it makes few steps.
    warp_steps = column_vectors / (PlanesInstance.unroll * device.warp_size)
    are_many = folding.batches * folding.columns >= 16 * device.cores
    if warp_steps < 4 or (are_many and warp_steps <= 16):
        return PlanesInstance(resident=32, repeat=repeat, warps=1)
    return PlanesInstance(unroll=4 if vector == full_vector(problem) else 8, repeat=repeat)
