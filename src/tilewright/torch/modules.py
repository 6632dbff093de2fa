"""PyTorch's pooling modules on Tilewright's kernels. Each is a subclass of the one that it stands in for."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from torch import Tensor, nn

from tilewright.core.errors import TilewrightError
from tilewright.torch import functional
from tilewright.torch.scope import run_in_scope


class PoolingModule:
    """The base of our pooling modules. `function` takes the input, and then what `settings` reads.

    A module that `accelerate` has made `follows_pytorch`: it runs PyTorch's own forward, with our kernels
    under it. So tracers, exporters and quantization see what they saw before.
    """

    follows_pytorch = False
    function: ClassVar[Callable[..., Any]]
    settings: ClassVar[Callable[[Any], tuple[Any, ...]]]

    def forward(self, input: Tensor) -> Any:
        kind = type(self)
        if not self.follows_pytorch:
            return kind.function(input, *kind.settings(self))
        try:
            return run_in_scope(super().forward, input)  # type: ignore[misc]
        except RuntimeError:  # our function takes more, such as wide padding and fp8
            with suppress(TilewrightError):
                return kind.function(input, *kind.settings(self))
            raise


class _Max(PoolingModule):
    def settings(self: Any) -> tuple[Any, ...]:
        return self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices


class _Avg(PoolingModule):
    def settings(self: Any) -> tuple[Any, ...]:
        return self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad


class _AvgWithDivisor(PoolingModule):
    def settings(self: Any) -> tuple[Any, ...]:
        return *_Avg.settings(self), self.divisor_override


class _AdaptiveMax(PoolingModule):
    def settings(self: Any) -> tuple[Any, ...]:
        return self.output_size, self.return_indices


class _AdaptiveAvg(PoolingModule):
    def settings(self: Any) -> tuple[Any, ...]:
        return (self.output_size,)


class _Unpool(PoolingModule):
    def forward(self: Any, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:  # type: ignore[override]
        if self.follows_pytorch:
            return run_in_scope(super(PoolingModule, self).forward, input, indices, output_size)  # type: ignore[misc]
        return type(self).function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxPool1d(_Max, nn.MaxPool1d):
    function = functional.max_pool1d


class MaxPool2d(_Max, nn.MaxPool2d):
    function = functional.max_pool2d


class MaxPool3d(_Max, nn.MaxPool3d):
    function = functional.max_pool3d


class AvgPool1d(_Avg, nn.AvgPool1d):
    function = functional.avg_pool1d


class AvgPool2d(_AvgWithDivisor, nn.AvgPool2d):
    function = functional.avg_pool2d


class AvgPool3d(_AvgWithDivisor, nn.AvgPool3d):
    function = functional.avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMax, nn.AdaptiveMaxPool1d):
    function = functional.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMax, nn.AdaptiveMaxPool2d):
    function = functional.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMax, nn.AdaptiveMaxPool3d):
    function = functional.adaptive_max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvg, nn.AdaptiveAvgPool1d):
    function = functional.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvg, nn.AdaptiveAvgPool2d):
    function = functional.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvg, nn.AdaptiveAvgPool3d):
    function = functional.adaptive_avg_pool3d


class MaxUnpool1d(_Unpool, nn.MaxUnpool1d):
    function = functional.max_unpool1d


class MaxUnpool2d(_Unpool, nn.MaxUnpool2d):
    function = functional.max_unpool2d


class MaxUnpool3d(_Unpool, nn.MaxUnpool3d):
    function = functional.max_unpool3d


# PyTorch's class: ours
STAND_INS = {
    kind.__bases__[1]: kind for family in PoolingModule.__subclasses__() for kind in family.__subclasses__()
}
