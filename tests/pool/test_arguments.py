"""Wrong arguments raise before any launch, and the message names the cause."""

import numpy as np
import pytest

import tilewright as tw

X = np.zeros((2, 3, 8, 8), np.float32)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"window": 0}, ValueError, "window=0"),
        ({"window": 2.0}, TypeError, "window=2.0"),
        ({"window": True}, TypeError, "window=True"),
        ({"window": (2, 2, 2)}, ValueError, "3 entries for 2 spatial axes"),
        ({"window": 9}, ValueError, "leaves no output"),
        ({"window": 10**30}, ValueError, "out of range"),
        ({"stride": -1}, ValueError, "stride=-1"),
        ({"dilation": 0}, ValueError, "dilation=0"),
        ({"padding": -1}, ValueError, "padding=-1"),
        ({"padding": "sane"}, ValueError, "did you mean 'same'"),
        ({"padding": [(1, 2, 3), 0]}, ValueError, "(left, right) pair"),
        ({"padding": 2**30}, ValueError, "the limit is 2^48"),
        ({"layout": "NCDHW"}, ValueError, "names 5 axes"),
        ({"layout": "channel_last"}, ValueError, "did you mean 'channels_last'"),
        ({"ceil_mode": "yes"}, TypeError, "ceil_mode='yes'"),
        ({"index_mode": "global"}, ValueError, "index_mode='global'"),
        ({"return_indices": True, "index_dtype": "uint8"}, ValueError, "not a signed integer"),
        ({"return_indices": True, "index_dtype": "int8", "index_mode": "flat"}, ValueError, "position, 383"),
        ({"config": "pool_fastest"}, ValueError, "names no pool instance"),
        ({"config": {"tile_hh": 2}}, ValueError, "did you mean 'tile_h'"),
        ({"config": {"variant": "rows", "vector": 3}}, ValueError, "vector=3"),
        ({"config": "pool_tile_128x1_1x1_2x1"}, ValueError, "it is a GPU kernel"),
        ({"config": 3}, TypeError, "config=3"),
    ],
)
def test_bad_option(options, kind, words):
    with pytest.raises(kind) as raised:
        tw.max_pool(X, **{"window": 2} | options)
    assert isinstance(raised.value, tw.TilewrightError)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        ([[[1.0, 2.0]]], "builtins.list"),
        (X[0, 0], "needs a batch axis"),
        (X[:, :, :0], "empty spatial axis"),
        (X.astype(np.complex64), "complex64"),
        (X.astype(bool), "bool"),
        (X.astype(object), "object"),
        (np.ma.masked_array(X), "masked array"),
    ],
)
def test_bad_input(x, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.avg_pool(x, 2)


def test_zero_divisor():
    with pytest.raises(tw.ArgumentError, match="divisor=0"):
        tw.avg_pool(X, 2, divisor=0)


def test_a_cached_call_does_not_excuse_an_equal_argument_of_the_wrong_type():
    tw.max_pool(X, 1)
    for window in (1.0, True):
        with pytest.raises(tw.ArgumentTypeError):
            tw.max_pool(X, window)


def test_numpy_integers_lists_and_any_case_work():
    wanted = tw.max_pool(X, (2, 4)).shape
    assert tw.max_pool(X, [np.int64(2), 4], layout="nchw").shape == wanted
    assert tw.max_pool(X, np.array([2, 4])).shape == wanted
    assert tw.max_pool(X, np.array([4, 2])).shape != wanted
