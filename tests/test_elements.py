"""Every bit pattern of the small float types, and rounding between them, on each back end."""

import numpy as np
import pytest
from support import assert_same

import tilewright as tw
from tilewright.core.dtypes import FLOATS

SMALL_FLOATS = [dtype for dtype in FLOATS if dtype.itemsize < 4]


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_neighbours_average_to_the_nearest_even(machine, dtype):
    step = 257 if dtype.itemsize == 2 and machine.device.kind == "interpret" else 1
    bits = np.arange(0, 256**dtype.itemsize, step)
    pairs = np.stack([bits, bits, bits, bits + 1], -1).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    x = pairs.reshape(1, 1, -1)
    wide = x.astype(np.float32).reshape(-1, 2)
    with np.errstate(over="ignore"):
        wanted = dtype.cast((wide[:, 0] + wide[:, 1]) / 2)
    assert_same(machine.run(tw.avg_pool, x, 2).ravel(), wanted)


@pytest.mark.slow_except(indexed=[False])
@pytest.mark.parametrize("dtype", [dtype for dtype in SMALL_FLOATS if dtype.itemsize == 1], ids=str)
@pytest.mark.parametrize("indexed", [False, True])
def test_every_code_is_ranked_and_kept(machine, dtype, indexed):
    """Each code meets itself and another, in both halves of a word."""
    codes = np.arange(257, dtype=np.int64).astype(np.uint8)
    pairs = np.stack([np.tile(codes, 2), np.concatenate([codes, codes * 37 + 11])], -1).view(dtype.numpy)
    machine.check(tw.max_pool, pairs.reshape(1, 1, -1), 2, return_indices=indexed)
    machine.check(tw.reduce, pairs, op="min", axis=1, return_indices=indexed)
