"""The Numba kernel of the `slots` variant.

A slot is a value and an extra: the winner's position, or for logsumexp the sum of exp(x - value).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.backends.cpu.elements import decode, encode, inline, overtakes, pointer, truncated_quotient
from tilewright.backends.cpu.runs import next_runs, offsets_at
from tilewright.core.dtypes import DTYPES
from tilewright.ops.reduce.cpu.slots import FROM_PARTS, TO_PARTS

_ADD, _MUL, _MIN, _MAX, _LOGSUMEXP = range(5)
_COMBINES = ("add", "mul", "min", "max", "logsumexp")


@inline
def _merge(slots: Any, at: int, value: Any, extra: Any, rule: Any, ordered: bool) -> None:
    """`ordered` promises that the value's elements come after the slot's."""
    values, extras = slots
    combine, skip_nan, indexed = rule
    old = values[at]
    if combine == _ADD:
        values[at] = old + value
    elif combine == _MUL:
        values[at] = old * value
    elif combine == _LOGSUMEXP:
        ahead, behind = (extras[at], extra) if old >= value else (extra, extras[at])
        values[at] = max(old, value)
        extras[at] = ahead + (behind if behind == np.inf else behind * np.exp(-abs(old - value)))
    else:
        wins = overtakes(value, old, combine == _MAX, skip_nan, False)
        if indexed:
            if not ordered and extra < extras[at]:
                wins = not overtakes(old, value, combine == _MAX, skip_nan, False)
            extras[at] = extra if wins else extras[at]
        values[at] = value if wins else old


@inline
def _fold(slots: Any, at: int, others: Any, other_at: int, count: int, rule: Any) -> None:
    for slot in range(count):
        _merge(slots, at + slot, others[0][other_at + slot], others[1][other_at + slot], rule, False)


@inline
def _clear(slots: Any, at: int, count: int, value: Any) -> None:
    for slot in range(at, at + count):
        slots[0][slot], slots[1][slot] = value, 0


def build(
    op: str,
    prepare: str,
    combine: str,
    neutral_element: float,
    name: str,
    work_name: str,
    extra_name: str,
    scaled_name: str,
    result_name: str,
    index_name: str,
) -> Callable[..., None]:
    work, extra, scaled = (DTYPES[each].numpy.type for each in (work_name, extra_name, scaled_name))
    skip_nan, is_logsumexp = math.isnan(neutral_element), op == "logsumexp"
    neutral = np.finfo(work).min if is_logsumexp else work(neutral_element)
    has_values, indexed, is_float = bool(result_name), bool(index_name), DTYPES[scaled_name].is_float
    rule = (_COMBINES.index(combine), skip_nan, indexed)
    takes_abs, squares, is_avg, is_norm2 = prepare == "abs", prepare == "square", op == "avg", op == "norm2"
    scale_name = "fp64" if is_float else "int64"
    result_name, index_name = result_name or scaled_name, index_name or "int64"

    def reduce_slots(
        first: int,
        last: int,
        numbers: Any,
        x_address: int,
        y_address: int,
        index_address: int,
        values_address: int,
        extras_address: int,
    ) -> None:
        x, y, indices = (
            pointer(x_address, name),
            pointer(y_address, result_name),
            pointer(index_address, index_name),
        )
        parts = (pointer(values_address, work_name), pointer(extras_address, extra_name))
        phase, by_columns, width, steps, splits = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
        steps_per_split, block, count = numbers[5], numbers[6], numbers[7]
        scales, kept = pointer(numbers.ctypes.data + 8 * 9, scale_name), 11
        reduced = next_runs(numbers, kept)
        along = kept if by_columns else reduced
        extent, stride, target_step = numbers[along + 1], numbers[along + 2], numbers[kept + 3]
        pieces, line = (extent + width - 1) // width, numbers[reduced + 1]
        values, extras = np.empty(2 * width, work), np.empty(2 * width, extra)
        # The first `width` slots hold the totals, and the others the sums of the current block.
        slots = (pointer(values.ctypes.data, work_name), pointer(extras.ctypes.data, extra_name))

        def add_element(slot: int, raw: Any, position: int) -> None:
            value = work(decode(raw, name))
            value = work(abs(value) if takes_abs else value * value if squares else value)
            if is_logsumexp:
                finite = abs(value) < np.inf
                term = extra(1) if finite else extra(0) if value < 0 else extra(value)
                _merge(slots, width + slot, value if finite else neutral, term, rule, True)
            else:
                _merge(slots, width + slot, value, extra(position), rule, True)

        for item in range(first, last):
            group, split = divmod(item, splits) if phase == TO_PARTS else (item, 0)
            start = group % pieces * width if by_columns else 0
            source, target = offsets_at(
                numbers, kept, group // pieces * extent + start if by_columns else group
            )
            used = min(width, extent - start)
            _clear(slots, 0, 2 * width, neutral)
            begin = split * steps_per_split
            end = begin if phase == FROM_PARTS else min(steps, begin + steps_per_split)
            position = begin if by_columns else begin // pieces * line + begin % pieces * width
            left = offset = pending = 0
            for step in range(begin, end):
                if left == 0:
                    left, offset = line - position % line, source + offsets_at(numbers, reduced, position)[0]
                length, taken = (used, 1) if by_columns else (min(width, left), min(width, left))
                spread = 0 if by_columns else 1
                if stride == 1:
                    for slot in range(length):
                        add_element(slot, x[offset + slot], position + slot * spread)
                else:
                    for slot in range(length):
                        add_element(slot, x[offset + slot * stride], position + slot * spread)
                position, left, pending = position + taken, left - taken, pending + 1
                offset += taken * numbers[reduced + 2]
                if pending == block or step == end - 1:
                    _fold(slots, 0, slots, width, used, rule)
                    _clear(slots, width, used, neutral)
                    pending = 0

            if phase == TO_PARTS:
                for slot in range(used):
                    parts[0][item * width + slot], parts[1][item * width + slot] = (
                        slots[0][slot],
                        slots[1][slot],
                    )
                continue
            for part in range(splits if phase == FROM_PARTS else 0):
                _fold(slots, 0, parts, (group * splits + part) * width, used, rule)
            while used > 1 and not by_columns:
                half = used // 2
                used -= half
                _fold(slots, 0, slots, used, half, rule)
            for slot in range(used):
                at = target + slot * target_step
                if indexed:
                    indices[at] = slots[1][slot]
                if has_values:
                    total = scaled(slots[0][slot])
                    if is_avg and is_float:
                        total = scaled(total / scaled(count))
                    elif is_avg:
                        total = scaled(truncated_quotient(np.int64(total), count))
                    elif is_norm2:
                        total = scaled(math.sqrt(total))
                    elif is_logsumexp:
                        total = scaled(total + np.log(slots[1][slot]))
                    total = scaled(total * scaled(scales[0]))
                    if scales[1] != 0:
                        total = scaled(total + scaled(scales[1]) * scaled(decode(y[at], result_name)))
                    y[at] = encode(total, result_name)
        values[0], extras[0] = neutral, 0  # keeps both arrays alive while their addresses are in use

    return reduce_slots
