"""Run GPU programs on host memory in Triton's interpreter. It checks kernels; it is very slow."""

from __future__ import annotations

import pkgutil
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tilewright.backends.gpu.compile import import_triton, triton_type
from tilewright.backends.gpu.signature import Leaf, map_leaves
from tilewright.core.errors import DeviceError
from tilewright.core.program import GpuLaunch, Launcher, Pointer, Slots, Static


@cache
def _patch_loop_bounds() -> None:
    """Patch Triton 3.6's interpreter. It converts a loop bound to an int in a way that NumPy 2.4 refuses."""
    from triton.runtime import interpreter

    patch = interpreter._patch_lang_tensor

    def patched(tensor: Any, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patched


def prepare(launches: Sequence[GpuLaunch], slots: Slots) -> Launcher:
    """A function that runs the launches on buffers at the given addresses."""
    if not import_triton().knobs.runtime.interpret:
        raise DeviceError("the interpreter needs TRITON_INTERPRET=1 to be set before Triton is imported")
    if import_triton().__version__.startswith("3.6."):
        _patch_loop_bounds()
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    def run(addresses: Sequence[int]) -> None:
        def value(leaf: Leaf) -> Any:
            if isinstance(leaf, Static):
                return leaf.value
            if isinstance(leaf, Pointer):
                data = np.array([addresses[slots[leaf.buffer]]], np.uint64)
                kind = tl.str_to_ty("*" + triton_type(leaf.element), None)
            else:
                data = np.array([leaf.value], leaf.element.replace("fp", "float"))
                kind = tl.dtype(leaf.element)
            return tl.tensor(TensorHandle(data, kind), kind)

        # Masked lanes compute with arbitrary values, which would make NumPy warn.
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN slice")
            for launch in launches:
                pkgutil.resolve_name(launch.kernel)[launch.programs,](**map_leaves(launch, value))

    return run
