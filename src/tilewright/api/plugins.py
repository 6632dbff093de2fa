"""Add your own variant or op."""

from __future__ import annotations

import sys

from tilewright.core.arguments import as_choice
from tilewright.core.errors import ArgumentError
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.ops import CATALOG
from tilewright.runtime.registration import register_op, register_variant


def register(item: Op | type[Instance], /, op: str | None = None) -> None:
    """Add a whole op, or a variant of an existing one. `tilewright.plugin` has what they are made of.

    A variant runs when `config` names it, or when tuning has found it fastest. Registering the same
    object again does nothing, and a name that is taken raises.

    Args:
        item: An `Op`, or a subclass of `Instance`.
        op: For a variant, the name of its op, such as "transpose".

    Examples:
        >>> import tilewright as tw
        >>> from dataclasses import dataclass
        >>> from tilewright.plugin import Instance, knob
        >>> @dataclass(frozen=True)
        ... class Wide(Instance):
        ...     variant, backend, pattern = "wide", "cpu", "transpose_wide_s{side}"
        ...     side: int = knob(256, (256, 512))
        ...     def lower(self, problem, device):  # a real variant launches a kernel of its own
        ...         return tw.instance("transpose", {"side": self.side}).lower(problem, device)
        >>> tw.register(Wide, op="transpose")
        >>> tw.instance("transpose", "transpose_wide_s512")
        Wide(side=512)
    """
    module = sys._getframe(1).f_globals.get("__name__", "__main__")
    if isinstance(item, Op):
        if op is not None:
            raise ArgumentError(f"op={op!r} is for a variant, and {item.name} is a whole op; leave it out")
        register_op(item, CATALOG, module)
    elif op is None:
        raise ArgumentError("a variant needs the name of its op; pass one such as op='transpose'")
    else:
        register_variant(CATALOG[as_choice("op", op, CATALOG)], item, module)
