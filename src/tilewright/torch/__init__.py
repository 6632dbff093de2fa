"""Tilewright under PyTorch: `enable()`, `accelerate(model)`, and drop-in functions and modules."""

from tilewright.ops import CATALOG
from tilewright.runtime.autograd.operators import operator_of
from tilewright.torch import functional
from tilewright.torch.drop_in import Finding, Report, accelerate, report, restore
from tilewright.torch.modules import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool1d,
    MaxUnpool2d,
    MaxUnpool3d,
)
from tilewright.torch.operators import Calls
from tilewright.torch.switch import disable, enable, is_enabled

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "Calls",
    "Finding",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "Report",
    "accelerate",
    "disable",
    "enable",
    "functional",
    "is_enabled",
    "report",
    "restore",
]

for _op in CATALOG.values():  # an exported model needs them to load
    operator_of(_op)
