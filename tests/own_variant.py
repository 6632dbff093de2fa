"""A plug-in with no entry point: one more CPU variant of the transpose, which this module's import adds."""

from dataclasses import dataclass

import tilewright as tw
from tilewright.plugin import CpuLaunch, Instance, Program, knob


@dataclass(frozen=True)
class Simple(Instance):
    """It moves one element at a time. `side` is also a knob of the built-in variant."""

    variant = "simple"
    backend = "cpu"
    pattern = "transpose_simple_s{side}_{order}"

    side: int = knob(8, (8, 50))
    order: str = knob("up", ("up", "down"))

    def objections(self, problem, device):
        if problem.perm != (1, 0) or problem.input.dtype.name != "fp32":
            yield "it takes only fp32 matrices"

    def lower(self, problem, device):
        x = problem.input
        scalars = (x.shape[0], *x.strides)
        return Program((CpuLaunch("own_variant:kernel", (self.order,), ("x", "y"), scalars, x.shape[1], 1),))


def kernel(k, order):
    rows, row_stride, column_stride = (k.scalars[at] for at in range(3))
    x, y = k.buffer("x", "int32"), k.buffer("y", "int32")
    for column in k.loop(k.first, k.last):
        for step in k.loop(0, rows):
            row = step if order == "up" else rows - 1 - step
            y[column * rows + row] = x[row * row_stride + column * column_stride]


def register():
    tw.register(Simple, op="transpose")


register()
