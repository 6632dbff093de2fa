"""Run a `Blocking` on an array in memory: as one pooling if it is one, and else as reductions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilewright.api.blocking import Blocking, ReadBlocking
from tilewright.api.pool import avg_pool, max_pool, min_pool
from tilewright.api.reduce import reduce
from tilewright.backends.arrays import kind_of
from tilewright.core.arguments import check_input_shape
from tilewright.core.errors import ArgumentError
from tilewright.core.instance import Config
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.pool.problem import PoolOptions
from tilewright.runtime.cache import Runner
from tilewright.runtime.outputs import OverlapCheck, check_outputs

_SLAB_ELEMENTS = 1 << 20  # where a step needs temporary arrays, it takes this much of the input at a time

Index = tuple[Any, ...]


def _is_tensor(x: Any) -> bool:
    return hasattr(x, "new_empty")


def _permuted(x: Any, order: Sequence[int]) -> Any:
    return x.permute(order) if _is_tensor(x) else x.transpose(order)


def _new_result(x: Any, blocking: Blocking) -> Any:
    if _is_tensor(x):  # in a way that tracers follow
        from tilewright.backends.tensors import torch_dtype

        return x.new_empty(blocking.result_shape, dtype=torch_dtype(blocking.result))
    return kind_of("x", x).allocator(View.dense(blocking.result_shape, blocking.result), x)()


def _pool(x: Any, pooling: PoolOptions, out: Any, config: Config) -> Any:
    shared: dict[str, Any] = {
        "layout": pooling.layout,
        "ceil_mode": pooling.ceil_mode,
        "out": out,
        "config": config,
    }
    window: Any = pooling.window
    if pooling.op != "avg":
        function = max_pool if pooling.op == "max" else min_pool
        return function(x, window, propagate_nan=pooling.propagate_nan, **shared)
    shared |= {"divisor": pooling.divisor, "dtype": pooling.dtype, "rounding": pooling.rounding}
    return avg_pool(x, window, propagate_nan=not pooling.skip_nan, **shared)


def _reduce_equal_blocks(x: Any, block: Sequence[int], blocking: Blocking) -> Any:
    """Reduce blocks that divide x's shape. Splitting an axis in two is always a view."""
    shape: list[int] = []
    axes = []
    for extent, size in zip(x.shape, block, strict=True):
        shape.append(extent // size)
        if size > 1:
            axes.append(len(shape))
            shape.append(size)
    x, dtype = x.reshape(shape), blocking.result.name
    if blocking.rounding == "nearest" and not blocking.result.is_float and 0 not in shape:
        sums, count = reduce(x, "sum", axes), math.prod(block)
        means = avg_pool(sums.reshape(-1), 1, layout="W", divisor=count, dtype=dtype, rounding="nearest")
        return means.reshape(sums.shape)
    # With indices, the gradient of a tie goes to the first element, as in pooling.
    indexed = not blocking.adds and getattr(x, "requires_grad", False)
    result = reduce(
        x, blocking.op, axes, dtype=dtype, propagate_nan=blocking.propagate_nan, return_indices=indexed
    )
    return result[0] if indexed else result


class _Part(NamedTuple):
    """A stretch of an axis whose blocks have one size."""

    source: slice
    target: slice
    size: int


def _parts(extent: int, size: int) -> Iterator[_Part]:
    count, rest = extent // size, extent % size
    if count or not rest:
        yield _Part(slice(count * size), slice(count), size)
    if rest:
        yield _Part(slice(count * size, None), slice(count, None), rest)


def _reduce(x: Any, blocking: Blocking, out: Any) -> Any:
    y = _new_result(x, blocking) if out is None else out
    for parts in itertools.product(*map(_parts, blocking.shape, blocking.block)):
        source = x[(*(part.source for part in parts), ...)]
        block = [part.size for part in parts]
        y[(*(part.target for part in parts), ...)] = _reduce_equal_blocks(source, block, blocking)
    return y


def _run(x: Any, blocking: Blocking, pooling: PoolOptions | None, out: Any, config: Config) -> Any:
    return _reduce(x, blocking, out) if pooling is None else _pool(x, pooling, out, config)


def _slabs(blocking: Blocking) -> Iterator[tuple[Index, Index]]:
    """Small parts of the input, of whole blocks, each with its part of the result."""
    blocks = max(1, _SLAB_ELEMENTS // math.prod(blocking.block))
    cuts = []
    for count in reversed(blocking.result_shape):
        cuts.append([slice(first, first + blocks) for first in range(0, count, blocks)])
        blocks = max(1, blocks // max(count, 1))
    for target in itertools.product(*reversed(cuts)):
        pairs = zip(target, blocking.block, strict=True)
        yield tuple(slice(cut.start * size, cut.stop * size) for cut, size in pairs), target


def memory_order(x: View) -> list[int]:
    """The axes from slowest to fastest. Those that take no step in memory keep their places."""
    moving = [axis for axis, extent in enumerate(x.shape) if extent > 1 and x.strides[axis] != 0]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(x.strides[axis])))
    return [next(by_stride) if axis in moving else axis for axis in range(len(x.shape))]


def _runner(view: View, blocking: Blocking, config: Config, *, bounded: bool, copies: bool) -> Runner:
    """With `bounded`, temporary arrays stay small. `copies` says that kernels cannot reach x or out."""
    crop = None if blocking.shape == view.shape else tuple(map(slice, blocking.shape))
    order = memory_order(view)
    inverse = None if order == sorted(order) else sorted(order, key=order.__getitem__)
    blocking = blocking.permuted(order)
    pooling = blocking.pooling
    in_slabs = bounded and (copies or pooling is None) and math.prod(blocking.shape) > _SLAB_ELEMENTS

    def run(inputs: tuple[Any, ...], out: Any) -> Any:
        x, y = inputs[0] if crop is None else inputs[0][crop], out
        if inverse:
            x, y = _permuted(x, order), None if out is None else _permuted(out, order)
        if in_slabs:
            y = _new_result(x, blocking) if y is None else y
            for source, target in _slabs(blocking):
                part = blocking.over(x[source].shape)
                _run(x[source], part, part.pooling, y[target], config)
        else:
            y = _run(x, blocking, pooling, y, config)
        if out is not None:
            return out
        return _permuted(y, inverse) if inverse else y

    return run


def _refuse_lost_gradient(x: Any) -> None:
    if kind_of("x", x).needs_gradient(x):
        from tilewright.backends.tensors import lost_gradient

        raise lost_gradient("x")


def block_runner(x: Any, read: ReadBlocking, out: Any, config: Config = None) -> Runner:
    """The runner for arrays like x and out. `config` names the instance of a pooling."""
    kind = kind_of("x", x)
    kind.check("x", x, written=False)
    view = kind.view(x)
    check_input_shape(view.shape)
    blocking = read(view.shape, view.dtype)
    if out is not None:
        _refuse_lost_gradient(x)
        check_outputs(kind, x, out, Operands(y=View.dense(blocking.result_shape, blocking.result)))
    # Only host memory can be a file's, and the gradient of each slab would be as large as x.
    bounded = kind.device(x).kind == "cpu" and not kind.needs_gradient(x)
    copies = any(kind.why_copy(array) for array in (x, out) if array is not None)
    run = _runner(view, blocking, config, bounded=bounded, copies=copies)
    if out is None:
        return run
    check_overlap = OverlapCheck(kind, {"x": x}, [out])

    def run_into(inputs: tuple[Any, ...], out: Any) -> Any:
        check_overlap([kind.address(inputs[0]), kind.address(out)])
        return run(inputs, out)

    return run_into


def traced_result(x: Any, read: ReadBlocking, out: Any) -> Any:
    """The result for a tensor that may have no memory, and whose sizes may be symbols."""
    from tilewright.backends.tensors import view_of

    view = view_of(x)
    y = _runner(view, read(view.shape, view.dtype), None, bounded=False, copies=False)((x,), None)
    if out is None:
        return y
    _refuse_lost_gradient(x)
    if not _is_tensor(out) or (out.shape, out.dtype) != (y.shape, y.dtype):
        raise ArgumentError(f"out is not like the result; pass a {y.dtype} tensor of shape {tuple(y.shape)}")
    return out.copy_(y)
