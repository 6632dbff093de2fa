"""Spare Triton's interpreter its repeated bookkeeping, and let it add as a GPU does."""

import functools

import numpy as np
from triton.language import core
from triton.runtime import interpreter


def _patch_the_language_once_a_launch():
    """It would do so again at every call of a helper."""
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once(fn):
        if fn.__module__ not in patched:
            patched[fn.__module__] = patch(fn)
        return patched[fn.__module__]

    def launch_afresh(*args, **kwargs):
        patched.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh


def _remember_types():
    """Each operation would derive its result's type, shape and NumPy type anew."""
    new_block_type, new_tensor, known = core.block_type.__init__, core.tensor.__init__, {}
    numpy_type = functools.cache(interpreter._get_np_dtype)

    def block_type(self, element_ty, shape):
        key = (element_ty.name, type(shape), *map(core._unwrap_if_constexpr, shape))
        if key not in known:
            new_block_type(self, element_ty, shape)
            known[key] = vars(self).copy()
        vars(self).update(known[key])

    def tensor(self, handle, type):
        if type.name not in known:
            new_tensor(self, None, type)
            known[type.name] = vars(self).copy()
        vars(self).update(known[type.name], handle=handle)

    core.block_type.__init__, core.tensor.__init__ = block_type, tensor
    interpreter._get_np_dtype = lambda kind: numpy_type(core.uint64 if kind.scalar.is_ptr() else kind.scalar)


def _add_in_a_tree():
    """A GPU does. NumPy does so only along a contiguous axis, and else keeps a running sum."""

    def add(self, block):
        data = block.handle.data
        if self.axis is not None:
            data = np.moveaxis(np.moveaxis(data, self.axis, -1).copy(), -1, self.axis)
        return self.to_tensor(np.sum(data, axis=self.axis, keepdims=self.keep_dims), block.dtype)

    interpreter.ReduceOps.sum = add


def speed_up():
    _add_in_a_tree()
    _patch_the_language_once_a_launch()
    _remember_types()
    # These checks cost five operations per addition, and only report in debug mode.
    object.__setattr__(interpreter.interpreter_builder.options, "sanitize_overflow", False)
