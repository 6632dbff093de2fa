"""The CPU kernel. It runs once, at compile time, and each line emits vector instructions."""

from tilewright.plugin import KernelBuilder


def swiglu(k: KernelBuilder, dtype: str, registers: int) -> None:
    # This thread's elements are those from k.first up to k.last.
    gate, up, y = (k.buffer(name, dtype) + k.first for name in ("gate", "up", "y"))
    for span in k.spans(k.last - k.first, registers * k.lanes("fp32"), unroll=False):
        g = gate.load(span).to("fp32")
        y.store(span, g / (1 + (0 - g).apply("exp")) * up.load(span).to("fp32"))
