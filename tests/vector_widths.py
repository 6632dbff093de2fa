"""Runs sample CPU kernels beside unmapped pages, where a stray load or store ends the process.

    python tests/vector_widths.py FEATURES

The kernels are written as for a processor with those features. LLVM fits them to the one that is here.
"""

import ctypes
import mmap
import sys

import numpy as np
from support import Machine, assert_same, sample

import tilewright as tw
from tilewright.backends.cpu import entry
from tilewright.backends.cpu.host import host
from tilewright.ops.transpose.cpu import blocks

SHAPE = (2, 3, 21, 37)
SAMPLES = [
    (tw.max_pool, "bf16", (3, 2, 1), {"return_indices": True}),
    (tw.avg_pool, "fp16", (3, 1, 1), {}),
    (tw.min_pool, "fp8_e4m3", (2,), {"layout": "NHWC"}),
    (tw.pool_backward, "fp16", ("avg", (21, 37), 3, 1, 1), {}),
    (tw.pool_backward, "fp64", ("avg", (42, 74), 3, 2, 1), {}),
    (tw.transpose, "int16", ((0, 1, 3, 2),), {}),
    (tw.transpose, "uint8", ((0, 2, 3, 1),), {}),
    (tw.reduce, "fp16", ("avg", (0, 2)), {}),
    (tw.argmax, "bf16", (3,), {}),
]


def fenced(array, at_end):
    """A copy that touches an unmapped page with its first or its last byte."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + at_end * (room - array.nbytes)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check(fn, x, *args, **kwargs):
    wanted = Machine(host()).check(fn, x, *args, **kwargs)
    for at_end in (False, True):
        outputs = tuple(fenced(np.zeros_like(each), at_end) for each in wanted)
        fn(fenced(x, at_end), *args, **kwargs, out=outputs if len(outputs) > 1 else outputs[0])
        for pair in zip(outputs, wanted, strict=True):
            assert_same(*pair)


if __name__ == "__main__":
    emit = entry.emit
    entry.emit = lambda module, _, spec: emit(module, sys.argv[1], spec)
    for fn, dtype, args, kwargs in SAMPLES:
        check(fn, sample(SHAPE, dtype, special=0.01), *args, **kwargs)
    check(tw.max_pool, sample((2, 37, 4, 4), "fp32"), 2, return_indices=True)
    blocks._MIN_STREAMED_BYTES = 0
    check(tw.transpose, sample((301, 131), "int16"))
    print("passed")
