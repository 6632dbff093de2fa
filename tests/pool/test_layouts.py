"""Layouts without N or C. Each call must equal the same call with those axes added."""

import numpy as np
import pytest
import torch
from support import assert_same, sample

import tilewright as tw

SIZES = {"N": 2, "C": 3, "D": 4, "H": 6, "W": 10}
LAYOUTS = ["W", "NW", "CW", "WC", "HW", "NHW", "CHW", "HWC", "DHW", "NDHW", "CDHW", "DHWC"]


def completed(layout):
    """The layout with both N and C, and the positions of those that were added."""
    spatial = layout.strip("NC")
    full = f"N{spatial}C" if layout.endswith("C") else f"NC{spatial}"
    return full, tuple(at for at, letter in enumerate(full) if letter not in layout)


def data(layout):
    return sample([SIZES[letter] for letter in layout], special=0)


@pytest.mark.slow_except(layout=["HWC"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("index_mode", ["plane", "flat"])
def test_pooling_its_gradient_and_unpooling(cpu, layout, index_mode):
    x, (full, added) = data(layout), completed(layout)
    sizes = [SIZES[letter] for letter in layout.strip("NC")]

    def check(fn, first, *args, **options):
        results = cpu.check(fn, first, *args, layout=layout, index_mode=index_mode, **options)
        if "indices" in options:
            options["indices"] = np.expand_dims(options["indices"], added)
        wanted = fn(np.expand_dims(first, added), *args, layout=full, index_mode=index_mode, **options)
        for got, expected in zip(results, wanted if len(results) > 1 else [wanted], strict=True):
            assert_same(got, expected.squeeze(added))
        return results

    values, indices = check(tw.max_pool, x, 3, 2, 1, return_indices=True)
    check(tw.pool_backward, values, "max", sizes, 3, 2, 1, indices=indices)
    check(tw.max_unpool, values, indices=indices, output_size=sizes)


@pytest.mark.slow_except(layout=["HW"])
@pytest.mark.parametrize("layout", ["HW", "HWC"])
def test_on_the_gpu(gpu, layout):
    options = {"layout": layout, "index_mode": "flat"}
    values, indices = gpu.check(tw.max_pool, data(layout), 2, return_indices=True, **options)
    sizes = [SIZES[letter] for letter in layout.strip("NC")]
    gpu.check(tw.pool_backward, values, "max", sizes, 2, indices=indices, **options)
    gpu.check(tw.max_unpool, values, indices=indices, output_size=sizes, **options)
    gpu.check(tw.adaptive_avg_pool, data(layout), 1, layout=layout)


def test_memory_order_is_kept():
    planar = np.moveaxis(data("CHW"), 0, -1)
    assert np.moveaxis(tw.max_pool(planar, 2, layout="HWC"), -1, 0).flags.c_contiguous
    assert tw.explain(tw.max_pool, planar, 2, layout="hwc").problem.output.shape == (3, 5, 3)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["W", "HWC"])
def test_first_and_second_derivatives(device, layout):
    shape = [{"H": 3, "W": 4}.get(letter, 2) for letter in layout]
    x = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def function(x):
        values, indices = tw.max_pool(x, 2, layout=layout, return_indices=True)
        restored = tw.max_unpool(values, indices, 4, layout=layout)
        return restored, tw.max_pool(x, 2, 1, layout=layout), tw.lp_pool(x, 3, 2, 1, layout=layout)

    inputs = (x.to(device).requires_grad_(),)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("fn", "shape", "options", "words"),
    [
        (tw.max_pool, (4, 4), {"window": 2}, 'pass layout="HW"'),
        (tw.avg_pool, (4,), {"window": 2}, 'pass layout="W"'),
        (tw.max_pool, (4, 4, 3), {"window": 2, "layout": "HW"}, "names 2 axes"),
        (tw.max_pool, (4, 4, 3), {"window": 2, "layout": "HCW"}, "is unknown"),
        (tw.group_norm, (4, 4, 3), {"groups": 1, "layout": "HWC"}, "leaves out N or C"),
    ],
)
def test_errors_name_the_remedy(fn, shape, options, words):
    with pytest.raises(tw.ArgumentError, match=words):
        fn(np.zeros(shape, np.float32), **options)
