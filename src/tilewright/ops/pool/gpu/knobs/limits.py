"""The limits that several variants' knobs share."""

from collections.abc import Sequence

from tilewright.core.device import Device

MAX_LOADS = 64  # unrolled in one lane; Triton's compile time grows with the square of their number
MIN_LANES_PER_CORE = 512
MIN_DOUBLING_WINDOW = 7  # from this width on, overlapping windows are cheaper by doubling
MAX_ODD_PIXEL_WINDOW = 3  # for pixels as columns, whose windows share no loads along a row
CACHE_LINE_BYTES = 128


def strip_rows(lanes: int, heights: Sequence[int], min_lanes_per_core: int, device: Device) -> int:
    """The tallest strip that leaves enough lanes, if strips of one row would make `lanes` of them."""
    return next((rows for rows in heights if lanes // rows >= min_lanes_per_core * device.cores), heights[-1])
