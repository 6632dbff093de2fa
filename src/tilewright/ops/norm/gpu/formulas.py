"""Triton helpers for the norms' elementwise arithmetic, and for their operands.

In the backward pass, dz is the gradient before the activation, and `centred` is x - mean.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import decode, encode, type_named
from tilewright.backends.gpu.lanes import as_constexpr
from tilewright.ops.norm.gpu.arguments import NormNumbers, NormPointers


@triton.jit
def program_number(numbers: NormNumbers) -> tl.tensor:
    """The program's number, in the launch's type for offsets."""
    return tl.program_id(0).to(numbers.channels.dtype)


@triton.jit
def load_data(
    at: NormPointers, offsets: tl.tensor, mask: tl.tensor, IS_LAST_USE: tl.constexpr, NORM: tl.constexpr
) -> tl.tuple:
    """x and dy, as they are stored. The forward pass gets x twice."""
    # Lines that are done with should leave the cache before those that wait for their second read.
    POLICY: tl.constexpr = "evict_first" if IS_LAST_USE else ""
    x = tl.load(at.x + offsets, mask, 0, eviction_policy=POLICY)
    if NORM.is_backward:
        dy = tl.load(at.dy + offsets, mask, 0, eviction_policy=POLICY)
    else:
        dy = x
    return x, dy


@triton.jit
def to_work(raw: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
    return decode(raw, as_constexpr(NORM.data))


@triton.jit
def load_parameter(pointers: tl.tensor, mask: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
    raw = tl.load(pointers, mask, 0)
    if raw.dtype.is_int():
        value = decode(raw, as_constexpr(NORM.bf16))
    else:
        value = raw.to(type_named(NORM.data.work))
    return value


@triton.jit
def store_parameter(pointers: tl.tensor, value: tl.tensor, mask: tl.tensor, NORM: tl.constexpr) -> None:
    if pointers.dtype.element_ty.is_int():
        tl.store(pointers, encode(value, as_constexpr(NORM.bf16)), mask)
    else:
        tl.store(pointers, value.to(pointers.dtype.element_ty), mask)


@triton.jit
def inverse_deviation(variance: tl.tensor, numbers: NormNumbers) -> tl.tensor:
    if variance.dtype.is_fp64():
        rstd = 1.0 / tl.sqrt(variance + numbers.eps)
    else:
        rstd = tl.rsqrt(variance + numbers.eps)
    return rstd


@triton.jit
def load_statistics(
    at: NormPointers, numbers: NormNumbers, cohort: tl.tensor, mask: tl.tensor, NORM: tl.constexpr
) -> tl.tuple:
    """The mean and the rstd of these cohorts."""
    if NORM.reads_running:
        mean = load_parameter(at.running_mean + cohort, mask, NORM)
        rstd = inverse_deviation(load_parameter(at.running_var + cohort, mask, NORM), numbers)
    else:
        mean = tl.load(at.mean + cohort, mask, 0)
        rstd = tl.load(at.rstd + cohort, mask, 0)
    return mean, rstd


@triton.jit
def load_affine(at: NormPointers, channel: tl.tensor, mask: tl.tensor, NORM: tl.constexpr) -> tl.tuple:
    """The weight and the bias of these channels."""
    if NORM.has_weight:
        weight = load_parameter(at.weight + channel, mask, NORM)
    else:
        weight = tl.full(channel.shape, 1, type_named(NORM.data.work))
    if NORM.has_bias:
        bias = load_parameter(at.bias + channel, mask, NORM)
    else:
        bias = tl.zeros(channel.shape, type_named(NORM.data.work))
    return weight, bias


@triton.jit
def load_coefficients(
    at: NormPointers,
    numbers: NormNumbers,
    cohort: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    NORM: tl.constexpr,
) -> tl.tuple:
    """The coefficients (mean, rstd, weight, bias)."""
    mean, rstd = load_statistics(at, numbers, cohort, mask, NORM)
    weight, bias = load_affine(at, channel, mask, NORM)
    return mean, rstd, weight, bias


@triton.jit
def load_averages(
    at: NormPointers, numbers: NormNumbers, cohort: tl.tensor, mask: tl.tensor, NORM: tl.constexpr
) -> tl.tuple:
    """The two averages of these cohorts. Only training's backward pass has any."""
    averages = ()
    if NORM.is_backward and NORM.training:
        first = at.averages + cohort
        averages = (tl.load(first, mask, 0), tl.load(first + numbers.cohorts, mask, 0))
    return averages


@triton.jit
def _sigmoid(z: tl.tensor) -> tl.tensor:
    return 1.0 / (1.0 + tl.exp(-z))


@triton.jit
def gradient_terms(data: tl.tuple, coefficients: tl.tuple, NORM: tl.constexpr) -> tl.tuple:
    """dz and `centred`."""
    mean, rstd, weight, bias = coefficients
    centred = to_work(data[0], NORM) - mean
    dz = to_work(data[1], NORM)
    if NORM.activation == "relu":
        dz = tl.where(centred * (rstd * weight) + bias <= 0, 0.0, dz)
    elif NORM.activation == "silu":
        z = centred * (rstd * weight) + bias
        sigmoid = _sigmoid(z)
        dz *= sigmoid * (1.0 + z * (1.0 - sigmoid))
    return dz, centred


@triton.jit
def store_result(
    at: NormPointers,
    offsets: tl.tensor,
    mask: tl.tensor,
    data: tl.tuple,
    coefficients: tl.tuple,
    averages: tl.tuple,
    NORM: tl.constexpr,
) -> None:
    """Compute y or dx, and store it."""
    mean, rstd, weight, bias = coefficients
    if NORM.is_backward:
        dz, centred = gradient_terms(data, coefficients, NORM)
        if NORM.training:
            result = dz * (rstd * weight) - rstd * averages[0] - centred * (rstd * averages[1] * rstd)
        else:
            result = dz * (rstd * weight)
    else:
        # Subtracting the mean first costs one instruction, and keeps data far from zero exact.
        result = (to_work(data[0], NORM) - mean) * (rstd * weight) + bias
        if NORM.activation == "relu":
            result = tl.where(result < 0, 0.0, result)
        elif NORM.activation == "silu":
            result *= _sigmoid(result)
    tl.store(at.result + offsets, encode(result, as_constexpr(NORM.data)), mask)


@triton.jit
def store_parameter_gradients(
    at: NormPointers,
    channel: tl.tensor,
    mask: tl.tensor,
    dbias: tl.tensor,
    dweight: tl.tensor,
    NORM: tl.constexpr,
) -> None:
    if NORM.has_dbias:
        store_parameter(at.dbias + channel, dbias, mask, NORM)
    if NORM.has_dweight:
        store_parameter(at.dweight + channel, dweight, mask, NORM)


@triton.jit
def save_running_statistics(at: NormPointers, numbers: NormNumbers, NORM: tl.constexpr) -> None:
    """In inference, write the outputs `mean` and `rstd` if there are any. The first programs do it."""
    if NORM.reads_running and NORM.writes_statistics:
        for first in range(
            program_number(numbers).to(tl.int64) * 128,
            numbers.channels,
            tl.num_programs(0).to(tl.int64) * 128,
        ):
            channel = first + tl.arange(0, 128)
            mask = channel < numbers.channels
            mean, rstd = load_statistics(at, numbers, channel, mask, NORM)
            tl.store(at.mean + channel, mean, mask)
            tl.store(at.rstd + channel, rstd, mask)
