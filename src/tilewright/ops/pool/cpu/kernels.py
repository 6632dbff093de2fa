"""Which kernel of the `lines` variant a walk stands for."""

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool.cpu.lines_kernel import Pooling
from tilewright.ops.pool.cpu.pixels_kernel import NarrowPixels
from tilewright.ops.pool.cpu.rule import Rule
from tilewright.ops.pool.cpu.sheets_kernel import Sheets
from tilewright.ops.pool.cpu.wide_kernel import WideWindows


def pool_lines(
    k: KernelBuilder,
    op: str,
    dtype: str,
    work: str,
    skips_nan: bool,
    power: float,
    anchored: bool,
    index: str,
    code: str,
    numbers_taps: bool,
    walk: str,
    gathers: bool,
    scatters: bool,
) -> None:
    """A vector holds channels if `walk` is "pixels", "narrow pixels", "wide pixels" or "planes".

    It holds part of a row if `walk` is "wide rows", "stride N", "sheets N" or "table".
    """
    rule = Rule(k, op, DTYPES[dtype], work, skips_nan, code, power, anchored)
    if walk.startswith("sheets"):
        Sheets(k, rule, int(walk[-1]), scatters).run()
    elif walk == "narrow pixels":
        NarrowPixels(k, rule, index, numbers_taps, scatters).run()
    elif walk.startswith("wide"):
        WideWindows(k, rule, index, numbers_taps, walk, scatters).run()
    else:
        Pooling(k, rule, index, numbers_taps, walk, gathers, scatters).run()
