"""SciPy's `input` and `output` arguments, for each kind of array."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import numpy as np

from tilewright.api.lazy import is_dask_array, require_known_chunks
from tilewright.backends.arrays import kind_of
from tilewright.core.errors import ArgumentError, ArgumentTypeError, OverlapError
from tilewright.ndimage.chunked import map_with_halos
from tilewright.ndimage.mapped import filter_mapped, is_mapped
from tilewright.ndimage.passes import Passes
from tilewright.runtime.dispatch import Probe


class FilterError(ArgumentError, RuntimeError):
    """A wrong argument. SciPy raises a ValueError for some and a RuntimeError for others, so this is both."""


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray) or _is_tensor(value) or is_dask_array(value):
        return True
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def _is_complex(x: Any) -> bool:
    return x.is_complex() if _is_tensor(x) else x.dtype.kind == "c"


def _numpy_dtype(name: Any) -> Any:
    """What NumPy makes of a type such as `float` or "f". It leaves torch's types and our own names."""
    if isinstance(name, str | type):
        try:
            return np.dtype(name)
        except TypeError:
            pass
    return name


def _filter_into(passes: Passes, x: Any, out: Any) -> Any:
    if tuple(out.shape) != tuple(x.shape):
        raise ArgumentError(f"output has shape {tuple(out.shape)}; pass one of the input's, {tuple(x.shape)}")
    if is_dask_array(out):
        raise ArgumentTypeError("output is a Dask array, which cannot be written; pass a dtype")
    if isinstance(x, np.ndarray) and isinstance(out, np.ndarray) and (is_mapped(x) or is_mapped(out)):
        kind_of("output", out).check("output", out, written=True)
        filter_mapped(passes, x, out)
        return out
    try:
        return passes.run(x, out.dtype, out)
    except OverlapError:
        kind_of("output", out).copy(out, passes.run(x, out.dtype))
        return out


def _filter_complex(passes: Passes, x: Any, output: Any) -> Any:
    """A mean of the real parts, and one of the imaginary parts."""
    if passes.steps[0].op != "mean":
        raise ArgumentTypeError(f"input has dtype {x.dtype}, and complex numbers have no order")
    cval = complex(passes.cval)
    real, imaginary = passes._replace(cval=cval.real), passes._replace(cval=cval.imag)
    dtype = x.dtype if output is None else _numpy_dtype(output)
    if _is_array(output):
        out = output
    elif _is_tensor(x):
        out = x.new_empty(x.shape, dtype=dtype)
    else:
        out = np.empty(x.shape, dtype, like=x)  # NumPy hands this on to CuPy
    if not _is_complex(out):
        raise ArgumentError(f"output has dtype {out.dtype}; a complex input needs a complex one")
    if _is_tensor(x) and out is not output:  # writing into `out` would lose the gradient
        x, part = x.resolve_conj(), out.real.dtype
        return sys.modules["torch"].complex(real.run(x.real, part), imaginary.run(x.imag, part))
    _filter_into(real, x.real, out.real)
    _filter_into(imaginary, x.imag, out.imag)
    return out


def _filter(passes: Passes, x: Any, output: Any) -> Any:
    if isinstance(x, Probe):
        return (
            passes.run(x, output.dtype, output) if _is_array(output) else passes.run(x, _numpy_dtype(output))
        )
    if not _is_array(x):
        x = np.asarray(x)
    if is_dask_array(x):
        require_known_chunks("input", x)
        if _is_array(output):
            raise ArgumentTypeError("output is an array, and a Dask array's result is lazy; pass a dtype")
        return map_with_halos(
            partial(_filter, passes, output=output), x, passes._replace(cval=0).halos(x.shape)
        )
    if _is_complex(x):
        return _filter_complex(passes, x, output)
    if _is_array(output):
        return _filter_into(passes, x, output)
    dtype = _numpy_dtype(output)
    if is_mapped(x):
        like = passes.run(np.empty((0,) * x.ndim, x.dtype), dtype)
        return _filter_into(passes, x, np.empty(x.shape, like.dtype))
    return passes.run(x, dtype)


def run_filter(passes: Passes, x: Any, output: Any) -> Any:
    """Run the passes on any array. `output` is None, a dtype, or an array to fill, which may be x."""
    try:
        return _filter(passes, x, output)
    except ArgumentError as error:
        raise FilterError(str(error)) from None
