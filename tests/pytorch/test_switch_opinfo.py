"""PyTorch's own samples for every operator that `enable` takes, enabled against disabled."""

import copy
import functools
import random

import pytest
import torch
from torch.testing import assert_close

import tilewright.torch as twt

# The fp32 samples that we take on the CPU, in PyTorch 2.13. The rest are mostly empty or scalars.
POOLS = {
    "max_pool": (864, 1440, 576),
    "avg_pool": (8, 7, 7),
    "adaptive_max_pool": (8, 24, 20),
    "adaptive_avg_pool": (5, 10, 11),
    "max_unpool": (144, 288, 96),
}
TAKEN = {
    **{
        f"nn.functional.{name}{rank}d": count
        for name, counts in POOLS.items()
        for rank, count in enumerate(counts, 1)
    },
    "max_pool2d_with_indices_backward": 1440,
    "nn.functional.pixel_shuffle": 2,
    "nn.functional.pixel_unshuffle": 2,
    "nn.functional.channel_shuffle": 3,
    "contiguous": 1,
    "clone": 1,
    "reshape": 2,
    "to": 0,
    "sum": 16,
    "mean": 16,
    "amax": 17,
    "amin": 17,
    "max.reduction_with_dim": 2,
    "min.reduction_with_dim": 2,
    "argmax": 10,
    "argmin": 10,
    "logsumexp": 12,
    "linalg.vector_norm": 64,
    "var": 14,
    "std": 14,
    "var_mean": 14,
    "std_mean": 14,
    "aminmax": 4,
    "nn.functional.batch_norm": 10,
    "nn.functional.instance_norm": 9,
    "nn.functional.group_norm": 17,
    "_native_batch_norm_legit": 10,
}
MANY = [name for name, count in TAKEN.items() if count > 90]
# Each of these compiles many kernels, and test_switch_norms.py runs its planner in the quick set.
SLOW = [
    *MANY,
    "var",
    "std",
    "var_mean",
    "std_mean",
    "nn.functional.instance_norm",
    "_native_batch_norm_legit",
]
INEXACT = ("avg", "sum", "mean", "norm", "var", "std", "backward")
TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-12, torch.float16: 1e-2, torch.bfloat16: 6e-2}


@functools.cache
def op_infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return {".".join(filter(None, (info.name, info.variant_test_name))): info for info in op_db}


def layouts(x):
    """The tensor, with its axes reversed in memory, and in channels-last."""
    yield x
    if x.dim() > 1:
        backwards = tuple(reversed(range(x.dim())))
        yield x.permute(backwards).contiguous().permute(backwards)
    if x.dim() > 2:
        yield x.movedim(1, -1).contiguous().movedim(-1, 1)


def outcome(info, sample, x):
    """The results, the gradient and the other tensors of the call, or the error."""
    x = x.detach().requires_grad_(x.is_floating_point() and info.supports_autograd)
    arguments, options = copy.deepcopy((sample.args, sample.kwargs))  # a norm updates its running statistics
    try:
        results = info.op(x, *arguments, **options)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        return type(error), str(error)
    results = list(results) if isinstance(results, tuple) else [results]
    if results[0].requires_grad:
        dy = torch.arange(results[0].numel(), device=results[0].device).remainder(7).sub(3).to(results[0])
        results += torch.autograd.grad(results[0], x, dy.view(results[0].shape), materialize_grads=True)
    return results + [each for each in (*arguments, *options.values()) if torch.is_tensor(each)]


def judge(name, dtype, device, tally, most):
    """Gives how many samples were taken, of at most `most`."""
    info, taken = op_infos()[name], 0
    torch.manual_seed(0)
    samples = list(info.sample_inputs(device, dtype))
    samples = random.Random(0).sample(samples, min(most, len(samples)))
    for position, sample in enumerate(samples):
        if name == "clone":  # its own samples keep their memory order
            sample.kwargs["memory_format"] = torch.contiguous_format
        counted, inputs = tally.taken, list(layouts(sample.input)) if position < 100 else [sample.input]
        wanted = [outcome(info, sample, x) for x in inputs]
        with twt.enable(force=True):
            got = [outcome(info, sample, x) for x in inputs]
        taken += tally.taken != counted
        for x, ours, theirs in zip(inputs, got, wanted, strict=True):
            if device == "cuda" and "avg_pool" in name and isinstance(theirs, list):
                # PyTorch 2.11's channels-last gradient ignores the padding, so only its layout counts.
                theirs[-1].copy_(wanted[0][-1])
            compare(
                name, ours, theirs, TOLERANCES.get(dtype, 1e-5), f"{x.shape} {x.stride()} {sample.kwargs}"
            )
    return taken


def compare(name, got, wanted, near, case):
    if isinstance(wanted, tuple):
        assert got == wanted, case
        return
    near = max(near, TOLERANCES.get(wanted[0].dtype, 0))
    options = {"equal_nan": True, "check_stride": True, "msg": lambda text: f"{text}\n{case}"}
    assert_close(got, wanted, rtol=near, atol=10 * near, **options)
    if not any(word in name for word in INEXACT):
        assert_close(got[0], wanted[0], rtol=0, atol=0, **options)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in TAKEN]
)
def test_every_sample(name, device, tally):
    # Each window compiles a kernel of its own on a GPU.
    taken = judge(name, torch.float32, device, tally, 10**6 if device == "cpu" else 8)
    if device == "cpu" and torch.__version__.startswith("2.13."):
        assert taken == TAKEN[name]
    assert taken > 0 or TAKEN[name] == 0


@pytest.mark.parametrize("name", MANY)
def test_some_samples(name, tally):
    assert judge(name, torch.float32, "cpu", tally, 12) == 12


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("name", TAKEN)
@pytest.mark.sampled(10)
def test_other_types(name, dtype, device, tally):
    if dtype not in op_infos()[name].supported_dtypes(device):
        pytest.skip("PyTorch has no such kernel")
    taken = judge(name, dtype, device, tally, 8 if device == "cpu" else 2)
    assert taken > 0 or tally.reasons()


@pytest.mark.parametrize("name", [name for name in TAKEN if "unpool" not in name])
def test_errors_are_pytorchs_own(name, device, native):
    info = op_infos()[name]
    for wrong in info.error_inputs(device) if info.error_inputs_func else ():
        sample = wrong.sample_input
        with twt.enable(force=True), pytest.raises(wrong.error_type, match=wrong.error_regex):
            info.op(sample.input, *sample.args, **sample.kwargs)
