"""`tilewright.ndimage` as its users call it, judged by SciPy."""

import inspect
import random

import numpy as np
import pytest
import scipy.ndimage
import torch
from filter_calls import disk, draw_window
from support import assert_same

import tilewright as tw
from tilewright import ndimage

IMAGE = np.random.default_rng(0).integers(0, 256, (12, 17)).astype(np.float32)


@pytest.mark.parametrize("name", ndimage.__all__)
def test_signatures_are_scipys(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (ndimage, scipy.ndimage))
    assert [each.replace(annotation=each.empty) for each in ours.values()] == list(theirs.values())


def draw_call(name, seed):
    draw = random.Random(seed)
    shape = [draw.choice([2, 3, 5, 11, 20]) for _ in range(draw.randint(0, 3))] + [draw.randint(12, 70)]
    dtype = draw.choice([np.uint8, np.float32] if seed < 20 else [np.int16, np.float64])
    x = (np.random.default_rng(seed).random(shape) * 255).astype(dtype)
    options = draw_window(draw, shape, gaps="uniform" not in name and "1d" not in name and seed % 2)
    if "1d" in name:
        axes = options.pop("axes") or (-1,)
        options = {key: each[0] if type(each) is list else each for key, each in options.items()}
        options["axis"] = axes[0]
    return x, options


@pytest.mark.slow_except(first=[0], name=["maximum_filter", "uniform_filter"])
@pytest.mark.parametrize("first", [0, 20])
@pytest.mark.parametrize("name", ndimage.__all__)
def test_results_equal_scipys(name, first):
    for seed in range(first, first + 20):
        x, options = draw_call(name, seed)
        got = getattr(ndimage, name)(x, **options)
        assert got.flags.c_contiguous
        if "uniform" not in name:
            assert_same(got, getattr(scipy.ndimage, name)(x, **options))
            continue
        exact = getattr(scipy.ndimage, name)(x.astype(np.float64), **options)
        allowed = {"u": 0.5 + 1e-9, "i": 0.5 + 1e-9, "f": 2000 * np.finfo(np.result_type(x, "f")).eps}
        assert got.dtype == x.dtype
        np.testing.assert_allclose(got, exact, rtol=0, atol=allowed[x.dtype.kind])


def test_an_integer_mean_is_rounded_once_to_nearest_even():
    x = np.array([0, 1, 2, 3, 255], np.uint8)
    assert ndimage.uniform_filter(x, 2).tolist() == [0, 0, 2, 2, 129]
    assert scipy.ndimage.uniform_filter(x, 2).tolist() == [0, 0, 1, 2, 129]


@pytest.mark.parametrize("name", ["maximum_filter", "minimum_filter", "uniform_filter"])
def test_a_nan_touches_exactly_its_windows(name):
    x = IMAGE.copy()
    x[5, 5] = np.nan
    touched = scipy.ndimage.maximum_filter(np.isnan(x), 3)
    np.testing.assert_array_equal(np.isnan(getattr(ndimage, name)(x, 3)), touched)


def test_an_infinity_leaves_later_means_alone():
    x = np.array([1, np.inf, 1, 1, 1, 1], np.float32)
    assert ndimage.uniform_filter1d(x, 3).tolist() == [np.inf] * 3 + [1] * 3


@pytest.mark.slow
def test_64_bit_integers_stay_exact():
    x = 2**63 - 1 - np.array([0, 3, 6, 9])
    assert (2**63 - 1 - ndimage.minimum_filter(x, 3)).tolist() == [3, 6, 9, 9]
    assert (2**63 - 1 - ndimage.uniform_filter(x, 3)).tolist() == [1, 3, 6, 8]


@pytest.mark.parametrize("name", ["maximum_filter", "grey_opening"])
def test_output_may_be_the_input_or_overlap_it(name):
    wanted = getattr(scipy.ndimage, name)(IMAGE, 5)
    x = IMAGE.copy()
    assert getattr(ndimage, name)(x, 5, output=x) is x
    assert_same(x, wanted)
    x = np.concatenate([IMAGE, IMAGE])
    assert_same(getattr(ndimage, name)(x[:12], 5, output=x[1:13]), wanted)


@pytest.mark.parametrize("output", [np.float32, "f4", "float32", "fp32", np.dtype("f")])
def test_output_may_name_a_type(output):
    assert_same(ndimage.maximum_filter(IMAGE, 3, output=output), scipy.ndimage.maximum_filter(IMAGE, 3))


def test_the_result_is_of_the_inputs_kind(device):
    x, wanted = torch.tensor(IMAGE, device=device), scipy.ndimage.grey_closing(IMAGE, footprint=disk(2))
    got = ndimage.grey_closing(x, footprint=torch.tensor(disk(2), device=device))
    assert got.device == x.device
    assert_same(got.cpu().numpy(), wanted)
    assert_same(ndimage.grey_closing(x, footprint=disk(2), output=x).cpu().numpy(), wanted)


@pytest.mark.gpu
def test_a_cupyx_program_moves_over():
    cupy, theirs = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.ndimage")
    x, footprint = cupy.asarray(IMAGE), cupy.asarray(disk(2))
    got = ndimage.grey_opening(x, footprint=footprint)
    assert isinstance(got, cupy.ndarray)
    assert_same(got.get(), theirs.grey_opening(x, footprint=footprint).get())
    z = x + 1j * x[::-1]
    np.testing.assert_allclose(ndimage.uniform_filter(z).get(), scipy.ndimage.uniform_filter(z.get()), 1e-5)


@pytest.mark.slow
def test_lists_and_complex_numbers():
    assert ndimage.minimum_filter([3, 1, 2, 5], 2).tolist() == [3, 1, 1, 2]
    z, options = IMAGE + 1j * IMAGE[::-1], {"mode": "constant", "cval": 1 + 2j}
    wanted = scipy.ndimage.uniform_filter1d(z, 3, **options)
    np.testing.assert_allclose(ndimage.uniform_filter1d(z, 3, **options), wanted, 1e-6)
    np.testing.assert_allclose(ndimage.uniform_filter1d(torch.tensor(z), 3, **options), wanted, 1e-6)


def test_a_changed_footprint_is_read_again():
    footprint = disk(1)
    ndimage.maximum_filter(IMAGE, footprint=footprint)
    footprint[0, 0] = True
    assert_same(*(each.maximum_filter(IMAGE, footprint=footprint) for each in (ndimage, scipy.ndimage)))


def test_a_flat_structure_gives_the_window():
    assert_same(*(each.grey_dilation(IMAGE, structure=np.zeros((2, 3))) for each in (ndimage, scipy.ndimage)))


def test_a_size_beside_a_footprint_warns():
    with pytest.warns(tw.IgnoredWarning, match="size is ignored") as caught:
        ndimage.grey_erosion(IMAGE, 5, disk(1))
    assert caught[0].filename == __file__


def test_explain_takes_a_filter():
    explanation = tw.explain(ndimage.uniform_filter, IMAGE, 3)
    assert (explanation.instance.variant, explanation.bytes_moved) == ("rings", 2 * IMAGE.nbytes)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("maximum_filter", {}, "a size or a footprint"),
        ("maximum_filter", {"size": (3, 3, 3)}, "has 3 entries"),
        ("maximum_filter", {"size": 3, "mode": "edge"}, "mode='edge' is unknown"),
        ("maximum_filter", {"size": 3, "origin": 2}, "origin=2 is out of range"),
        ("maximum_filter", {"size": 3, "axes": (0, -2)}, "repeats axis 0"),
        ("maximum_filter", {"size": 3, "output": np.empty((3, 3))}, r"output has shape \(3, 3\)"),
        ("maximum_filter", {"footprint": np.zeros((3, 3))}, "no true element"),
        ("maximum_filter", {"footprint": [1, 0, 1]}, "footprint has 1 axes"),
        ("maximum_filter", {"footprint": disk(1), "mode": ["wrap", "mirror"]}, "one mode"),
        ("minimum_filter1d", {"size": 0}, "size=0 is too small"),
        ("grey_dilation", {"structure": np.ones((3, 3))}, "only flat windows"),
        ("grey_dilation", {"structure": np.zeros((2, 2)), "footprint": disk(1)}, "the footprint's shape"),
    ],
)
def test_a_wrong_argument_raises_what_scipys_callers_catch(name, arguments, words):
    with pytest.raises(tw.ArgumentError, match=words) as caught:
        getattr(ndimage, name)(IMAGE, **arguments)
    assert isinstance(caught.value, RuntimeError)


def test_what_is_not_offered_raises():
    with pytest.raises(AttributeError, match=r"no 'gaussian_filter'; take it from scipy\.ndimage"):
        _ = tw.ndimage.gaussian_filter
    with pytest.raises(tw.ArgumentTypeError, match="complex numbers have no order"):
        ndimage.maximum_filter(IMAGE * 1j, 3)
    with pytest.raises(tw.ArgumentTypeError, match="masked array"):
        ndimage.maximum_filter(np.ma.masked_less(IMAGE, 9), 3)
