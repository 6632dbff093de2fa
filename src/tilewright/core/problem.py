"""Problems: calls that have been checked, with views in place of their arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from tilewright.core.operands import Operands
from tilewright.core.views import View


@dataclass(frozen=True)
class Problem(ABC):
    """A checked call. It has the operands that the call reads and writes. Each op adds its own fields."""

    inputs: Operands
    outputs: Operands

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
    def bytes_moved(self) -> int:
        """Each operand's size once, and once more for an output that is also read."""
        return sum(
            view.nbytes for view in (*self.operands, *map(self.outputs.__getitem__, self.outputs_read))
        )

    @property
    def flops(self) -> int:
        return 0

    @property
    @abstractmethod
    def signature(self) -> dict[str, Any]:
        """What decides the fastest instance. It is part of the tuning store's format."""

    @property
    def fill(self) -> str:
        """The kind of generated data on which a wrong kernel shows."""
        return "ties"

    def sample_inputs(self) -> dict[str, np.ndarray]:
        """Seeded values, by name, for the inputs that cannot hold just any data, such as indices."""
        return {}

    def aligned_like(self, views: Sequence[View]) -> Self:
        """The same problem, with its outputs as well aligned as these."""
        pairs = zip(self.outputs.items(), views, strict=True)
        aligned = {name: replace(ours, alignment=theirs.alignment) for (name, ours), theirs in pairs}
        return replace(self, outputs=Operands(aligned))

    # Programs reach the rest through `Explanation.problem`. New code uses the operands' names.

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
