"""An op with three inputs, of which one is optional, and three float outputs and an integer one.

For a matrix a, a matrix b and a row c (0 if it is left out), `mix` gives a * b + c, a - scale * b, whether
a > b, and (a + c)^2. The integer output is not the last, so that no code can rely on its place.
"""

from dataclasses import dataclass

import numpy as np

import tilewright as tw
from tilewright import plugin
from tilewright.plugin import Expected, Instance, Operands, Pointer, Program, Static, View, knob


@dataclass(frozen=True, kw_only=True)
class MixOptions(plugin.Options):
    scale: int = 2


@dataclass(frozen=True)
class MixProblem(plugin.Problem):
    scale: int


def describe(inputs, options):
    a, c = inputs["a"], inputs.get("c")
    if inputs["b"].shape != a.shape or (c is not None and c.shape != a.shape[1:]):
        raise tw.ArgumentError("b must have a's shape, and c that of its rows")
    floats, integers = View.dense(a.shape, a.dtype), View.dense(a.shape, plugin.as_dtype("dtype", "int16"))
    outputs = Operands(total=floats, gap=floats, greater=integers, square=floats)
    return MixProblem(inputs, outputs, plugin.as_int("scale", options.scale, -9))


def formula(a, b, c=0, scale=2):
    """It works on arrays and on tensors."""
    return a * b + c, a - scale * b, a > b, (a + c) * (a + c)


def reference(problem, **inputs):
    with np.errstate(all="ignore"):
        wide = {name: x.astype(np.float64) for name, x in inputs.items()}
        total, gap, greater, square = formula(**wide, scale=problem.scale)
    floats = [Expected(*each, error=1e-4) for each in (("total", total), ("gap", gap), ("square", square))]
    return *floats[:2], Expected("greater", greater), floats[2]


@dataclass(frozen=True)
class OnGpu(Instance):
    variant = "flat"
    pattern = "mix_flat_b{block}"

    block: int = knob(64, (64, 128))

    def lower(self, problem, device):
        operands, size = problem.operands, problem.input.size
        has_c = "c" in operands.names
        arguments = {name: Pointer.to(operands, name) for name in ("a", "b")}
        arguments["c"] = Pointer.to(operands, "c" if has_c else "a")
        arguments |= {name: Pointer.to(operands, name) for name in problem.outputs.names}
        arguments |= {"size": size, "columns": problem.input.shape[1], "scale": problem.scale}
        arguments |= {"HAS_C": Static(has_c), "BLOCK": Static(self.block)}
        programs = plugin.ceil_div(size, self.block)
        return Program((plugin.GpuLaunch("many_operands.gpu:mix", programs, 1, arguments),))


@dataclass(frozen=True)
class OnCpu(Instance):
    variant = "rows"
    backend = "cpu"
    pattern = "mix_rows_{unroll}"

    unroll: bool = knob(False, (False, True))

    def lower(self, problem, device):
        (rows, columns), names = problem.input.shape, problem.operands.names
        constants = problem.input.dtype.name, int(self.unroll)
        scalars = columns, problem.scale
        return Program(
            (plugin.CpuLaunch("many_operands.cpu:mix", constants, names, scalars, rows, rows * columns),)
        )


def _in_numpy(problem):
    return lambda *inputs: formula(*inputs, scale=problem.scale)


PEERS = {"numpy": _in_numpy}
MIX = plugin.Op(
    name="mix",
    inputs=("a", "b", "c"),
    outputs=("total", "gap", "greater", "square"),
    options_type=MixOptions,
    problem_type=MixProblem,
    describe=describe,
    reference=reference,
    variants=(OnGpu, OnCpu),
    contiguous_inputs=True,
    gradient="many_operands.gradient:MixGradient",
    peers="many_operands:PEERS",
)


def register():
    tw.register(MIX)


register()


@plugin.operation(MIX)
def mix(a, b, c=None, scale=2, *, out=None, config=None):
    return plugin.Call(MIX, {"a": a, "b": b, "c": c}, MixOptions(scale=scale), out, config)
