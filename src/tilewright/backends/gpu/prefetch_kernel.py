"""The Triton side of L2 prefetching. `prefetch` plans it."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide

# Thread 0 prefetches $2 bytes from the address $1, if $2 is positive.
_PREFETCH = tl.constexpr(
    "{ .reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; setp.gt.and.s32 p, $2, 0, p;"
    " @p cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }"
)


_PREFETCH_IN_EACH_THREAD = tl.constexpr(
    "{ .reg .pred p; setp.gt.s32 p, $2, 0; @p cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }"
)


@triton.jit
def _prefetch_segment(
    x: tl.tensor, segment: tl.tensor, first: tl.tensor, end: tl.tensor, prefetch: tl.tuple, ASM: tl.constexpr
) -> None:
    """Prefetch those of the units from `first` up to `end` that lie in this segment."""
    length = prefetch.length.value
    low, high = tl.maximum(first - segment * length, 0), tl.minimum(end - segment * length, length)
    start = x.to(tl.int64) + (segment * prefetch.pitch + low) * 16
    tl.inline_asm_elementwise(ASM, "=r,l,r", [start, tl.maximum(high - low, 0) * 16], tl.int32, False, 1)


@triton.jit
def _prefetch_segments(x: tl.tensor, first: tl.tensor, end: tl.tensor, prefetch: tl.tuple) -> None:
    """Prefetch the 16-byte units from `first` up to `end` of an input with gaps."""
    WARPS: tl.constexpr = tl.extra.cuda.num_warps()
    first_segment, skipped = divide(first, prefetch.length)
    if skipped + (end - first) <= prefetch.length.value:
        _prefetch_segment(x, first_segment, first, end, prefetch, _PREFETCH)
    else:
        # A warp issues its threads' prefetches one by one, so neighbouring segments go to different warps.
        thread = tl.arange(0, 32 * WARPS)
        turn = thread % 32 * WARPS + thread // 32
        last_segment, _ = divide(end - 1, prefetch.length)
        for base in range(first_segment, last_segment + 1, 32 * WARPS):
            segment = tl.minimum(base + turn, last_segment + 1)
            _prefetch_segment(x, segment, first, end, prefetch, _PREFETCH_IN_EACH_THREAD)


@triton.jit
def prefetch_l2(x: tl.tensor, prefetch: tl.tuple) -> None:
    """Prefetch this program's share of the input into L2. `prefetch` comes from `plan_prefetch`."""
    if prefetch is not None:
        place = tl.program_id(0).to(tl.uint32).to(tl.uint64) * prefetch.rate
        first = (place >> 16).to(tl.uint32) + prefetch.lead
        end = tl.minimum(((place + prefetch.rate) >> 16).to(tl.uint32) + prefetch.lead, prefetch.end)
        if len(prefetch) > 3:  # a SegmentedPrefetch
            _prefetch_segments(x, first.to(tl.int32) * 8, end.to(tl.int32) * 8, prefetch)
        else:
            start = ((x.to(tl.int64) + 15) & -16) + first.to(tl.int64) * 128
            tl.inline_asm_elementwise(_PREFETCH, "=r,l,r", [start, (end - first) * 128], tl.int32, False, 1)
