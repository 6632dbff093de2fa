"""The comparison that every check relies on must itself be able to fail."""

import numpy as np
import pytest
from support import sample

from tilewright.core.dtypes import DTYPES
from tilewright.core.op import Expected
from tilewright.engine.verify import first_mismatch, poison


def wrong(got, *expected, **options):
    return first_mismatch([np.asarray(got)], [Expected("value", *map(np.asarray, expected), **options)])


def test_names_the_first_wrong_coordinate_and_counts_all():
    wanted = np.zeros((3, 1 << 18), np.int8)
    got = wanted.copy()
    got[1, 7] = got[2, 0] = 1
    mismatch = wrong(got, wanted)
    assert (mismatch.coordinate, mismatch.count) == ((1, 7), 2)


def test_nan_equals_only_nan():
    assert not wrong([np.nan], [-np.nan])
    assert wrong([np.nan], [1.0], [np.inf])
    assert wrong([1.0], [np.nan], [np.inf])


def test_signed_zeros_differ_only_on_request():
    assert not wrong([0.0], [-0.0])
    assert wrong([0.0], [-0.0], signed_zeros=True)


def test_tolerance_allows_the_rounding_and_no_more():
    one, above = np.float16([1]), np.nextafter(np.float16([1]), 2)
    assert not wrong(one, [1.0001], [1e-6])
    assert wrong(above, [1.0001], [1e-6])


def test_wrong_shape():
    assert "shape" in str(wrong(np.zeros((2, 1)), np.zeros(2)))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_poison_is_wrong_everywhere(dtype):
    expected = Expected("value", sample((200,), dtype, special=0.5))
    assert first_mismatch([poison(expected, dtype.numpy)], [expected]).count == 200
