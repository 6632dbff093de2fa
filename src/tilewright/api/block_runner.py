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
from tilewright.core.errors import ArgumentError, UnsupportedError
from tilewright.core.instance import Config
from tilewright.core.op import Call
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.pool import POOL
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


class _InMemoryOrder:
    """A blocking with its axes sorted as the input's are in memory, and the views that it applies to."""

    def __init__(self, x: View, blocking: Blocking) -> None:
        self._crop = None if blocking.shape == x.shape else tuple(map(slice, blocking.shape))
        self._order = order = memory_order(x)
        self._inverse = None if order == sorted(order) else sorted(order, key=order.__getitem__)
        self.blocking = blocking.permuted(order)
        self.pooling = self.blocking.pooling

    def views(self, x: Any, out: Any) -> tuple[Any, Any]:
        if self._crop:
            x = x[self._crop]
        if self._inverse is None:
            return x, out
        return _permuted(x, self._order), None if out is None else _permuted(out, self._order)

    def run(self, x: Any, out: Any, config: Config = None, *, in_slabs: bool = False) -> Any:
        x, y = self.views(x, out)
        if in_slabs:
            y = _new_result(x, self.blocking) if y is None else y
            for source, target in _slabs(self.blocking):
                part = self.blocking.over(x[source].shape)
                _run(x[source], part, part.pooling, y[target], config)
        else:
            y = _run(x, self.blocking, self.pooling, y, config)
        if out is not None:
            return out
        return _permuted(y, self._inverse) if self._inverse else y


def _refuse_lost_gradient(x: Any) -> None:
    if kind_of("x", x).needs_gradient(x):
        from tilewright.backends.tensors import lost_gradient

        raise lost_gradient("x")


def _checked(x: Any, read: ReadBlocking, out: Any) -> _InMemoryOrder:
    kind = kind_of("x", x)
    kind.check("x", x, written=False)
    view = kind.view(x)
    check_input_shape(view.shape)
    blocking = read(view.shape, view.dtype)
    if out is not None:
        _refuse_lost_gradient(x)
        check_outputs(kind, x, out, Operands(y=View.dense(blocking.result_shape, blocking.result)))
    return _InMemoryOrder(view, blocking)


def block_runner(x: Any, read: ReadBlocking, out: Any, config: Config = None) -> Runner:
    """The runner for arrays like x and out. `config` names the instance of a pooling."""
    ordered, kind = _checked(x, read, out), kind_of("x", x)
    copies = ordered.pooling is None or any(kind.why_copy(each) for each in (x, out) if each is not None)
    # Only host memory can be a file's, and the gradient of each slab would be as large as x.
    may_split = kind.device(x).kind == "cpu" and not kind.needs_gradient(x)
    in_slabs = copies and may_split and math.prod(ordered.blocking.shape) > _SLAB_ELEMENTS
    check_overlap = None if out is None else OverlapCheck(kind, {"x": x}, [out])

    def run(inputs: tuple[Any, ...], out: Any) -> Any:
        if check_overlap:
            check_overlap([kind.address(inputs[0]), kind.address(out)])
        return ordered.run(inputs[0], out, config, in_slabs=in_slabs)

    return run


def pooling_call(x: Any, read: ReadBlocking, out: Any) -> Call:
    """The pooling that would run, for `explain` and `tune`."""
    ordered = _checked(x, read, out)
    if ordered.pooling is None:
        raise UnsupportedError("these blocks run as reductions, and not as one pooling that could be named")
    x, out = ordered.views(x, out)
    return Call(POOL, {"x": x}, ordered.pooling, out)


def traced_result(x: Any, read: ReadBlocking, out: Any) -> Any:
    """The result for a tensor that may have no memory, and whose sizes may be symbols."""
    from tilewright.backends.tensors import view_of

    view = view_of(x)
    y = _InMemoryOrder(view, read(view.shape, view.dtype)).run(x, None)
    if out is None:
        return y
    _refuse_lost_gradient(x)
    if not _is_tensor(out) or (out.shape, out.dtype) != (y.shape, y.dtype):
        raise ArgumentError(f"out is not like the result; pass a {y.dtype} tensor of shape {tuple(y.shape)}")
    return out.copy_(y)
