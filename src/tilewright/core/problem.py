"""Problems: calls that have been checked, with views in place of their arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from tilewright.core.operands import Operands
from tilewright.core.views import View


@dataclass(frozen=True)
class Problem:
    """A checked call. It has the operands that the call reads and writes. Each op adds its own fields."""

    # Whether kernels can write into an `out` with any strides. If not, such an `out` goes through a copy.
    accepts_strided_outputs: ClassVar[bool] = False

    inputs: Operands
    outputs: Operands
    # The names of the outputs that are not dense in the result's memory order.
    strided_outputs: tuple[str, ...] = field(default=(), kw_only=True, repr=False)

    @property
    def input(self) -> View:
        """The first input. Every call has it."""
        return self.inputs[0]

    @property
    def output(self) -> View:
        """The first output. Every call has it."""
        return self.outputs[0]

    @property
    def operands(self) -> Operands:
        return self.inputs | self.outputs

    @property
    def outputs_read(self) -> tuple[str, ...]:
        """The names of the outputs whose earlier contents enter the result."""
        return ()

    @property
    def inputs_written(self) -> tuple[str, ...]:
        """The names of the inputs that the kernels update in place. No output may depend on them."""
        return ()

    @property
    def independent_results(self) -> int:
        """The number of parts of the first output that a NaN in the input can spoil separately."""
        return self.output.size

    @property
    def bytes_moved(self) -> int:
        """Each operand's size once, and once more for an output that is also read."""
        read_too = [self.outputs[name] for name in self.outputs_read]
        return sum(view.nbytes for view in (*self.operands, *read_too))

    @property
    def flops(self) -> int:
        return 0

    @property
    def signature(self) -> dict[str, Any]:
        """The facts that decide the fastest instance, as JSON. They are part of the tuning store's key.

        By default they are all that the problem says. With fewer, similar problems share a tuning result.
        """
        arrays = {name: [view.dtype.name, view.shape, view.strides] for name, view in self.operands.items()}
        shared = [each.name for each in fields(Problem)]
        own = [each.name for each in fields(self) if each.name not in shared]
        return {"operands": arrays, **{name: repr(getattr(self, name)) for name in own}}

    @property
    def fill(self) -> str:
        """The kind of generated data that best exposes a wrong kernel: a key of `engine.data.FILLS`."""
        return "ties"

    def sample_inputs(self) -> dict[str, np.ndarray]:
        """Seeded values, by name, for the inputs that cannot hold just any data, such as indices."""
        return {}

    def writing_into(self, views: Sequence[View]) -> Self:
        """The same problem, with outputs that have the strides and the alignment of these."""
        outputs = {}
        strided = []
        for (name, dense), view in zip(self.outputs.items(), views, strict=True):
            strides = dense.strides
            if not view.has_strides(strides):
                strided.append(name)
                strides = view.strides
            outputs[name] = replace(dense, strides=strides, alignment=view.alignment)
        return replace(self, outputs=Operands(outputs), strided_outputs=tuple(strided))

    # The members below are public through `Explanation.problem`. New code uses the operands' names.

    def aligned_like(self, views: Sequence[View]) -> Self:
        """The same problem, with its outputs as well aligned as these."""
        pairs = zip(self.outputs.items(), views, strict=True)
        aligned = {name: replace(ours, alignment=theirs.alignment) for (name, ours), theirs in pairs}
        return replace(self, outputs=Operands(aligned))

    @property
    def index_input(self) -> View | None:
        return self.inputs.get("indices")

    @property
    def buffers(self) -> tuple[View, ...]:
        return (self.input, *self.outputs, *self.inputs[1:])

    @property
    def reads_output(self) -> bool:
        return bool(self.outputs_read)

    def sample_indices(self) -> list[np.ndarray]:
        return list(self.sample_inputs().values())


if TYPE_CHECKING:
    import typing_extensions

    # Code that serves every op writes plain `Op` and `Instance`.
    P = typing_extensions.TypeVar("P", bound=Problem, default=Any)
else:
    P = TypeVar("P", bound=Problem)
