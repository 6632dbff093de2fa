"""Triton helpers for means and variances that do not cancel.

Moments are a tuple (count, pivot, sum of x - pivot, sum of (x - pivot)^2). The pivot follows the mean, so the
sums stay small even for data far from zero. The first sum keeps what the pivot loses to rounding.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.ops.norm.gpu.arguments import NormNumbers, NormPointers
from tilewright.ops.norm.gpu.formulas import inverse_deviation, load_parameter, store_parameter


@triton.jit
def zeros(ROWS: tl.constexpr, COLUMNS: tl.constexpr, NORM: tl.constexpr) -> tl.tensor:
    return tl.zeros((ROWS, COLUMNS), type_named(NORM.data.work))


@triton.jit
def move_pivot(moments: tl.tuple, new_pivot: tl.tensor) -> tl.tuple:
    """The two sums around another pivot."""
    count, pivot, linear, square = moments
    step = new_pivot - pivot
    moved = linear - count * step
    return moved, square - step * (linear + moved)


@triton.jit
def recentre(moments: tl.tuple) -> tl.tuple:
    """The same moments, with the pivot at their mean."""
    count, pivot, linear, _ = moments
    mean = pivot + linear * (1.0 / tl.maximum(count, 1.0))
    linear, square = move_pivot(moments, mean)
    return count, mean, linear, square


@triton.jit
def merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """The moments of two sets together. An empty set has zeros."""
    count = a[0] + b[0]
    pivot = a[1] + (b[1] - a[1]) * (b[0] / tl.maximum(count, 1.0))
    linear_a, square_a = move_pivot(a, pivot)
    linear_b, square_b = move_pivot(b, pivot)
    return count, pivot, linear_a + linear_b, square_a + square_b


@triton.jit
def rounded_product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """A product to sum across threads. If it fused with the first addition, their sums would differ."""
    return tl.fma(a, b, 0.0)


@triton.jit
def sum_rows(first: tl.tensor, second: tl.tensor) -> tl.tuple:
    """The sums of two blocks down their columns."""
    return tl.sum(first, 0, keep_dims=True), tl.sum(second, 0, keep_dims=True)


@triton.jit
def merge_rows(moments: tl.tuple) -> tl.tuple:
    """Merge a block of moments down its columns."""
    count, total = sum_rows(moments[0], rounded_product(moments[0], moments[1]))
    pivot = total / tl.maximum(count, 1.0)
    linear, square = move_pivot(moments, pivot)
    linear, square = sum_rows(linear, square)
    return count, pivot, linear, square


@triton.jit
def finish_statistics(
    at: NormPointers,
    numbers: NormNumbers,
    cohort: tl.tensor,
    mask: tl.tensor,
    moments: tl.tuple,
    NORM: tl.constexpr,
) -> tl.tuple:
    """The mean and the rstd of whole cohorts. It also stores them, and updates the running statistics."""
    _, pivot, linear, square = moments
    shift = linear / numbers.cohort_size
    variance = square / numbers.cohort_size - shift * shift
    variance = tl.where(variance < 0, 0.0, variance)
    mean = tl.where(variance == variance, pivot + shift, variance)  # an infinity makes both NaN
    rstd = inverse_deviation(variance, numbers)
    if NORM.writes_statistics:
        tl.store(at.mean + cohort, mean, mask)
        tl.store(at.rstd + cohort, rstd, mask)
    if NORM.updates_running:
        kept = 1.0 - numbers.momentum
        new_mean = kept * load_parameter(at.running_mean + cohort, mask, NORM) + numbers.momentum * mean
        new_variance = kept * load_parameter(at.running_var + cohort, mask, NORM)
        new_variance += numbers.momentum * (variance * numbers.unbias)
        tl.debug_barrier()  # several threads hold each value, and all must read it before one writes it
        store_parameter(at.running_mean + cohort, new_mean, mask, NORM)
        store_parameter(at.running_var + cohort, new_variance, mask, NORM)
    return mean, rstd
