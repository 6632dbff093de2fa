"""The limits that several variants' knobs share."""

MAX_LOADS = 64  # unrolled in one lane; Triton's compile time grows with the square of their number
MIN_LANES_PER_CORE = 512
MIN_DOUBLING_WINDOW = 7  # from this width on, overlapping windows are cheaper by doubling
CACHE_LINE_BYTES = 128
