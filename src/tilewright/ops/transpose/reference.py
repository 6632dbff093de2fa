"""Transposes in plain NumPy. It checks the kernels."""

import numpy as np

from tilewright.core.op import Expected
from tilewright.ops.transpose.problem import TransposeProblem


def reference(problem: TransposeProblem, x: np.ndarray) -> tuple[Expected, ...]:
    return (Expected("value", np.transpose(x, problem.perm).copy(), bitwise=True),)
