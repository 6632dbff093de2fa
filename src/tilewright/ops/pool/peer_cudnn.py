"""cuDNN's pooling, for benchmarks. PyTorch ships the library but does not pool with it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tilewright.core.op import NoFormula
from tilewright.ops.pool.problem import PoolProblem

_DATA_TYPES = {"fp32": 0, "fp64": 1, "fp16": 2, "bf16": 9}  # cudnnDataType_t
_MAX, _AVERAGE_WITH_PADDING, _AVERAGE_WITHOUT_PADDING = range(3)  # cudnnPoolingMode_t
_NCHW, _NHWC = range(2)  # cudnnTensorFormat_t
_PROPAGATE_NAN = 1


@cache
def _library() -> ctypes.CDLL:
    import nvidia.cudnn

    return ctypes.CDLL(str(min(Path(next(iter(nvidia.cudnn.__path__)), "lib").glob("libcudnn.so*"))))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cudnn{name}")(*arguments):
        raise NoFormula(f"cudnn{name} gave status {status}")


def _create(what: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(f"Create{what}", ctypes.byref(handle))
    return handle


@cache
def _session() -> ctypes.c_void_p:
    return _create("")


def _ints(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)


def pooling(problem: PoolProblem) -> Callable[[Any], Any]:
    """A function that runs the problem in cuDNN, on a dense tensor."""
    dtype = problem.input.dtype
    if dtype.name not in _DATA_TYPES:
        raise NoFormula(f"it does not pool {dtype}")
    axes = problem.axes3[-max(2, len(problem.axes)) :]
    mode = _AVERAGE_WITH_PADDING if problem.count_include_pad else _AVERAGE_WITHOUT_PADDING
    if problem.op == "max":
        mode = _MAX
    geometry = [_ints([getattr(axis, field) for axis in axes]) for field in ("window", "left", "stride")]
    window = _create("PoolingDescriptor")
    source = _create("TensorDescriptor")
    target = _create("TensorDescriptor")
    _call("SetPoolingNdDescriptor", window, mode, _PROPAGATE_NAN, len(axes), *geometry)
    for descriptor, field in ((source, "size"), (target, "out")):
        shape = [problem.batch, problem.channels, *(getattr(axis, field) for axis in axes)]
        order = _NCHW if problem.channel_axis == 1 else _NHWC
        _call("SetTensorNdDescriptorEx", descriptor, order, _DATA_TYPES[dtype.name], len(shape), _ints(shape))
    scalar = ctypes.c_double if dtype.itemsize == 8 else ctypes.c_float
    one, zero = ctypes.byref(scalar(1)), ctypes.byref(scalar(0))

    def run(x: Any) -> Any:
        y = x.new_empty(problem.output.shape)
        x_data, y_data = ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr())
        _call("PoolingForward", _session(), window, one, source, x_data, zero, target, y_data)
        return y

    return run
