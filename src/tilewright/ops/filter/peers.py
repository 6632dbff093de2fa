"""The same filter in other libraries, for benchmarks. Each formula turns a problem into a function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.backends.cpu.threads import get_num_threads
from tilewright.core.op import NoFormula
from tilewright.ops.filter.problem import FilterProblem

Function = Callable[[Any], Any]


def _one_mode(problem: FilterProblem) -> str:
    modes = {window.mode for window in problem.windows if window.size > 1} or {"reflect"}
    if len(modes) > 1:
        raise NoFormula("it takes one mode for all axes")
    return modes.pop()


def _ndimage(module: str, array_module: str, problem: FilterProblem) -> Function:
    name = {"max": "maximum_filter", "min": "minimum_filter", "mean": "uniform_filter"}[problem.op]
    window: dict[str, Any] = {"size": problem.sizes}
    if problem.mask is not None:
        window = {"footprint": import_module(array_module).asarray(problem.footprint)}
    return partial(
        getattr(import_module(module), name),
        **window,
        output=problem.output.dtype.numpy,
        mode=_one_mode(problem),
        cval=problem.cval,
        origin=[window.left - window.size // 2 for window in problem.windows],
    )


def _opencv(problem: FilterProblem) -> Function:
    import cv2

    if len(problem.sizes) < 2 or problem.sizes[2:] not in ((), (1,)):
        raise NoFormula("it filters only the two axes of an image")
    if problem.input.dtype is not problem.output.dtype or _one_mode(problem) in ("constant", "wrap"):
        raise NoFormula("the benchmark has no formula for it")
    cv2.setNumThreads(get_num_threads())
    borders = {
        "reflect": cv2.BORDER_REFLECT,
        "mirror": cv2.BORDER_REFLECT_101,
        "nearest": cv2.BORDER_REPLICATE,
    }
    rows, columns = problem.windows[:2]
    shared: dict[str, Any] = {"anchor": (columns.left, rows.left), "borderType": borders[_one_mode(problem)]}
    if problem.op == "mean":
        return partial(cv2.blur, ksize=(columns.size, rows.size), **shared)
    kernel = problem.footprint.reshape(rows.size, columns.size).astype(np.uint8)
    return partial(cv2.dilate if problem.op == "max" else cv2.erode, kernel=kernel, **shared)


def _bottleneck(problem: FilterProblem) -> Function:
    """Its windows end at their element, and it has no borders. So NumPy fills in the first few results."""
    import bottleneck

    window, *others = problem.windows
    if others or window.right or window.mode != "reflect" or problem.mask or not problem.input.dtype.is_float:
        raise NoFormula("it takes only a line of floats, with a window that ends at its element")
    move = getattr(bottleneck, f"move_{problem.op}")

    def filtered(x: np.ndarray) -> np.ndarray:
        y = move(x, window.size)
        start = np.pad(x[: window.left], (window.left, 0), "symmetric")
        y[: window.left] = move(start, window.size)[window.left :]
        return y

    return filtered


FORMULAS = {
    "scipy": partial(_ndimage, "scipy.ndimage", "numpy"),
    "cupy": partial(_ndimage, "cupyx.scipy.ndimage", "cupy"),
    "opencv": _opencv,
    "bottleneck": _bottleneck,
}
