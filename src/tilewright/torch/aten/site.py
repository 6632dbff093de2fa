"""The call that a planner works on, and the steps that all planners share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.core.views import View
from tilewright.ops.transpose import TRANSPOSE
from tilewright.ops.transpose.problem import TransposeOptions
from tilewright.runtime.chain import Buffer, Chain
from tilewright.runtime.native.plans import Declined

_CORE_CACHE_BYTES = 2 << 20

# It takes the site and the operator's arguments, with a buffer for each tensor, and gives the results.
Planner = Callable[..., Sequence[Buffer | None]]


@dataclass
class Site:
    """One call of an operator. `wanted` are PyTorch's results, and `records` asks for a gradient.

    A planner sets `written` if the kernels write arguments, and `gradient` and `saved` if it `records`.
    """

    chain: Chain
    wanted: Sequence[Any]  # a view of each, or None for one that PyTorch leaves undefined
    records: bool = False
    force: bool = False
    written: Sequence[Buffer] = field(default=())
    gradient: Any = None
    saved: Sequence[Buffer] = field(default=())

    @property
    def is_on_cpu(self) -> bool:
        return self.chain.device.kind == "cpu"

    def leave_if_in_cache(self, x: Buffer) -> None:
        """PyTorch's vectorised CPU loops are at least as fast as ours on data that fits a core's cache."""
        self.leave_if_slower(self.is_on_cpu and x.view.nbytes < _CORE_CACHE_BYTES)

    def leave_if_slower(self, is_slower: bool) -> None:
        if is_slower and not self.force:
            raise Declined("PyTorch's kernel is as fast or faster")

    def copy(self, source: Buffer, target: Buffer) -> None:
        """Add a transpose between two buffers of one shape."""
        order = target.view.order
        target = target.permuted(order)
        axes = [
            (extent, step)
            for extent, step in zip(target.view.shape, target.view.strides, strict=True)
            if extent > 1
        ]
        if any(outer < extent * inner for (_, outer), (extent, inner) in itertools.pairwise([*axes, (1, 1)])):
            raise Declined("its target may overlap itself")
        self.chain.add(TRANSPOSE, {"x": source}, TransposeOptions(perm=order), into=target)

    def deliver(self, *results: Buffer) -> list[Buffer]:
        """Our results with PyTorch's shapes and strides. The shapes may differ by axes of length 1."""
        return [self.deliver_as(*pair) for pair in zip(results, self.wanted, strict=True)]

    def deliver_as(self, result: Buffer, wanted: View) -> Buffer:
        ours, theirs = squeezed(result), squeezed(Buffer(result.slot, wanted))
        if (ours.view.shape, ours.view.dtype) != (theirs.view.shape, wanted.dtype):
            raise Declined("PyTorch's result has another shape or type")
        if ours.view.has_strides(theirs.view.strides):
            self.chain.allocated[result.slot - self.chain.inputs] = wanted
            return result
        copy = self.chain.allocate(wanted)
        self.copy(ours, squeezed(copy))
        return copy


def squeezed(buffer: Buffer) -> Buffer:
    return buffer.permuted([axis for axis, extent in enumerate(buffer.view.shape) if extent != 1])


def require_computable(buffer: Buffer) -> None:
    if buffer.view.dtype.kind == "opaque":
        raise Declined(f"Tilewright does not compute with {buffer.view.dtype}")
