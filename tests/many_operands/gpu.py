import triton
import triton.language as tl


@triton.jit
def mix(a, b, c, total, gap, greater, square, size, columns, scale, HAS_C: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    x = tl.load(a + at, inside)
    y = tl.load(b + at, inside)
    z = tl.zeros_like(x)
    if HAS_C:
        z = tl.load(c + at % columns, inside)
    tl.store(total + at, x * y + z, inside)
    tl.store(gap + at, x - scale.to(x.dtype) * y, inside)
    tl.store(greater + at, (x > y).to(tl.int16), inside)
    tl.store(square + at, (x + z) * (x + z), inside)
