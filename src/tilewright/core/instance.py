"""Instances: a kernel variant with a value for each of its knobs."""

from __future__ import annotations

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self

from tilewright.core.errors import ArgumentError, show
from tilewright.core.problem import P

if TYPE_CHECKING:
    from tilewright.core.device import Device
    from tilewright.core.program import Program


def knob(default: Any, values: Sequence[Any]) -> Any:
    """A field of an instance, with the values that it may take."""
    return dataclasses.field(default=default, metadata={"values": values})


@dataclass(frozen=True)
class Instance(ABC, Generic[P]):
    """A frozen, named kernel. Each variant is a subclass whose fields are its knobs."""

    variant: ClassVar[str]
    backend: ClassVar[str] = "gpu"
    pattern: ClassVar[str]  # the name, with a {field} for each knob

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, values = getattr(self, field.name), field.metadata["values"]
            if not any(type(value) is type(known) and value == known for known in values):
                options = f"{values[0]} to {values[-1]}" if isinstance(values, range) else f"one of {values}"
                raise ArgumentError(
                    f"{field.name}={show(value)} does not suit {self.variant!r}; use {options}"
                )

    def require_all_or_none(self, *names: str) -> None:
        unset = [name for name in names if getattr(self, name) is None]
        if 0 < len(unset) < len(names):
            raise ArgumentError(f"config lacks {', '.join(unset)}; set all or none of {', '.join(names)}")

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self.pattern.format(**self.knobs)

    @property
    def knobs(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def config(self) -> dict[str, Any]:
        """The dict that stands for this instance, in a call or in a file."""
        return {
            "variant": self.variant,
            **{key: value for key, value in self.knobs.items() if value is not None},
        }

    @property
    def sample_problem(self) -> Mapping[str, Any] | None:
        """A workload entry to build with, if one binary serves every problem."""
        return None

    def complete(self, entry: Mapping[str, Any], device: Device) -> Mapping[str, Any] | None:
        """A workload entry with what this instance's name fixes, or None if the two disagree."""
        return entry

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """The instance with this name, or None if the name is not of this variant."""
        match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[0-9]{1,9})", cls.pattern), name)
        return cls(**{key: int(value) for key, value in match.groupdict().items()}) if match else None

    @classmethod
    def stock(cls) -> Iterable[Self]:
        """The instances that the registry lists. Any other valid knobs work too."""
        return (cls(),)

    def supports(self, problem: P, device: Device) -> bool:
        return self.why_not(problem, device) is None

    def why_not(self, problem: P, device: Device) -> str | None:
        """The reason that this instance cannot run the problem, or None if it can."""
        if self.backend != device.backend:
            return f"it is a {self.backend.upper()} kernel, and the device is {device.name}"
        return next(iter(self.objections(problem, device)), None)

    def objections(self, problem: P, device: Device) -> Iterable[str]:
        """The variant's rules that the problem breaks. Only the first is read."""
        return ()

    @abstractmethod
    def lower(self, problem: P, device: Device) -> Program:
        """The launches for a supported problem that has at least one output element."""


Config = str | Mapping[str, Any] | Instance | None
