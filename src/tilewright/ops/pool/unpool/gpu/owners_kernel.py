"""The kernel of the `owners` variant. An owner is the number of a value within its group, or -1."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide, offset_of
from tilewright.core.program import Divider
from tilewright.ops.pool.unpool.gpu.owners import GroupDigits


@triton.jit
def _split(number: tl.tensor, fastest: Divider, members: Divider) -> tl.tuple:
    """The group and the member that an element's number in memory order stands for."""
    rest, channel = divide(number, fastest)
    outer, member = divide(rest, members)
    return outer * fastest.value + channel, member


@triton.jit
def _offset(group: tl.tensor, member: tl.tensor, digits: GroupDigits) -> tl.tensor:
    return offset_of(group, digits.group) + offset_of(member, digits.member)


@triton.jit
def unpool(
    flag: tl.tensor,
    values: tl.tensor,
    result: tl.tensor,
    indices: tl.tensor,
    owners: tl.tensor,
    value_digits: GroupDigits,
    result_digits: GroupDigits,
    index_digits: GroupDigits,
    fastest: Divider,
    group_values: Divider,
    places: Divider,
    vectors: tl.tensor,
    STAGE: tl.constexpr,
    VECTOR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One of the three stages. It covers `vectors` x VECTOR elements, which tells Triton their alignment."""
    end = vectors * VECTOR
    if flag is not None:
        end *= tl.load(flag)
    for block in range(tl.program_id(0).to(end.dtype), tl.cdiv(end, BLOCK), tl.num_programs(0)):
        number = block * BLOCK + tl.arange(0, BLOCK)
        ok = number < vectors * VECTOR
        if STAGE == "clear":
            tl.store(owners + number, -1, ok)
        elif STAGE == "bid":
            group, member = _split(number, fastest, group_values)
            place = tl.load(indices + _offset(group, member, index_digits), ok, 0).to(tl.int64)
            ok = ok & (place >= 0) & (place < places.value)
            place = tl.where(ok, place, 0).to(number.dtype)
            tl.atomic_max(owners + _offset(group, place, result_digits), member, ok, sem="relaxed")
        else:
            group, _ = _split(number, fastest, places)
            owner = tl.load(owners + number, ok, -1)
            value = tl.load(values + _offset(group, tl.maximum(owner, 0), value_digits), owner >= 0, 0)
            tl.store(result + number, value, ok)
