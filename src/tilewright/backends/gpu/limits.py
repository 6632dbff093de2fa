"""Limits of GPUs and of Triton that variants plan their launches around."""

SECTOR_BYTES = 32  # the smallest unit that a GPU's memory moves
_REGISTERS_PER_BLOCK = 64 << 10

# Warp counts for kernels that use `tl.gather`. With one warp, Triton gathers by shuffles and not through
# shared memory, and the number of shuffles is the square of a thread's elements.
GATHERING_WARPS = (2, 4, 8, 16)

# The largest offset for 32-bit arithmetic. It leaves room for the lanes past the end of the last tile.
MAX_32BIT_OFFSET = 2**31 - 2**20


def needs_64bit_offsets(*magnitudes: int) -> bool:
    """Whether any offset or count outgrows 32-bit arithmetic."""
    return max(magnitudes) >= MAX_32BIT_OFFSET


def register_cap(warps: int, elements: int) -> int:
    """The `maxnreg` for a loop that loads this many elements a step.

    Without a cap, NVIDIA's assembler issues the loads one by one to stay within 32 registers. With one,
    it issues them together (column means on an H100: 0.94 of copy against 0.79).
    """
    threads = 32 * warps
    wanted = 128 if elements <= 64 * threads else 255
    return min(wanted, _REGISTERS_PER_BLOCK // threads)


def relayout_pays(columns: int, rows: int, warps: int, itemsize: int) -> bool:
    """Whether to relayout a block through shared memory before its columns are reduced.

    With fewer than 32 columns, Triton would give every thread a copy of the whole block.
    """
    return columns >= 32 and min(rows, warps) > 1 and columns * rows * itemsize <= (32 << 10)
