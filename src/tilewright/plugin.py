"""What a kernel engineer needs to write a variant or an op, for `tw.register`.

Importing this loads neither PyTorch, Triton nor Numba. `Gradient` and `apply` load PyTorch on first use,
and `KernelBuilder` loads Numba. Import those only in the modules that hold a gradient or a CPU kernel.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from tilewright.core.arguments import as_choice, as_flag, as_int, as_shape
from tilewright.core.c_interface import CInterface
from tilewright.core.device import Device
from tilewright.core.dtypes import DType, as_dtype
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, next_power_of_two, powers_of_two
from tilewright.core.op import Call, Expected, NoFormula, Op, Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.program import CpuLaunch, GpuLaunch, Pointer, Program, Scalar, Static
from tilewright.core.views import View
from tilewright.runtime.dispatch import operation

if TYPE_CHECKING:
    from tilewright.backends.cpu.kernel import KernelBuilder
    from tilewright.runtime.autograd.functions import apply
    from tilewright.runtime.autograd.gradient import Gradient

__all__ = [
    "CInterface",
    "Call",
    "CpuLaunch",
    "DType",
    "Device",
    "Expected",
    "GpuLaunch",
    "Gradient",
    "Instance",
    "KernelBuilder",
    "NoFormula",
    "Op",
    "Operands",
    "Options",
    "Pointer",
    "Problem",
    "Program",
    "Scalar",
    "Static",
    "View",
    "apply",
    "as_choice",
    "as_dtype",
    "as_flag",
    "as_int",
    "as_shape",
    "ceil_div",
    "knob",
    "next_power_of_two",
    "operation",
    "powers_of_two",
]

_ON_FIRST_USE = {
    "Gradient": "tilewright.runtime.autograd.gradient:Gradient",
    "KernelBuilder": "tilewright.backends.cpu.kernel:KernelBuilder",
    "apply": "tilewright.runtime.autograd.functions:apply",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'tilewright.plugin' has no attribute {name!r}")
    return pkgutil.resolve_name(_ON_FIRST_USE[name])
