"""The references' cost follows the data's size, not the number of taps. Steps are counted, not timed."""

import sys

import numpy as np
import pytest
import torch
from support import problem_of, reference, sample

import tilewright as tw
from tilewright.ops.pool import reference_windows

F = torch.nn.functional
INDEXED = {"return_indices": True}
MAX_LINES = 3000  # each case has more taps than this


def counting_lines(function, *args, **kwargs):
    """The function's result. It fails once the pooling references have run too many lines."""
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        if "/ops/pool/" not in frame.f_code.co_filename or "reference" not in frame.f_code.co_filename:
            return None
        lines += event == "line"
        assert lines < MAX_LINES
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        result = function(*args, **kwargs)
    finally:
        sys.settrace(earlier)
    assert lines > 0
    return result


# (shape, the window's arguments or None, the adaptive output's size or None)
GEOMETRIES = {
    "global": ((1, 1, 768, 640), ((768, 640),), None),
    "stride 1": ((1, 1, 80, 70), (61, 1, 30), None),
    "uneven 3-D": ((1, 1, 41, 53, 47), None, (3, 7, 5)),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("op", ["max", "avg"])
def test_many_taps_take_few_steps(op, geometry):
    shape, window, output_size = GEOMETRIES[geometry]
    name, arguments = (f"{op}_pool", window) if window else (f"adaptive_{op}_pool", (output_size,))
    options = INDEXED if op == "max" else {}
    x = sample(shape, "fp64", special=0)
    tensor = torch.from_numpy(x).requires_grad_()
    wanted = getattr(F, f"{name}{len(shape) - 2}d")(tensor, *arguments, **options)
    wanted = wanted if options else (wanted,)

    got = counting_lines(reference, getattr(tw, name), x, *arguments, **options)
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=0, atol=1e-12)
    (alone,) = counting_lines(reference, getattr(tw, name), x, *arguments)
    np.testing.assert_array_equal(alone, got[0])

    dy = sample(alone.shape, "fp64", seed=1, special=0)
    wanted[0].backward(torch.from_numpy(dy))
    indices = {"indices": got[1]} if options else {}
    (dx,) = counting_lines(reference, tw.pool_backward, dy, op, shape[2:], *(window or ()), **indices)
    np.testing.assert_allclose(dx, tensor.grad.numpy(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("p", [0.5, 3])
def test_a_norm_of_many_taps_takes_few_steps(p):
    x = sample((1, 1, 90, 90), "fp64", special=0)
    (got,) = counting_lines(reference, tw.lp_pool, x, p, 90)
    assert got.item() == pytest.approx(np.linalg.norm(x.ravel(), p), rel=1e-12)


@pytest.mark.parametrize(
    ("fn", "sizes", "arguments", "most_merges_per_element"),
    [
        (tw.avg_pool, (512, 512), (512,), 1.01),
        (tw.avg_pool, (512, 512), (255, 1, 127), 2 * 2 * 9),  # on each axis, two nodes of each level
        (tw.adaptive_avg_pool, (2, 5000), ((5000, 3),), 4),  # 25 million if the first axis grew first
    ],
)
def test_the_steps_are_small(fn, sizes, arguments, most_merges_per_element):
    problem, merged = problem_of(fn, (1, 1, *sizes), "fp64", *arguments), []

    def add(a, b):
        merged.append(a[0].size)
        return [a[0] + b[0]]

    boxes = [reference_windows.inputs_of_windows(problem, axis) for axis in problem.axes]
    (sums,) = reference_windows.reduce_boxes(add, [0], [np.ones((*sizes, 1))], boxes)
    assert sum(merged) <= most_merges_per_element * max(problem.input.size, sums.size)
