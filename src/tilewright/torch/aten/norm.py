"""Batch norm and group norm, and their gradients. PyTorch runs an instance norm as a batch norm.

Each pass is taken or left on its own. So a forward pass saves what PyTorch's would: the mean and
1 / sqrt(variance + eps), in PyTorch's types.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright.core.dtypes import FP32, FP64, DType
from tilewright.core.errors import TilewrightError
from tilewright.core.op import Op, Options
from tilewright.core.views import View
from tilewright.ops.norm import NORM, NORM_BACKWARD
from tilewright.ops.norm.problem import RUNNING, NormBackwardOptions, NormOptions
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.problem import ReduceOptions
from tilewright.runtime.chain import Buffer
from tilewright.runtime.native.plans import Declined
from tilewright.torch.aten.site import Planner, Site

Given = Buffer | None
Results = Sequence[Buffer | None]

_CUDNN_ON_CHIP_ELEMENTS = 1 << 16
_LONG_ROW = 32  # channels
_SMALL_IMAGE = 1024  # pixels. Below this, PyTorch's channels-last CPU group norm reads one group at a time.
_LARGE_BYTES = 16 << 20


def _is_channels_last(x: View) -> bool:
    return x.strides[1] == 1


def _cudnn_trains_as_fast(x: View) -> bool:
    """On an H100 in fp16, it comes near the floor in channels-last, and passes it if a channel fits on chip.

    It did that with 25,088 elements in a channel, and took 1.6 times the floor with 100,352.
    """
    return _is_channels_last(x) or x.size // x.shape[1] <= _CUDNN_ON_CHIP_ELEMENTS


def _leave_if_pytorch_streams(site: Site, x: Buffer, options: NormOptions) -> None:
    """Where PyTorch's forward pass has full vectors on a CPU, it has the edge, since it adds in fp32."""
    if not site.is_on_cpu:
        return
    shape, is_16_bit = x.view.shape, x.view.dtype.itemsize == 2
    has_short_rows = _is_channels_last(x.view) and shape[1] < _LONG_ROW
    if not options.training:
        site.leave_if_slower(is_16_bit or has_short_rows)
    elif options.groups is None:
        if is_16_bit and not has_short_rows:
            site.leave_if_in_cache(x)
    elif not _is_channels_last(x.view):
        site.leave_if_slower(is_16_bit)
        site.leave_if_in_cache(x)
    elif math.prod(shape[2:]) >= _SMALL_IMAGE or shape[1] >= _LONG_ROW * options.groups:
        site.leave_if_slower(is_16_bit or x.view.nbytes < _LARGE_BYTES)


def _converted(site: Site, buffer: Buffer, dtype: DType) -> Buffer:
    if buffer.view.dtype is dtype:
        return buffer
    return site.chain.add(REDUCE, {"x": buffer}, ReduceOptions(op="sum", axis=(), dtype=dtype))["y"]


def _like_result(site: Site, buffer: Buffer) -> Buffer:
    """x or dy in the memory order of PyTorch's first result. It is copied if it has another."""
    wanted = site.wanted[0]
    if buffer.view.shape != wanted.shape:
        raise Declined("its tensors differ in shape")
    if buffer.view.has_strides(wanted.strides):
        return buffer
    copy = site.chain.allocate(replace(wanted, dtype=buffer.view.dtype))
    site.copy(buffer, copy)
    return copy


def _add(site: Site, op: Op, inputs: Mapping[str, Given], options: Options) -> dict[str, Buffer]:
    given = {name: each for name, each in inputs.items() if each is not None}
    try:
        outputs = site.chain.add(op, given, options)
    except TilewrightError:
        raise Declined("it has an unusual rank, type, stride, momentum or eps") from None
    site.written = [given[name] for name in site.chain.steps[-1].plan.problem.inputs_written]
    return outputs


def _is_wanted(view: View | None) -> bool:
    return view is not None and view.size > 0


def _deliver(site: Site, *results: Given) -> Results:
    """Our results as PyTorch's. Where PyTorch's is empty or undefined, ours is too."""
    delivered: list[Given] = []
    for result, wanted in zip(results, site.wanted, strict=False):
        if not _is_wanted(wanted):
            delivered.append(None if wanted is None else site.chain.allocate(wanted))
        else:
            assert result is not None
            delivered.append(site.deliver_as(_converted(site, result, wanted.dtype), wanted))
    return delivered


def _forward(site: Site, x: Buffer, parameters: Mapping[str, Given], options: NormOptions) -> Results:
    """Inference saves no statistics, except in PyTorch's own CUDA kernel."""
    if options.eps == 0:
        raise Declined("its eps is 0, where PyTorch's kernels differ on a constant channel")
    _leave_if_pytorch_streams(site, x, options)
    options = replace(options, statistics=_is_wanted(site.wanted[1]))
    outputs = _add(site, NORM, {"x": _like_result(site, x), **parameters}, options)
    return _deliver(site, *map(outputs.get, NORM.outputs))


def _backward(
    site: Site, dy: Buffer, x: Buffer, weight: Given, saved: Mapping[str, Given], options: NormBackwardOptions
) -> Results:
    """PyTorch's results show which gradients the call asks for."""
    has_dx, has_dweight, has_dbias = map(_is_wanted, site.wanted)
    if not has_dx:
        raise Declined("it asks only for the parameters' gradients")
    if not (options.groups is None and options.training and _is_channels_last(x.view)):
        site.leave_if_in_cache(x)
    work_type = FP64 if x.view.dtype is FP64 else FP32
    statistics = {
        name: each if each is None or name in RUNNING else _converted(site, each, work_type)
        for name, each in saved.items()
    }
    inputs = {"dy": _like_result(site, dy), "x": _like_result(site, x), "weight": weight, **statistics}
    options = replace(options, weight_gradient=has_dweight, bias_gradient=has_dbias)
    return _deliver(site, *map(_add(site, NORM_BACKWARD, inputs, options).get, NORM_BACKWARD.outputs))


def _batch_norm(
    site: Site,
    x: Buffer,
    weight: Given,
    bias: Given,
    running_mean: Given,
    running_var: Given,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    parameters = {"weight": weight, "bias": bias, "running_mean": running_mean, "running_var": running_var}
    return _forward(site, x, parameters, NormOptions(training=training, momentum=momentum, eps=eps))


def _batch_norm_backward(
    site: Site,
    dy: Buffer,
    x: Buffer,
    weight: Given,
    running_mean: Given,
    running_var: Given,
    mean: Given,
    rstd: Given,
    training: bool,
    eps: float,
    output_mask: object = None,
) -> Results:
    running = {"running_mean": running_mean, "running_var": running_var}
    saved = {"mean": mean, "rstd": rstd} if training else running
    return _backward(site, dy, x, weight, saved, NormBackwardOptions(training=training, eps=eps))


def _cudnn_batch_norm(site: Site, x: Buffer, *arguments: Any) -> Results:
    """Its last result is a reserve space, in which cuDNN may leave notes for its own backward pass."""
    *_, training, _momentum, _eps = arguments
    reserve = site.wanted[3]
    if _is_wanted(reserve):
        raise Declined("cuDNN's backward pass needs a reserve space that only cuDNN can fill")
    site.leave_if_slower(training and _cudnn_trains_as_fast(x.view))
    return (*_batch_norm(site, x, *arguments), None if reserve is None else site.chain.allocate(reserve))


def _cudnn_batch_norm_backward(site: Site, x: Buffer, dy: Buffer, *arguments: Any) -> Results:
    """PyTorch calls it only after training."""
    weight, running_mean, running_var, mean, rstd, eps, _reserve = arguments
    site.leave_if_slower(_cudnn_trains_as_fast(x.view))
    return _batch_norm_backward(site, dy, x, weight, running_mean, running_var, mean, rstd, True, eps)


def _check_group_norm(site: Site, x: Buffer, batch: int, channels: int, pixels: int) -> None:
    shape = x.view.shape
    if (*shape[:2], math.prod(shape[2:])) != (batch, channels, pixels):
        raise Declined("its sizes are not those of its input")
    site.leave_if_slower(site.is_on_cpu and _is_channels_last(x.view) and channels < _LONG_ROW)


def _group_norm(site: Site, x: Buffer, weight: Given, bias: Given, *arguments: Any) -> Results:
    *sizes, groups, eps = arguments
    _check_group_norm(site, x, *sizes)
    return _forward(site, x, {"weight": weight, "bias": bias}, NormOptions(groups=groups, eps=eps))


def _group_norm_backward(
    site: Site, dy: Buffer, x: Buffer, mean: Buffer, rstd: Buffer, weight: Given, *arguments: Any
) -> Results:
    *sizes, groups, _output_mask = arguments
    _check_group_norm(site, x, *sizes)
    return _backward(site, dy, x, weight, {"mean": mean, "rstd": rstd}, NormBackwardOptions(groups=groups))


PLANNERS: dict[str, Planner] = {
    "aten::native_batch_norm": _batch_norm,
    "aten::_native_batch_norm_legit": _batch_norm,
    "aten::native_batch_norm_backward": _batch_norm_backward,
    "aten::cudnn_batch_norm": _cudnn_batch_norm,
    "aten::cudnn_batch_norm_backward": _cudnn_batch_norm_backward,
    "aten::native_group_norm": _group_norm,
    "aten::native_group_norm_backward": _group_norm_backward,
}
