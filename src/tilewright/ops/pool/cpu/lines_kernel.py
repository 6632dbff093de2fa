"""The Numba kernel of the `lines` variant. Every inner loop runs over neighbours in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.backends.cpu.elements import decode, encode, inline, overtakes, pointer, truncated_quotient
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool.cpu.windows import taps_between, window_at


@inline
def _merge(into: Any, at: int, value: Any, tap: Any, rule: Any, ordered: bool) -> None:
    """Merge one (value, tap) into slot `at`. `ordered` promises that it comes after the slot's taps."""
    values, taps = into
    adds, is_max, skip_nan, indexed = rule
    old = values[at]
    if adds:
        values[at] = old + value
        return
    wins = overtakes(value, old, is_max, skip_nan, True)
    if indexed:
        if not ordered:
            wins = wins if taps[at] <= tap else not overtakes(old, value, is_max, skip_nan, True)
        taps[at] = tap if wins else taps[at]
    values[at] = value if wins else old


@inline
def _raised(value: Any, power: float) -> Any:
    """|value| ** power."""
    size = abs(value)
    return size if power == 1 else size * size if power == 2 else np.float64(size) ** power


def build(
    op: str, name: str, work_name: str, skip_nan: int, index_name: str, power: float
) -> Callable[..., None]:
    dtype, work = DTYPES[name], np.dtype(work_name).type
    work_storage = work_name.replace("float", "fp")
    is_avg, is_float, indexed = op == "avg", dtype.is_float, bool(index_name)
    adds = is_avg or power > 0
    skip_nan, root = skip_nan and not adds, 1 / (power or 1)
    rule = (adds, op == "max", bool(skip_nan), indexed)
    identity = work(0 if adds else dtype.lowest if op == "max" else dtype.highest)
    neutral = work(np.nan) if skip_nan else identity
    index_name = index_name or "int32"

    def pool_lines(
        first: int, last: int, numbers: Any, x_address: int, y_address: int, index_address: int
    ) -> None:
        x, y, indices = pointer(x_address, name), pointer(y_address, name), pointer(index_address, index_name)
        xn, xc, xd, xh, xw, yn, yc, yd, yh, yw, step_n, step_c, step_d, step_h, step_w = numbers[:15]
        size_d, out_d, window_d, stride_d, dilation_d, left_d, low_d, high_d = numbers[15:23]
        size_h, out_h, window_h, stride_h, dilation_h, left_h, low_h, high_h = numbers[23:31]
        size_w, out_w, window_w, stride_w, dilation_w, left_w, low_w, high_w = numbers[31:39]
        channels, most_inner, tile, most_columns, divisor, tap_indices = numbers[39:]
        line_size = most_columns * most_inner
        values = np.empty(line_size + tile * most_inner, work)
        taps = np.zeros(values.size if indexed else 1, np.int32)
        # Slots below line_size hold the line; the others hold the outputs.
        slots = (pointer(values.ctypes.data, work_storage), pointer(taps.ctypes.data, "int32"))
        tiles, chunks = (out_w + tile - 1) // tile, (channels + most_inner - 1) // most_inner

        for item in range(first, last):
            rest, tile_number = divmod(item, tiles)
            rest, oh = divmod(rest, out_h)
            rest, od = divmod(rest, out_d)
            n, chunk = divmod(rest, chunks)
            c0, ow0 = chunk * most_inner, tile_number * tile
            inner, outputs = min(most_inner, channels - c0), min(tile, out_w - ow0)
            d0, taps_d = window_at(od, size_d, out_d, window_d, stride_d, left_d)
            h0, taps_h = window_at(oh, size_h, out_h, window_h, stride_h, left_h)
            w0, _ = window_at(ow0, size_w, out_w, window_w, stride_w, left_w)
            start, taps_w = window_at(ow0 + outputs - 1, size_w, out_w, window_w, stride_w, left_w)
            w_first = max(w0, 0)
            columns = max(0, min(size_w, start + (taps_w - 1) * dilation_w + 1) - w_first)
            kd_first, kd_end = taps_between(d0, 0, size_d, taps_d, dilation_d)
            kh_first, kh_end = taps_between(h0, 0, size_h, taps_h, dilation_h)
            for at in range(columns * inner):
                slots[0][at] = neutral
            for at in range(line_size, line_size + outputs * inner):
                slots[0][at] = neutral

            for kd in range(kd_first, kd_end):
                for kh in range(kh_first, kh_end):
                    row = (
                        n * xn
                        + c0 * xc
                        + (d0 + kd * dilation_d) * xd
                        + (h0 + kh * dilation_h) * xh
                        + w_first * xw
                    )
                    tap = np.int32((kd * window_h + kh) * window_w)
                    if xw == inner and (xc == 1 or inner == 1):
                        for at in range(columns * inner):
                            value = work(decode(x[row + at], name))
                            _merge(
                                slots, at, work(_raised(value, power)) if power else value, tap, rule, True
                            )
                    else:
                        for w in range(columns):
                            for c in range(inner):
                                value = work(decode(x[row + w * xw + c * xc], name))
                                _merge(
                                    slots,
                                    w * inner + c,
                                    work(_raised(value, power)) if power else value,
                                    tap,
                                    rule,
                                    True,
                                )

            if inner == 1 and window_w <= outputs and stride_w:
                for kw in range(window_w):
                    start = w0 + kw * dilation_w
                    o_first, o_end = taps_between(start, 0, size_w, outputs, stride_w)
                    for o in range(o_first, o_end):
                        at = start - w_first + o * stride_w
                        tap = np.int32(slots[1][at] + kw if indexed else 0)
                        _merge(slots, line_size + o, slots[0][at], tap, rule, False)
            else:
                for o in range(outputs):
                    start, taps_w = window_at(ow0 + o, size_w, out_w, window_w, stride_w, left_w)
                    kw_first, kw_end = taps_between(start, 0, size_w, taps_w, dilation_w)
                    for kw in range(kw_first, kw_end):
                        column = (start + kw * dilation_w - w_first) * inner
                        for c in range(inner):
                            tap = np.int32(slots[1][column + c] + kw if indexed else 0)
                            _merge(slots, line_size + o * inner + c, slots[0][column + c], tap, rule, False)

            first_d, end_d = taps_between(d0, low_d, high_d, taps_d, dilation_d)
            first_h, end_h = taps_between(h0, low_h, high_h, taps_h, dilation_h)
            row = n * yn + c0 * yc + od * yd + oh * yh + ow0 * yw
            for o in range(outputs if adds or indexed or skip_nan else 0):
                start, taps_w = window_at(ow0 + o, size_w, out_w, window_w, stride_w, left_w)
                first_w, end_w = taps_between(start, low_w, high_w, taps_w, dilation_w)
                count = (end_d - first_d) * (end_h - first_h) * (end_w - first_w)
                for c in range(inner):
                    at = line_size + o * inner + c
                    value = slots[0][at]
                    if power:
                        slots[0][at] = _raised(value, root)
                    elif is_avg and is_float:
                        slots[0][at] = value / work(divisor or max(count, 1))
                    elif is_avg:
                        slots[0][at] = truncated_quotient(value, divisor or max(count, 1))
                    elif count == 0:
                        slots[0][at] = identity
                    if indexed:
                        # Nothing beat the slot's first value, so the first real tap wins.
                        unbeaten = value != value if skip_nan else value == neutral
                        index = (
                            (first_d * window_h + first_h) * window_w + first_w if unbeaten else slots[1][at]
                        )
                        if not tap_indices:
                            tap_row, tap_w = divmod(np.uint32(index), np.uint32(window_w))
                            tap_d, tap_h = divmod(np.uint32(tap_row), np.uint32(window_h))
                            index = n * step_n + (c0 + c) * step_c + (d0 + tap_d * dilation_d) * step_d
                            index += (h0 + tap_h * dilation_h) * step_h + (
                                start + tap_w * dilation_w
                            ) * step_w
                        indices[row + o * yw + c * yc] = index if count else -1
            if yw == inner:
                for at in range(outputs * inner):
                    y[row + at] = encode(slots[0][line_size + at], name)
            else:
                for o in range(outputs):
                    for c in range(inner):
                        y[row + o * yw + c] = encode(slots[0][line_size + o * inner + c], name)
        values[0], taps[0] = identity, 0  # keeps both arrays alive while their addresses are in use

    return pool_lines
