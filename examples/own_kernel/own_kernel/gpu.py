"""The Triton kernel. It has a module of its own, so that a CPU call never imports Triton."""

import triton
import triton.language as tl


@triton.jit
def swiglu(
    gate: tl.tensor,
    up: tl.tensor,
    y: tl.tensor,
    vectors: tl.tensor,
    VECTOR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # One row for each vector, and one mask for a whole row, so that Triton emits vector loads.
    rows = tl.program_id(0).to(vectors.dtype) * (BLOCK // VECTOR) + tl.arange(0, BLOCK // VECTOR)[:, None]
    offsets = rows * VECTOR + tl.arange(0, VECTOR)[None, :]
    g = tl.load(gate + offsets, rows < vectors).to(tl.float32)
    u = tl.load(up + offsets, rows < vectors).to(tl.float32)
    tl.store(y + offsets, g / (1 + tl.exp(-g)) * u, rows < vectors)
