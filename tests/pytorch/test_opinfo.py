"""PyTorch's own samples, against PyTorch on the CPU in fp64: results, their layout, and gradients."""

import functools

import pytest
import torch

import tilewright as tw
from tilewright.torch import functional

# OpInfo's name: its samples in PyTorch 2.13
POOLING = {
    **{f"max_pool{rank}d": count for rank, count in zip((1, 2, 3), (864, 1440, 576), strict=True)},
    **{f"avg_pool{rank}d": count for rank, count in zip((1, 2, 3), (9, 7, 8), strict=True)},
    **{f"adaptive_max_pool{rank}d": count for rank, count in zip((1, 2, 3), (8, 24, 20), strict=True)},
    **{f"adaptive_avg_pool{rank}d": count for rank, count in zip((1, 2, 3), (6, 10, 12), strict=True)},
    **{f"max_unpool{rank}d": count for rank, count in zip((1, 2, 3), (144, 288, 96), strict=True)},
}


def reduction(op, **options):
    def run(x, dim=None, keepdim=False, dtype=None):
        # PyTorch reads an empty list as every axis, and lets a scalar have axis 0.
        axis = () if x.dim() == 0 else None if dim == () else dim
        if op in ("argmax", "argmin"):
            return getattr(tw, op)(x, axis, keepdims=keepdim)
        return tw.reduce(x, op, axis, keepdims=keepdim, dtype=dtype, **options)

    return run


def vector_norm(x, ord=2, **where):
    return reduction({1: "norm1", 2: "norm2", float("inf"): "absmax"}[ord])(x, **where)


def variance(op):
    def run(x, dim=None, unbiased=True, keepdim=False, correction=None):
        if isinstance(dim, bool):  # the overload var(x, unbiased)
            dim, unbiased = None, dim
        correction = int(unbiased) if correction is None else correction
        return reduction(op, correction=correction)(x, dim, keepdim)

    return run


def truth(op):
    def run(x, dim=None, keepdim=False):
        return tw.reduce(x, op, dim if x.dim() else (), keepdims=keepdim)

    return run


# (OpInfo's name, its variant): (ours, its samples that have a counterpart)
OTHERS = {
    ("sum", ""): (reduction("sum"), 20),
    ("mean", ""): (reduction("mean"), 20),
    ("prod", ""): (reduction("prod"), 39),
    ("amax", ""): (reduction("max"), 20),
    ("amin", ""): (reduction("min"), 20),
    ("logsumexp", ""): (reduction("logsumexp"), 15),
    ("argmax", ""): (reduction("argmax"), 13),
    ("argmin", ""): (reduction("argmin"), 13),
    ("max", "reduction_with_dim"): (reduction("max", return_indices=True), 4),
    ("min", "reduction_with_dim"): (reduction("min", return_indices=True), 4),
    ("linalg.vector_norm", ""): (vector_norm, 60),
    ("var", ""): (variance("var"), 17),
    ("var", "unbiased"): (variance("var"), 4),
    ("std", ""): (variance("std"), 17),
    ("var_mean", ""): (variance(("var", "mean")), 17),
    ("std_mean", ""): (variance(("std", "mean")), 17),
    ("aminmax", ""): (reduction(("min", "max")), 7),
    ("any", ""): (truth("any"), 20),
    ("all", ""): (truth("all"), 20),
    ("nansum", ""): (reduction("sum", propagate_nan=False), 35),
    ("nanmean", ""): (reduction("mean", propagate_nan=False), 35),
    ("permute", ""): (tw.transpose, 4),
}


@functools.cache
def op_infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return {(info.name, info.variant_test_name): info for info in op_db}


def outcome(function, sample, device, with_gradient):
    x = sample.input.detach().to(device).requires_grad_(with_gradient)
    arguments = [each.to(device) if torch.is_tensor(each) else each for each in sample.args]
    results = function(x, *arguments, **sample.kwargs)
    results = list(results) if isinstance(results, tuple) else [results]
    if not results[0].requires_grad:
        return results, None
    dy = torch.linspace(-1, 2, results[0].numel(), dtype=x.dtype).view(results[0].shape)
    floats = [y for y in results if y.requires_grad]
    return results, torch.autograd.grad(floats, x, [dy.to(device) + at for at in range(len(floats))])


def judge(key, ours, count, device, *, same_layout):
    info = op_infos()[key]
    torch.manual_seed(0)
    samples = [
        s for s in info.sample_inputs("cpu", torch.float64) if s.kwargs.get("ord", 2) in (1, 2, float("inf"))
    ]
    assert len(samples) == count if torch.__version__.startswith("2.13.") else len(samples) > count // 2
    # Each window compiles a kernel of its own on a GPU.
    for sample in samples if device == "cpu" else samples[:: len(samples) // 20 + 1]:
        got = outcome(ours, sample, device, info.supports_autograd)
        wanted = outcome(info.op, sample, "cpu", info.supports_autograd)
        options = {"rtol": 1e-12, "atol": 1e-12, "equal_nan": True, "check_device": False}
        torch.testing.assert_close(
            got, wanted, **options, msg=lambda text, sample=sample: f"{text}\n{sample}"
        )
        if same_layout and wanted[0][0].is_contiguous():
            assert got[0][0].is_contiguous(), sample


@pytest.mark.slow
@pytest.mark.parametrize("name", POOLING)
@pytest.mark.sampled(2)
def test_pooling(name, device):
    judge((f"nn.functional.{name}", ""), getattr(functional, name), POOLING[name], device, same_layout=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("key", OTHERS, ids="-".join)
@pytest.mark.sampled(2)
def test_reductions_and_transposes(key, device):
    judge(key, *OTHERS[key], device, same_layout=False)
