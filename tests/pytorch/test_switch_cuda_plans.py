"""The plans for PyTorch's CUDA norms and statistics, which the CPU's operators never ask for."""

import pytest
import torch
from support import H100
from torch.testing import assert_close

from tilewright.backends.cpu.host import host
from tilewright.backends.tensors import TORCH
from tilewright.runtime.chain import Buffer, Chain
from tilewright.runtime.native.plans import Declined
from tilewright.torch.aten import FAMILIES
from tilewright.torch.aten.site import Site

PLANNERS = FAMILIES["norm"] | FAMILIES["reduce"]
NO_RESERVE = torch.empty(0, dtype=torch.uint8)


def plan(name, arguments, results, device=H100, force=False):
    """The site of a call for which PyTorch gave these results, and the buffers of ours."""
    views = [TORCH.view(each) for each in arguments if torch.is_tensor(each)]
    buffers = (Buffer(*each) for each in enumerate(views))
    site = Site(Chain(device, len(views)), [TORCH.view(each) for each in results], force=force)
    given = [next(buffers) if torch.is_tensor(each) else each for each in arguments]
    return site, PLANNERS[f"aten::{name}"](site, *given)


def run(name, arguments, results):
    """Run a call's plan on the CPU."""
    site, buffers = plan(name, arguments, results, host(), force=True)
    tensors = tuple(filter(torch.is_tensor, arguments))
    return site.chain.runner(buffers, tensors[0])(tensors, None)


def calls(side=64, order=torch.contiguous_format):
    """{operator: (its arguments, its results)}, with no data."""
    x = torch.empty(32, 8, side, side, dtype=torch.half, memory_format=order)
    c, halves, cohorts = torch.empty(8), x.new_empty(8), x.new_empty(32, 2)
    sizes = (32, 8, side * side, 2)
    return {
        "native_batch_norm": ((x, c, c, c, c, False, 0.1, 1e-5), (x, c, c)),
        "native_batch_norm_backward": ((x, x, c, c, c, c, c, True, 1e-5, [True] * 3), (x, c, c)),
        "cudnn_batch_norm": ((x, c, c, c, c, True, 0.1, 1e-5), (x, c, c, NO_RESERVE)),
        "cudnn_batch_norm_backward": ((x, x, c, c, c, c, c, 1e-5, NO_RESERVE), (x, c, c)),
        "native_group_norm": ((x, halves, halves, *sizes, 1e-5), (x, cohorts, cohorts)),
        "native_group_norm_backward": (
            (x, x, cohorts, cohorts, halves, *sizes, [True] * 3),
            (x, halves, halves),
        ),
        "var_mean.correction": ((x, [0, 2, 3], None, False), (halves, halves)),
        "aminmax": ((x, None, False), (x.new_empty(()),) * 2),
    }


@pytest.mark.parametrize("name", calls())
def test_results_have_pytorchs_shapes_and_types(name):
    arguments, results = calls()[name]
    site, buffers = plan(name, arguments, results)
    assert [site.chain.allocated[each.slot - site.chain.inputs] for each in buffers] == site.wanted


@pytest.mark.parametrize("name", ["cudnn_batch_norm", "cudnn_batch_norm_backward"])
@pytest.mark.parametrize("case", [{"side": 14}, {"order": torch.channels_last}], ids=["on chip", "last"])
def test_cudnn_keeps_what_it_trains_as_fast(name, case):
    with pytest.raises(Declined, match="as fast"):
        plan(name, *calls(**case)[name])


def test_cudnn_keeps_a_call_that_needs_its_reserve_space():
    arguments, results = calls()["cudnn_batch_norm"]
    with pytest.raises(Declined, match="reserve space"):
        plan("cudnn_batch_norm", arguments, (*results[:3], NO_RESERVE.new_empty(64)), force=True)


def test_cudnns_operators_mean_what_the_native_ones_do():
    generator = torch.Generator().manual_seed(0)
    x, dy = torch.randn(2, 4, 6, 5, 8, generator=generator)
    ours = torch.rand(4, 6, generator=generator).unbind()
    weight, _, *running = theirs = [each.clone() for each in ours]
    _, *saved = wanted = torch.native_batch_norm(x, *theirs, True, 0.25, 1e-3)
    wanted = (*wanted, NO_RESERVE)
    assert_close((run("cudnn_batch_norm", (x, *ours, True, 0.25, 1e-3), wanted), ours), (wanted, theirs))
    shared = (weight, *running, *saved)
    wanted = torch.ops.aten.native_batch_norm_backward(dy, x, *shared, True, 1e-3, [True] * 3)
    assert_close(run("cudnn_batch_norm_backward", (x, dy, *shared, 1e-3, NO_RESERVE), wanted), wanted)
