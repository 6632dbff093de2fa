"""The reference against outside judges: PyTorch in fp64, and ONNX's node tests."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import reference, sample

import tilewright as tw

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@st.composite
def geometries(draw):
    rank = draw(st.integers(1, 3))

    def per_axis(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    window = per_axis(1, 4)
    padding = [draw(st.integers(0, taps // 2)) for taps in window]
    return (2, 3, *per_axis(4, 9)), window, per_axis(1, 3), padding, per_axis(1, 2), draw(st.booleans())


@seeded
@given(geometries(), st.integers(0, 999), st.sampled_from([1, -1]))
def test_max_and_min_match_pytorch(geometry, seed, sign):
    shape, window, stride, padding, dilation, ceil_mode = geometry
    assume(all((k - 1) * d < size for k, d, size in zip(window, dilation, shape[2:], strict=True)))
    x = sample(shape, "fp64", seed)
    pool = getattr(torch.nn.functional, f"max_pool{len(window)}d")
    wanted = pool(torch.from_numpy(sign * x), window, stride, padding, dilation, ceil_mode, True)
    fn = tw.max_pool if sign == 1 else tw.min_pool
    values, indices = reference(
        fn, x, window, stride, padding, dilation, ceil_mode=ceil_mode, return_indices=True
    )
    np.testing.assert_array_equal(values, sign * wanted[0].numpy())
    np.testing.assert_array_equal(indices, wanted[1].numpy())
    (alone,) = reference(fn, x, window, stride, padding, dilation, ceil_mode=ceil_mode)
    np.testing.assert_array_equal(alone, values)


@seeded
@given(geometries(), st.integers(0, 999), st.booleans(), st.sampled_from([None, None, 7, -2]))
def test_average_matches_pytorch(geometry, seed, include_pad, divisor):
    shape, window, stride, padding, _, ceil_mode = geometry
    assume(divisor is None or len(window) > 1)
    x = sample(shape, "fp64", seed, special=0.02)
    pool = getattr(torch.nn.functional, f"avg_pool{len(window)}d")
    wanted = pool(
        torch.from_numpy(x), window, stride, padding, ceil_mode, include_pad, *[divisor] * bool(divisor)
    )
    options = {"ceil_mode": ceil_mode, "count_include_pad": include_pad, "divisor": divisor}
    (got,) = reference(tw.avg_pool, x, window, stride, padding, **options)
    np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(
    ("layout", "mode", "wanted"),
    [
        ("NCW", "plane", [[[1, 2], [0, 3]]]),
        ("NCW", "flat", [[[1, 2], [4, 7]]]),
        ("NCW", "window", [[[1, 0], [0, 1]]]),
        ("NWC", "plane", [[[1, 0], [2, 3]]]),
        ("NWC", "flat", [[[2, 1], [4, 7]]]),
    ],
)
def test_index_modes_by_hand(layout, mode, wanted):
    x = np.array([[[1, 5, 7, 2], [9, 3, 4, 8]]])
    x = x if layout == "NCW" else x.transpose(0, 2, 1)
    assert (
        reference(tw.max_pool, x, 2, layout=layout, return_indices=True, index_mode=mode)[1].tolist()
        == wanted
    )


def test_indices_of_one_large_plane():
    x = sample((1, 1, 200, 200), special=0)
    wanted = torch.nn.functional.max_pool2d(torch.from_numpy(x), 2, return_indices=True)[1]
    assert np.array_equal(reference(tw.max_pool, x, 2, return_indices=True)[1], wanted.numpy())


@pytest.mark.parametrize(
    ("values", "p", "wanted"),
    [
        ([3e200, 4e200], 2, 5e200),
        ([3e-200, -4e-200, 0], 2, 5e-200),
        ([1e-4, 2e-4], 100, 2e-4),
        ([1e300, 1e-300, 1e300], 1e6, 1e300 * 2**1e-6),
        ([1e-300, 1e-300], 2**-10, 1e-300 * 2.0**512 * 2.0**512),
        ([1.5e308, 1.5e308], 2, np.inf),
        ([0, 0], 3, 0),
        ([np.inf, 1, -np.inf], 3, np.inf),
        ([np.inf, np.nan, 0], 3, np.nan),
        ([0, np.nan], 0.5, np.nan),
    ],
)
def test_a_norm_is_right_wherever_it_fits(values, p, wanted):
    (got,) = reference(tw.lp_pool, np.array([[values]], np.float64), p, len(values))
    np.testing.assert_allclose(got.item(), wanted, rtol=1e-12)


@pytest.mark.parametrize("p", [1e-6, 0.3, 2, 1e6])
def test_the_norm_of_a_lone_tap_is_exact(p):
    x = np.array([[[2.0, 0, 0, -1e308, 5e-324, 0]]])
    assert reference(tw.lp_pool, x, p, 2)[0].tolist() == [[[2, 1e308, 5e-324]]]


@pytest.mark.parametrize(
    ("mode", "indices"),
    [("plane", [2, 2, 0, 8]), ("flat", [2, 2, 0, 8]), ("window", [1, 2, -1, -3])],
)
def test_a_gradient_goes_only_to_a_real_tap_of_its_window(mode, indices):
    """The windows are (0, 2), (1, 3), (2, 4) and (3, 5), and only the first index names a tap."""
    dy, indices = np.array([[[1, np.nan, 4, 8]]]), np.array([[indices]])
    (dx,) = reference(tw.pool_backward, dy, "max", 6, 2, 1, 0, 2, indices=indices, index_mode=mode)
    assert dx.tolist() == [[[0, 0, 1, 0, 0, 0]]]
