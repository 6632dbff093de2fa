"""The base of CPU variants that have several walks. A walk is a loop order, with its own compiled kernel."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Self

from tilewright.core.instance import Instance
from tilewright.core.problem import P


@dataclass(frozen=True)
class WalkingInstance(Instance[P]):
    """A CPU variant with a knob `walk`, whose value follows the `pattern` in a name.

    A walk of None leaves the choice to each problem, and adds nothing to the name.
    """

    backend = "cpu"

    @property
    def name(self) -> str:
        walk = self.knobs["walk"]
        return f"{super().name}_{walk}" if walk else super().name

    @classmethod
    def parse(cls, name: str) -> Self | None:
        (walks,) = (field.metadata["values"] for field in fields(cls) if field.name == "walk")
        for walk in walks:
            if instance := super().parse(name.removesuffix(f"_{walk}") if walk else name):
                return cls(**(instance.knobs | {"walk": walk}))
        return None
