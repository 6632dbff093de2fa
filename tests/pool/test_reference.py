"""The reference against outside judges: PyTorch in fp64, and ONNX's node tests."""

import functools
import warnings

import numpy as np
import onnx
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


@functools.cache
def onnx_cases():
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in ("maxpool", "averagepool"):
            __import__(f"{node.__name__}.{module}")
    return [case for case in node._NodeTestCases if case.model.graph.node[0].op_type.endswith("Pool")]


def pool_like_onnx(node, x):
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    rank = x.ndim - 2
    pads = given.get("pads", [0] * 2 * rank)
    words = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower"}
    padding = words.get(given.get("auto_pad")) or list(zip(pads[:rank], pads[rank:], strict=True))
    geometry = (given["kernel_shape"], given.get("strides", 1), padding, given.get("dilations", 1))
    options = {"ceil_mode": given.get("ceil_mode", 0)}
    if node.op_type == "AveragePool":
        return reference(
            tw.avg_pool, x, *geometry, count_include_pad=given.get("count_include_pad", 0), **options
        )
    results = reference(
        tw.max_pool, x, *geometry, return_indices=len(node.output) > 1, index_mode="flat", **options
    )
    if given.get("storage_order"):
        results[1] = np.ravel_multi_index(np.unravel_index(results[1], x.shape), x.shape, order="F")
    return results


def test_onnx_node_cases():
    # In onnx 1.24 this case counts ceil mode's overhang in its divisor. ONNX Runtime does not, nor do we.
    known = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    differing = []
    for case in onnx_cases():
        (x,), wanted = case.data_sets[0]
        results = pool_like_onnx(case.model.graph.node[0], x)
        pairs = zip(results, wanted, strict=True)
        if not all(a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-4) for a, b in pairs):
            differing.append(case.name)
    assert len(onnx_cases()) >= 39
    assert set(differing) <= {known}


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
