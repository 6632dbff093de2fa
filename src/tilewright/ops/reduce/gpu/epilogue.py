"""The epilogue that every reduction kernel ends with: it turns totals into results, and stores them."""

from typing import Any

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import decode, encode, mean, raise_to, type_named
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.parts import own_fields, reducer_at


@triton.constexpr_function
def _result_count(reduction: Any) -> int:
    return len(reduction.results)


@triton.constexpr_function
def _result_at(reduction: Any, number: int) -> Any:
    return reduction.results[number]


@triton.constexpr_function
def _codec_at(reduction: Any, number: int) -> Any:
    return reduction.codecs[number]


@triton.jit
def _total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tensor:
    return REDUCER.code.total(own_fields(part, REDUCER), REDUCER)


@triton.jit
def _result(
    part: tl.tuple, terms: tl.tensor, RESULT: tl.constexpr, CODEC: tl.constexpr, REDUCTION: tl.constexpr
) -> tl.tensor:
    """One op's value, before alpha and beta."""
    value = _total(part, reducer_at(REDUCTION, RESULT.reducer)).to(type_named(CODEC.work))
    if RESULT.divides:
        if RESULT.counter is not None:
            count = _total(part, reducer_at(REDUCTION, RESULT.counter))
        else:
            count = terms
        if RESULT.correction != 0:
            count = count.to(value.dtype) - tl.full((), RESULT.correction, value.dtype)
            count = tl.where(count > 0, count, float("nan"))
        value = mean(value, count, CODEC)
    if RESULT.takes_root:
        value = raise_to(value, 0.5)
    return value


@triton.jit
def finish(
    part: tl.tuple, at: tl.tensor, mask: tl.tensor, epilogue: Epilogue, REDUCTION: tl.constexpr
) -> None:
    """Store each result at the offsets `at`."""
    for i in tl.static_range(_result_count(REDUCTION)):
        value = _result(part, epilogue.terms, _result_at(REDUCTION, i), _codec_at(REDUCTION, i), REDUCTION)
        if REDUCTION.has_alpha:
            value *= epilogue.alpha
        if REDUCTION.has_beta:
            value += epilogue.beta * decode(tl.load(epilogue.results[i] + at, mask), _codec_at(REDUCTION, i))
            tl.debug_barrier()  # threads that share an output must all load it before one stores it
        tl.store(epilogue.results[i] + at, encode(value, _codec_at(REDUCTION, i)), mask)
    if REDUCTION.indexed:
        tl.store(epilogue.indices + at, part[1].to(epilogue.indices.dtype.element_ty), mask)


@triton.jit
def _store_fields(part: tl.tuple, parts: tl.tuple, at: tl.tensor, mask: tl.tensor) -> None:
    for field in tl.static_range(len(parts)):
        tl.store(parts[field] + at, part[field].to(parts[field].dtype.element_ty), mask)


@triton.jit
def finish_split(
    part: tl.tuple,
    at: tl.tensor,
    mask: tl.tensor,
    epilogue: Epilogue,
    parts: tl.tuple,
    part_at: tl.tensor,
    splits: tl.tensor,
    REDUCTION: tl.constexpr,
) -> None:
    """Finish the only split. One of several leaves its partial results in `parts`, at `part_at`."""
    if _result_count(REDUCTION) > 1:  # Triton 3.6 can fail to compile two branches that store the same field
        _store_fields(part, parts, part_at, mask & (splits > 1))
        if splits == 1:
            finish(part, at, mask, epilogue, REDUCTION)
    elif splits == 1:
        finish(part, at, mask, epilogue, REDUCTION)
    else:
        _store_fields(part, parts, part_at, mask)
