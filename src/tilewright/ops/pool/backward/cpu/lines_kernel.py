"""The Numba kernel of the gradient's `lines` variant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.backends.cpu.elements import decode, encode, pointer
from tilewright.ops.pool.cpu.windows import tap_and_count, taps_between, window_at, windows_over


def build(name: str, work_name: str, index_name: str) -> Callable[..., None]:
    work, work_storage = np.dtype(work_name).type, work_name.replace("float", "fp")
    indexed, index_name = bool(index_name), index_name or "int32"

    def pool_backward_lines(
        first: int, last: int, numbers: Any, dy_address: int, index_address: int, dx_address: int
    ) -> None:
        dy, dx, indices = (
            pointer(dy_address, name),
            pointer(dx_address, name),
            pointer(index_address, index_name),
        )
        yn, yc, yd, yh, yw, kn, kc, kd, kh, kw, xn, xc, xd, xh, xw = numbers[:15]
        step_n, step_c, step_d, step_h, step_w = numbers[15:20]
        depth, height, width = numbers[20:28], numbers[28:36], numbers[36:44]
        size_w, out_w, window_w, stride_w, dilation_w, left_w, low_w, high_w = width
        channels, most_inner, tile, divisor, tap_indices = numbers[44:]
        line = np.empty((tile + 1) * most_inner, work)
        # The sums come first, then one window's gradients.
        sums, shares = pointer(line.ctypes.data, work_storage), tile * most_inner
        tiles, chunks = (size_w + tile - 1) // tile, (channels + most_inner - 1) // most_inner

        for item in range(first, last):
            rest, tile_number = divmod(item, tiles)
            rest, h = divmod(rest, height[0])
            rest, d = divmod(rest, depth[0])
            n, chunk = divmod(rest, chunks)
            c0, w0 = chunk * most_inner, tile_number * tile
            inner, columns = min(most_inner, channels - c0), min(tile, size_w - w0)
            for at in range(columns * inner):
                sums[at] = 0
            for od in range(*windows_over(d, d, depth)):
                tap_d, count_d = tap_and_count(d, od, depth)
                for oh in range(*windows_over(h, h, height)):
                    tap_h, count_h = tap_and_count(h, oh, height)
                    if tap_d < 0 or tap_h < 0:
                        continue
                    row, keys = n * yn + c0 * yc + od * yd + oh * yh, n * kn + c0 * kc + od * kd + oh * kh
                    position = n * step_n + c0 * step_c + d * step_d + h * step_h
                    for ow in range(*windows_over(w0, w0 + columns - 1, width)):
                        start, taps = window_at(ow, size_w, out_w, window_w, stride_w, left_w)
                        for c in range(inner):
                            sums[shares + c] = decode(dy[row + ow * yw + c * yc], name)
                        if not indexed:
                            low, high = taps_between(start, low_w, high_w, taps, dilation_w)
                            count = work(divisor or max(count_d * count_h * (high - low), 1))
                            for c in range(inner):
                                sums[shares + c] /= count
                        for tap in range(*taps_between(start, w0, w0 + columns, taps, dilation_w)):
                            w = start + tap * dilation_w
                            number = (tap_d * height[2] + tap_h) * window_w + tap
                            wanted = number if tap_indices else position + w * step_w
                            for c in range(inner):
                                wins = not indexed or indices[keys + ow * kw + c * kc] == wanted + c * step_c
                                sums[(w - w0) * inner + c] += sums[shares + c] if wins else work(0)
            row = n * xn + c0 * xc + d * xd + h * xh + w0 * xw
            for w in range(columns):
                for c in range(inner):
                    dx[row + w * xw + c] = encode(sums[w * inner + c], name)
        line[0] = 0  # keeps the array alive while its address is in use

    return pool_backward_lines
