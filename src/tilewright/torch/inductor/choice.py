"""Where our pooling beats Inductor's, counting the fusion that an opaque operator prevents."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.torch.inductor.operators import Geometry

_MANY_TAPS = (
    25  # Inductor unrolls up to this many loads for each output, and past that calls PyTorch's kernel
)
_MIN_BYTES = 1 << 20
_MIN_BYTES_FOR_SMALL_GAIN = (
    16 << 20
)  # an operator costs the host about 10 microseconds more than a fused kernel


def why_inductor_wins(
    geometry: Geometry, sizes: Sequence[int], nbytes: int, *, on_gpu: bool, has_gradient: bool
) -> str | None:
    """None if ours is faster. `sizes` are the input's spatial sizes."""
    if nbytes < _MIN_BYTES:
        return "its tensors are small"
    if math.prod(geometry.pooled(sizes)) == 1:
        return "it is a reduction, which Inductor fuses"
    if not geometry.window:
        is_uneven = any(size % count for size, count in zip(sizes, geometry.output_size, strict=True))
        return None if is_uneven and on_gpu else "Inductor fuses such adaptive windows"
    overlaps = any(window > stride for window, stride in zip(geometry.window, geometry.stride, strict=True))
    if overlaps and math.prod(geometry.window) >= _MANY_TAPS:
        return None
    if on_gpu and len(sizes) == 3 and (has_gradient or overlaps):
        return None
    if on_gpu and geometry.is_max and overlaps and has_gradient and nbytes >= _MIN_BYTES_FOR_SMALL_GAIN:
        return None
    return "Inductor fuses small windows well"
