"""What the graph pass is asked to do, and what it has done. Importing this does not import Inductor."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass
from importlib import abc, machinery, util
from types import ModuleType
from typing import Any

from tilewright.backends.torch_private import INDUCTOR_CONFIG


@dataclass
class PassSetting:
    is_enabled: bool = False
    force: bool = False


setting = PassSetting()
# The calls in compiled graphs, by function and by the reason for leaving them. A swapped call's is None.
counts = Counter[tuple[str, str | None]]()


def _install() -> None:
    from tilewright.torch.inductor.graph_pass import install

    install()


class _InstallOnImport(abc.MetaPathFinder):
    """Importing Inductor takes seconds, which a program that never compiles should not pay."""

    def find_spec(self, name: str, *_: Any) -> machinery.ModuleSpec | None:
        if name != INDUCTOR_CONFIG:
            return None
        sys.meta_path.remove(self)
        spec: Any = util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            execute(module)
            _install()

        spec.loader.exec_module = execute_and_install
        return spec


_finder = _InstallOnImport()


def install_pass() -> None:
    if INDUCTOR_CONFIG in sys.modules:
        _install()
    elif _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
