"""The entry point of the `lines` variant's kernels."""

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool.cpu.blocks_kernel import BlockEmitter
from tilewright.ops.pool.cpu.direct_kernel import DirectEmitter
from tilewright.ops.pool.cpu.doubling_kernel import DoublingEmitter
from tilewright.ops.pool.cpu.flat_kernel import FlatRowEmitter
from tilewright.ops.pool.cpu.images_kernel import ImageEmitter
from tilewright.ops.pool.cpu.lines_kernel import LineEmitter
from tilewright.ops.pool.cpu.packed_kernel import PackedPixelEmitter
from tilewright.ops.pool.cpu.reducer import Averaging, CpuWindowReducer
from tilewright.ops.pool.cpu.tasks import PoolEmitter, WalkConstants

_EMITTERS: dict[str, type[PoolEmitter]] = {
    "pixels": LineEmitter,
    "planes": LineEmitter,
    "packed_pixels": PackedPixelEmitter,
    "direct_pixels": DirectEmitter,
    "rows": LineEmitter,
    "flat_rows": FlatRowEmitter,
    "images": ImageEmitter,
    "gathered_rows": LineEmitter,
    "direct_rows": DirectEmitter,
    "blocks": BlockEmitter,
    "doubling": DoublingEmitter,
}


def pool_lines(
    k: KernelBuilder,
    op: str,
    dtype: str,
    work: str,
    skips_nan: bool,
    power: float,
    anchored: bool,
    result: str,
    quotient: str,
    rounds_to_nearest: bool,
    counts_nans: bool,
    index_type: str,
    code_type: str,
    indexes_taps: bool,
    walk: str,
    stride: int,
    channels: int,
    gathers: bool,
    scatters: bool,
) -> None:
    """Emit one walk's kernel. `CpuWindowReducer`, `Averaging` and `WalkConstants` explain the arguments."""
    averaging = Averaging(result, quotient, rounds_to_nearest, counts_nans)
    reducer = CpuWindowReducer(k, op, DTYPES[dtype], work, skips_nan, code_type, power, anchored, averaging)
    constants = WalkConstants(walk, stride, channels, gathers, scatters, index_type, indexes_taps)
    _EMITTERS[walk](k, reducer, constants).emit()
