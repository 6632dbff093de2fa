"""SwiGLU, y = silu(gate) * up, as a Tilewright op. It reads two arrays and writes one."""

from dataclasses import dataclass

import numpy as np

import tilewright as tw
from tilewright import plugin
from tilewright.plugin import Instance, Operands, Pointer, Problem, Program, Static, View, ceil_div, knob


def describe(inputs: Operands, options: plugin.Options) -> Problem:
    """Check a call, and say what it writes."""
    gate, up = inputs["gate"], inputs.get("up")
    if (
        up is None
        or (up.shape, up.dtype) != (gate.shape, gate.dtype)
        or gate.dtype.name not in ("fp16", "fp32")
    ):
        raise tw.ArgumentError("gate and up must have one shape, and both be fp16 or both be fp32")
    return Problem(inputs, Operands(y=View.dense(gate.shape, gate.dtype)))


def reference(problem: Problem, gate: np.ndarray, up: np.ndarray) -> tuple[plugin.Expected]:
    """The exact answer, and how far a kernel may be from it before it rounds."""
    wide = gate.astype(np.float64)
    with np.errstate(all="ignore"):  # checks use NaNs and infinities too
        y = wide / (1 + np.exp(-wide)) * up
    return (plugin.Expected("y", y, error=1e-5 * np.abs(y)),)


@dataclass(frozen=True)
class Blocks(Instance):
    """The GPU variant: each program takes `block` elements."""

    variant = "blocks"
    pattern = "swiglu_blocks_b{block}_w{warps}"

    block: int = knob(1024, (256, 512, 1024, 2048, 4096))
    warps: int = knob(4, (1, 2, 4, 8))

    def lower(self, problem: Problem, device: plugin.Device) -> Program:
        size = problem.output.size
        vector = problem.output.vector_limit(size)
        arguments = {name: Pointer.to(problem.operands, name, vector) for name in ("gate", "up", "y")}
        arguments |= {"vectors": size // vector, "VECTOR": Static(vector), "BLOCK": Static(self.block)}
        programs = ceil_div(size, self.block)
        wide = programs * self.block >= 2**31
        return Program((plugin.GpuLaunch("own_kernel.gpu:swiglu", programs, self.warps, arguments, wide),))


@dataclass(frozen=True)
class Vectors(Instance):
    """The CPU variant: each step of its loop takes this many vector registers."""

    variant = "vectors"
    backend = "cpu"
    pattern = "swiglu_vectors_r{registers}"

    registers: int = knob(1, (1, 2, 4))

    def lower(self, problem: Problem, device: plugin.Device) -> Program:
        size = problem.output.size
        constants = (problem.output.dtype.name, self.registers)
        buffers = ("gate", "up", "y")
        return Program((plugin.CpuLaunch("own_kernel.cpu:swiglu", constants, buffers, (), size, 16 * size),))


SWIGLU = plugin.Op(
    name="swiglu",
    inputs=("gate", "up"),
    outputs=("y",),
    describe=describe,
    reference=reference,
    variants=(Blocks, Vectors),
    contiguous_inputs=True,
    sample_workloads=[{"gate": [64, 4096], "up": [64, 4096]}],
)
tw.register(SWIGLU)


@plugin.operation(SWIGLU)
def swiglu(gate: object, up: object, *, out: object = None, config: object = None) -> plugin.Call:
    """silu(gate) * up, for NumPy arrays, tensors or CuPy arrays."""
    return plugin.Call(SWIGLU, {"gate": gate, "up": up}, plugin.Options(), out, config)
