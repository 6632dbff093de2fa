"""The copy that CPU kernels are measured against: `memcpy`, on the same threads."""

from llvmlite import ir

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.vectors import intrinsic


def copy_bytes(k: KernelBuilder) -> None:
    source, target = ((k.buffer(name, "int8") + k.first).code for name in ("x", "y"))
    size = (k.last - k.first).code
    volatile = k.constant(0, "bool").code
    intrinsic(k.builder, "llvm.memcpy.p0.p0.i64", ir.VoidType(), target, source, size, volatile)
