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
    """A tunable field of a variant, with its default and the values that it may take."""
    return dataclasses.field(default=default, metadata={"values": values})


@dataclass(frozen=True)
class Instance(ABC, Generic[P]):
    """One configuration of a kernel. A variant is a subclass, a frozen dataclass whose fields are knobs.

    `tw.instance` and `tw.instances` return instances, and a call's `config` takes one.

    Examples:
        Ask whether a GPU kernel could pool a batch of images that is on the CPU:

        >>> import numpy as np, tilewright as tw
        >>> call = tw.explain(tw.max_pool, np.zeros((8, 3, 32, 32), np.float32), 2)
        >>> rows = tw.instance("pool", "pool_rows_v8_t1x2x4_w4")
        >>> rows.variant, rows.backend, rows.knobs["warps"]
        ('rows', 'gpu', 4)
        >>> rows.supports(call.problem, call.device)
        False
    """

    variant: ClassVar[str]  # the variant's name, which is unique within its op
    backend: ClassVar[str] = "gpu"  # or "cpu"
    pattern: ClassVar[str]  # the instance's name, with a {field} for each knob
    writes_strided: ClassVar[bool] = False  # whether `lower` follows the strides of the outputs

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            values = field.metadata["values"]
            if not any(type(value) is type(known) and value == known for known in values):
                options = f"{values[0]} to {values[-1]}" if isinstance(values, range) else f"one of {values}"
                raise ArgumentError(
                    f"{field.name}={show(value)} does not suit {self.variant!r}; use {options}"
                )

    def require_all_or_none(self, *names: str) -> None:
        """For `__post_init__`: refuse a config that sets some of these knobs and leaves others at None."""
        unset = [name for name in names if getattr(self, name) is None]
        if 0 < len(unset) < len(names):
            raise ArgumentError(f"config lacks {', '.join(unset)}; set all or none of {', '.join(names)}")

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """The name, which spells out the variant and its knobs."""
        return self.pattern.format(**self.knobs)

    @property
    def knobs(self) -> dict[str, Any]:
        """The value of each knob, by name."""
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
        """The workload entry to build with, if one binary serves every problem. Otherwise None."""
        return None

    def complete(self, entry: Mapping[str, Any], device: Device) -> Mapping[str, Any] | None:
        """The entry, with what this instance fixes filled in, such as a type. None if they conflict."""
        return entry

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """The instance with this name, or None if the name is not of this variant."""
        choices = {field.name: field.metadata["values"] for field in dataclasses.fields(cls)}
        # Any number matches an integer knob, so that a wrong one gets the error that lists the right ones.
        spellings = {
            key: {str(value): value for value in values}
            for key, values in choices.items()
            if not all(type(value) is int for value in values)
        }

        def group(field: re.Match[str]) -> str:
            key = field[1]
            allowed = "|".join(map(re.escape, spellings[key])) if key in spellings else "[0-9]{1,9}"
            return f"(?P<{key}>{allowed})"

        match = re.fullmatch(re.sub(r"\{(\w+)\}", group, cls.pattern), name)
        if match is None:
            return None
        words = match.groupdict()
        return cls(
            **{key: spellings[key][words[key]] if key in spellings else int(words[key]) for key in words}
        )

    @classmethod
    def stock(cls) -> Iterable[Self]:
        """The instances that `tw.instances` lists and tuning starts from. Other valid knobs work too."""
        return (cls(),)

    def supports(self, problem: P, device: Device) -> bool:
        """Whether this instance can run the problem on the device."""
        return self.why_not(problem, device) is None

    def why_not(self, problem: P, device: Device) -> str | None:
        """The reason that this instance cannot run the problem, or None if it can."""
        if self.backend != device.backend:
            return f"it is a {self.backend.upper()} kernel, and the device is {device.name}"
        if problem.strided_outputs and not self.writes_strided:
            return "it writes only dense results"
        return next(iter(self.objections(problem, device)), None)

    def objections(self, problem: P, device: Device) -> Iterable[str]:
        """A sentence for each reason why this instance cannot run the problem. Only the first is read."""
        return ()

    @abstractmethod
    def lower(self, problem: P, device: Device) -> Program:
        """The launches for a supported problem that has at least one output element."""


Config = str | Mapping[str, Any] | Instance | None
