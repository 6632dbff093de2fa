"""The switch that puts our kernels under PyTorch's own operators, for the whole process."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.core.arguments import as_choice, as_flag
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.runtime.native.build import load
from tilewright.torch.aten import FAMILIES
from tilewright.torch.inductor import setting as inductor
from tilewright.torch.operators import connect


@dataclass(frozen=True)
class _Setting:
    families: frozenset[str] = frozenset()
    force: bool = False


_setting = _Setting()


def _apply(setting: _Setting) -> None:
    global _setting
    if setting == _setting:
        return
    operators = connect(load())
    operators.set_force(setting.force)
    for family, planners in FAMILIES.items():
        for name in planners:
            operators.by_name[name].set_enabled(family in setting.families)
    inductor.setting.is_enabled, inductor.setting.force = "pool" in setting.families, setting.force
    inductor.install_pass()
    _setting = setting


class Enabled:
    """What `enable` returns. As a context manager, it restores the earlier setting when its block ends."""

    def __init__(self, earlier: _Setting) -> None:
        self._earlier = earlier

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _apply(self._earlier)


def _read_families(ops: str | Iterable[str] | None) -> frozenset[str]:
    if ops is None:
        return frozenset(FAMILIES)
    if not isinstance(ops, Iterable):
        raise ArgumentTypeError(f"ops={show(ops)} is not a list of names; pass one such as ['pool'], or None")
    families = frozenset(
        as_choice("ops", name, FAMILIES) for name in ([ops] if isinstance(ops, str) else ops)
    )
    if not families:
        raise ArgumentError("ops is empty, so nothing would be enabled; pass None for all, or call disable()")
    return families


def enable(ops: str | Iterable[str] | None = None, *, force: bool = False) -> Enabled:
    """Run PyTorch's pooling, layout copies, reductions and norms on our kernels, in the whole process.

    No model, class or function changes. A call that Tilewright cannot run, or would run slower, stays
    PyTorch's, and `report()` counts it. The first use builds a small C++ module, which needs g++.

    Args:
        ops: Any of "pool", "copy", "reduce" and "norm". None means all of them.
        force: Also take small tensors, and other calls that PyTorch runs faster. It is for tests.

    Returns:
        A context manager. If you use it in a `with` block, the earlier setting comes back at its end.

    Examples:
        >>> import torch, tilewright as tw
        >>> images = torch.rand(8, 16, 64, 64)
        >>> with tw.torch.enable():
        ...     torch.nn.functional.max_pool2d(images, 2).shape
        torch.Size([8, 16, 32, 32])
    """
    earlier = _setting
    _apply(_Setting(_read_families(ops), as_flag("force", force)))
    return Enabled(earlier)


def disable() -> None:
    """Give every operator back to PyTorch. A graph that was recorded before can still be differentiated."""
    _apply(_Setting())


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return bool(_setting.families)
