"""The same transpose in other libraries, for benchmarks."""

from collections.abc import Callable
from typing import Any

from tilewright.ops.transpose.problem import TransposeProblem

Function = Callable[[Any], Any]


def _torch(problem: TransposeProblem) -> Function:
    import torch

    return lambda x: x.permute(problem.perm).clone(memory_format=torch.contiguous_format)


def _copied(problem: TransposeProblem) -> Function:
    return lambda x: x.transpose(problem.perm).copy(order="C")


FORMULAS = {
    "torch": _torch,
    "jax": lambda problem: lambda x: x.transpose(problem.perm),
    "cupy": _copied,
    "numpy": _copied,
    "onnx": lambda problem: ("Transpose", {"perm": problem.perm}, ()),
}
