"""The gradients of the filters."""

import random

import pytest
import torch
from filter_calls import draw_window

import tilewright as tw
from tilewright import ndimage


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uniform_filter", "maximum_filter", "grey_erosion"])
def test_gradcheck(device, name):
    for seed in range(8):
        draw = random.Random(seed)
        shape = [draw.randint(1, 4) for _ in range(draw.randint(1, 3))]
        options = draw_window(draw, shape, gaps=name != "uniform_filter" and seed % 2)
        x = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
        x = (3 * x).to(device).requires_grad_()

        def function(x, options=options):
            return getattr(ndimage, name)(x, **options)

        assert torch.autograd.gradcheck(function, x, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


@pytest.mark.parametrize(
    ("name", "values", "options", "wanted"),
    [
        ("maximum_filter", [1, 1, 1, 1], {}, [2, 1, 1, 0]),  # the first of equal elements wins
        ("minimum_filter", [0.0, -0.0, -2, -1], {}, [1, 0, 3, 0]),
        ("minimum_filter", [1, float("nan"), 0, 2], {}, [0, 3, 1, 0]),
        ("maximum_filter", [1, 2, 3, 9], {"mode": "constant", "cval": 5}, [0, 0, 1, 2]),
    ],
)
def test_a_windows_gradient_goes_to_its_winner(device, name, values, options, wanted):
    x = torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
    getattr(ndimage, name)(x, 3, **options).sum().backward()
    assert x.grad.tolist() == wanted


def test_an_output_array_never_loses_a_gradient():
    with pytest.raises(tw.ArgumentError, match="grad"):
        ndimage.uniform_filter(torch.ones(4, requires_grad=True), output=torch.empty(4))


@pytest.mark.slow
def test_filters_compile_into_one_graph():
    def model(x):
        return ndimage.uniform_filter(ndimage.grey_dilation(x, (3, 2)), 3, mode="mirror").square().sum()

    x = torch.randn(6, 7, requires_grad=True)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(each(x), x) for each in (compiled, model)))
