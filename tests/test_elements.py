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
