"""The same pooling in other libraries, for benchmarks. Each formula turns a problem into a function."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.backends.cpu.threads import get_num_threads
from tilewright.core.op import NoFormula
from tilewright.ops.pool.problem import PoolProblem

Function = Callable[[Any], Any]


def _each(problem: PoolProblem, field: str) -> list[int]:
    return [getattr(axis, field) for axis in problem.axes]


def _refuse(problem: PoolProblem, *features: str) -> None:
    """Raise `NoFormula` if the problem has one of these features, which a library lacks."""
    padded = any(axis.left or axis.right for axis in problem.axes)
    present = {
        "indices": problem.indexed,
        "min": problem.op == "min",
        "ceil mode": problem.ceil_mode,
        "dilation": max(_each(problem, "dilation")) > 1,
        "one-sided padding": _each(problem, "left") != _each(problem, "right"),
        "padding left out of the count": problem.op == "avg" and padded and not problem.count_include_pad,
        "integer average": problem.op == "avg" and not problem.input.dtype.is_float,
        "channels-last": problem.layout.channels_at_end,
        "layout without N or C": not (problem.layout.has_batch and problem.layout.has_channels),
    }
    if problem.power or problem.adaptive or problem.divisor:
        raise NoFormula("the benchmark has no formula for a norm, a divisor or adaptive windows")
    if problem.converts or problem.rounds_to_nearest or problem.counts_nans:
        raise NoFormula("the benchmark has no formula for an average's dtype, rounding or skipped NaNs")
    for feature in features:
        if present[feature]:
            raise NoFormula(f"it has no {feature}")


def _torch(problem: PoolProblem) -> Function:
    import torch

    lacks = ["min", "one-sided padding", "layout without N or C"]
    if problem.op == "avg":
        lacks.append("dilation")
    _refuse(replace(problem, adaptive=False), *lacks)
    name = f"{problem.op}_pool{len(problem.axes)}d"
    options: dict[str, Any] = {"return_indices": problem.indexed} if problem.op == "max" else {}
    if problem.adaptive:
        name = f"adaptive_{name}"
        geometry = [_each(problem, "out")]
    else:
        geometry = [_each(problem, field) for field in ("window", "stride", "left")]
        options["ceil_mode"] = problem.ceil_mode
        if problem.adds:
            options["count_include_pad"] = problem.count_include_pad
        else:
            options["dilation"] = _each(problem, "dilation")
    pool = getattr(torch.nn.functional, name)
    axis = problem.channel_axis
    indexed = problem.indexed

    def run(x: Any) -> Any:
        result = pool(x.movedim(axis, 1), *geometry, **options)
        return tuple(part.movedim(1, axis) for part in result) if indexed else result.movedim(1, axis)

    return run


def _cudnn(problem: PoolProblem) -> Function:
    from tilewright.ops.pool.peer_cudnn import pooling

    _refuse(problem, "indices", "min", "ceil mode", "dilation", "one-sided padding", "layout without N or C")
    return pooling(problem)


def _on_all_axes(problem: PoolProblem, spatial: list[Any], other: Any) -> list[Any]:
    return problem.layout.join(other, other, spatial)


def _pads(problem: PoolProblem) -> list[Any]:
    return _on_all_axes(problem, [(axis.left, axis.right) for axis in problem.axes], (0, 0))


def _jax(problem: PoolProblem) -> Function:
    from jax import lax

    _refuse(problem, "indices", "ceil mode", "padding left out of the count", "integer average")
    window, stride, dilation = (
        _on_all_axes(problem, _each(problem, f), 1) for f in ("window", "stride", "dilation")
    )
    dtype = problem.input.dtype
    geometry = (window, stride, _pads(problem), None, dilation)
    if problem.op == "avg":
        work = "float64" if dtype.itemsize == 8 else "float32"
        return lambda x: (lax.reduce_window(x.astype(work), 0.0, lax.add, *geometry) / problem.taps).astype(
            x.dtype
        )
    identity = np.array(dtype.lowest if problem.op == "max" else dtype.highest, dtype.numpy)
    return lambda x: lax.reduce_window(x, identity, getattr(lax, problem.op), *geometry)


def _slices(library: str, problem: PoolProblem) -> Function:
    """Pooling by slices, one axis at a time. NumPy and CuPy have none, so their users write this."""
    xp = importlib.import_module(library)
    _refuse(problem, "indices", "ceil mode", "padding left out of the count", "integer average")
    dtype = problem.input.dtype
    pads = _pads(problem)
    is_avg = problem.op == "avg"
    merge = {"max": xp.maximum, "min": xp.minimum, "avg": xp.add}[problem.op]
    fill = {"max": dtype.lowest, "min": dtype.highest, "avg": 0}[problem.op]

    def run(x: Any) -> Any:
        y = x.astype("float32") if is_avg and dtype.itemsize < 4 else x
        if any(map(any, pads)):
            y = xp.pad(y, pads, constant_values=fill)
        for position, axis in zip(problem.layout.spatial(range(x.ndim)), problem.axes, strict=True):
            starts = range(0, axis.span, axis.dilation)
            taps = [slice(start, start + (axis.out - 1) * axis.stride + 1, axis.stride) for start in starts]
            y = functools.reduce(merge, [y[(slice(None),) * position + (tap,)] for tap in taps])
        return (y / problem.taps).astype(x.dtype, copy=False) if is_avg else xp.ascontiguousarray(y)

    return run


def _onnx(problem: PoolProblem) -> Any:
    """An ONNX node, as (operator, attributes, constant inputs)."""
    _refuse(problem, "channels-last", "min", "layout without N or C")
    if problem.indexed and math.prod(problem.input.shape[:2]) > 1:
        raise NoFormula("its indices are flat, not per plane")
    attributes = {
        "kernel_shape": _each(problem, "window"),
        "strides": _each(problem, "stride"),
        "dilations": _each(problem, "dilation"),
        "pads": _each(problem, "left") + _each(problem, "right"),
        "ceil_mode": int(problem.ceil_mode),
    }
    if problem.op == "avg":
        return "AveragePool", {**attributes, "count_include_pad": int(problem.count_include_pad)}, ()
    return "MaxPool", attributes, ()


def _opencv(problem: PoolProblem) -> Callable[[Any], Any]:
    import cv2

    are_blocks = all(axis.window == axis.stride == axis.span == axis.size / axis.out for axis in problem.axes)
    is_image = len(problem.axes) == 2 and problem.input.size == math.prod(_each(problem, "size"))
    if problem.op != "avg" or not (are_blocks and is_image):
        raise NoFormula("it averages only the blocks of one grey image")
    cv2.setNumThreads(get_num_threads())
    shape, (rows, columns) = _each(problem, "size"), _each(problem, "out")

    def shrink(x: Any) -> Any:
        return cv2.resize(x.reshape(shape), (columns, rows), interpolation=cv2.INTER_AREA).reshape(
            problem.output.shape
        )

    return shrink


FORMULAS = {
    "torch": _torch,
    "cudnn": _cudnn,
    "jax": _jax,
    "cupy": functools.partial(_slices, "cupy"),
    "numpy": functools.partial(_slices, "numpy"),
    "onnx": _onnx,
    "opencv": _opencv,
}
