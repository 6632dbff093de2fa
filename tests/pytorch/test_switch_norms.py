"""Batch, instance and group norm and the statistics under `enable`, against PyTorch's own kernels."""

import itertools
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch as twt

MODULES = {
    "batch": lambda: nn.BatchNorm2d(6),
    "instance": lambda: nn.InstanceNorm2d(6, affine=True, track_running_stats=True),
    "group": lambda: nn.GroupNorm(2, 6),
    "bare batch": lambda: nn.BatchNorm2d(6, affine=False, track_running_stats=False),
    "bare group": lambda: nn.GroupNorm(3, 6, affine=False),
}


def images(device="cpu", shape=(4, 6, 5, 8)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).add(2).to(device)


def module(name, device):
    torch.manual_seed(0)
    made = MODULES[name]()
    for each in made.parameters():
        nn.init.uniform_(each, 0.5, 2)
    return made.to(device)


def ours(is_on=True):
    return twt.enable("norm", force=True) if is_on else nullcontext()


def step(norm, x, forward=False, backward=False):
    """All that a step gives or changes. The flags say which passes are enabled."""
    x = x.detach().requires_grad_()
    with ours(forward):
        y = norm(x)
    with ours(backward):
        gradients = torch.autograd.grad(y, [x, *norm.parameters()], x.detach().cos())
    return y, gradients, [(each.clone(), each._version) for each in norm.buffers()]


@pytest.mark.slow_except(name=["batch", "instance", "group"], order=[torch.contiguous_format])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=["first", "last"])
@pytest.mark.parametrize("name", MODULES)
def test_either_pass_may_be_taken(name, order, device, tally):
    """The first taken call runs PyTorch's kernel too, and must still update the running statistics once."""
    x, theirs = images(device).contiguous(memory_format=order), module(name, device)
    norm = module(name, device)
    for training, *passes in itertools.product((True, False), repeat=3):
        found, wanted = step(norm.train(training), x, *passes), step(theirs.train(training), x)
        assert_close(found, wanted, rtol=1e-4, atol=1e-4, check_stride=True)
    assert sum(tally.taken.values()) == 8


def test_a_first_call_gives_the_bits_of_a_later_one(device, tally):
    first, later = (step(module("batch", device), images(device), True, True) for _ in range(2))
    assert_close(first, later, rtol=0, atol=0)


def test_inference_mode_keeps_the_versions(device, tally):
    norm = module("batch", device)
    before = norm.running_mean._version
    with ours(), torch.inference_mode():
        norm(images(device))
    assert (norm.running_mean._version, sum(tally.taken.values())) == (before, 1)


@pytest.mark.parametrize("batch_norm", [functional.batch_norm, tw.batch_norm], ids=["enabled", "direct"])
def test_a_lazy_clone_of_the_running_statistics_stays(batch_norm, device, tally):
    mean, variance, weight, bias = (torch.ones(6, device=device) for _ in range(4))
    with ours():
        for _ in range(2):
            lazy, wanted = mean._lazy_clone(), mean.clone()
            batch_norm(images(device), mean, variance, weight, bias, training=True)
            assert torch.equal(lazy, wanted)
            assert not torch.equal(mean, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["batch", "group"])
def test_16_bit_data(name, parameters, device, tally):
    """With 16-bit parameters, PyTorch may save 16-bit statistics."""
    if (name, parameters, device) == ("group", torch.float32, "cuda"):
        pytest.skip("PyTorch has no such kernel")
    x = images(device).bfloat16()
    wanted = step(module(name, device).to(parameters), x)
    for passes in ((True, True), (True, False), (False, True)):
        assert_close(step(module(name, device).to(parameters), x, *passes), wanted, rtol=0.03, atol=0.1)
    assert sum(tally.taken.values()) == 4


def test_gradients_of_any_strides(device, tally):
    norm, x = module("batch", device), images(device).requires_grad_()
    y, dense = norm(x), x.detach().cos()
    for dy in (dense.contiguous(memory_format=torch.channels_last), dense[:, :, :1, :1].expand_as(x)):
        wanted = torch.autograd.grad(y, [x, norm.weight], dy, retain_graph=True)
        with ours():
            found = torch.autograd.grad(y, [x, norm.weight], dy, retain_graph=True)
        assert_close(found, wanted, rtol=1e-4, atol=1e-4, check_stride=True)
    assert sum(tally.taken.values()) == 2


def test_one_sample_with_a_gradient_in_another_order(device, tally):
    """PyTorch 2.13's CPU kernel gets this wrong, so the judge is its result for a contiguous gradient."""
    norm, x = module("instance", device), images(device, (1, 6, 5, 8)).requires_grad_()
    y, dy = norm(x), x.detach().cos()
    wanted = torch.autograd.grad(y, x, dy, retain_graph=True)
    with ours():
        found = torch.autograd.grad(y, x, dy.contiguous(memory_format=torch.channels_last))
    assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_a_cumulative_average_is_not_planned_at_every_step(device, native, tally):
    theirs, norm = (nn.BatchNorm2d(6, momentum=None).to(device) for _ in range(2))
    for shift in range(12):
        theirs(images(device) + shift)
    with ours():
        for shift in range(12):
            norm(images(device) + shift)
        assert native.plan_count() == 8 + 1  # one entry counts them
    assert_close(norm.state_dict(), theirs.state_dict())
    assert (sum(tally.taken.values()), tally.reasons()) == (8, {"its momentum or eps keeps changing"})


def strided_statistics(x):
    both = x.new_ones(6, 2)
    return torch.native_batch_norm(x, None, None, both[:, 0], both[:, 1], True, 0.1, 1e-5), both


def parameters_only(x):
    weight = x.new_ones(6).requires_grad_()
    return torch.autograd.grad(functional.group_norm(x, 2, weight), weight, x)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (strided_statistics, "unusual"),
        (parameters_only, "only for the parameters"),
        (lambda x: functional.group_norm(x.view(4, 6, 5, 2, 2, 2), 2), "unusual"),
        (lambda x: torch.native_batch_norm(x * 0, None, None, None, None, True, 0.1, 0.0), "eps is 0"),
        (lambda x: torch.native_group_norm(x, None, None, 2, 6, 80, 2, 1e-5), "sizes"),
    ],
)
def test_calls_that_are_left(call, reason, device, tally):
    wanted = call(images(device))
    with ours():
        assert_close(call(images(device)), wanted, rtol=1e-4, atol=1e-4, equal_nan=True)
    assert any(reason in each for each in tally.reasons())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "batch", "order", "taken"),
    [
        ("batch", 16, torch.contiguous_format, {"native_batch_norm"}),
        ("batch", 16, torch.channels_last, {"native_batch_norm", "native_batch_norm_backward"}),
        ("group", 128, torch.contiguous_format, {"native_group_norm", "native_group_norm_backward"}),
        ("group", 128, torch.channels_last, set()),
    ],
)
def test_the_cpu_leaves_cached_gradients_and_narrow_groups(name, batch, order, taken, tally):
    x = images(shape=(batch, 6, 32, 32)).contiguous(memory_format=order)
    wanted = step(module(name, "cpu"), x)
    with twt.enable("norm"):
        assert_close(step(module(name, "cpu"), x), wanted, rtol=1e-3, atol=1e-3)
    assert tally.taken.keys() == taken


@pytest.mark.parametrize(
    ("groups", "shape", "dtype", "order", "is_taken"),
    [
        (None, (8, 64, 32, 32), torch.float32, torch.channels_last, True),
        (None, (8, 64, 32, 32), torch.bfloat16, torch.channels_last, False),
        (None, (64, 8, 32, 32), torch.float32, torch.channels_last, False),
        (32, (8, 128, 14, 14), torch.bfloat16, torch.channels_last, True),
        (1, (8, 128, 28, 28), torch.float32, torch.channels_last, False),
        (32, (8, 128, 14, 14), torch.float32, torch.contiguous_format, False),
    ],
)
def test_the_cpu_leaves_forward_passes_that_pytorch_streams(groups, shape, dtype, order, is_taken, tally):
    norm = nn.GroupNorm(groups, shape[1]) if groups else nn.BatchNorm2d(shape[1])
    with twt.enable("norm"):
        norm.to(dtype).eval()(images(shape=shape).to(dtype, memory_format=order))
    assert bool(tally.taken) == is_taken


def test_wrong_calls_raise_pytorchs_errors_and_change_nothing(device, native):
    x, mean, variance = images(device), torch.zeros(6, device=device), torch.ones(6, device=device)
    with ours():
        with pytest.raises(RuntimeError, match="divisible"):
            functional.group_norm(x, 4)
        with pytest.raises(RuntimeError, match="should contain 6 elements"):
            functional.batch_norm(x, mean, variance[:5], training=True)
        if device == "cpu":  # PyTorch's CUDA kernel takes such statistics
            with pytest.raises(RuntimeError, match=r"(?i)type"):
                functional.batch_norm(x.double(), mean, variance, training=True)
    assert (mean.tolist(), variance.tolist()) == ([0] * 6, [1] * 6)


def test_a_variance_without_degrees_of_freedom_still_warns(device, tally):
    with twt.enable(force=True):
        for _ in range(2):
            with pytest.warns(UserWarning, match="degrees of freedom"):
                images(device)[:1].var(0)
    assert tally.taken == {}


def test_variances_far_from_zero(device, tally):
    x = images(device, (3, 4000)) + 1e4
    x[0, 0] = 1e6
    exact = torch.var_mean(x.double(), 1)
    with twt.enable(force=True):
        assert_close(torch.var_mean(x, 1), exact, rtol=1e-5, atol=0, check_dtype=False)
    assert tally.taken == {"var_mean.correction": 1}


def test_sync_batch_norm_alone_is_a_batch_norm(device, tally):
    theirs = module("batch", device)
    norm = nn.SyncBatchNorm.convert_sync_batchnorm(module("batch", device))
    found, wanted = step(norm, images(device), True, True), step(theirs, images(device))
    assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    assert sum(tally.taken.values()) == 2


@pytest.mark.gpu
def test_a_gpu_takes_large_calls(tally):
    x = images("cuda", (32, 6, 64, 64))

    def program():
        return [step(module(name, "cuda"), x) for name in ("batch", "group")], x.var(0), x.aminmax(dim=1)

    wanted = program()
    with twt.enable(["norm", "reduce"]):
        assert_close(program(), wanted, rtol=1e-3, atol=1e-2)
    assert {"native_group_norm", "var.correction", "aminmax"} <= tally.taken.keys()


@pytest.mark.gpu
def test_sync_batch_norms_own_operators_stay(tally):
    def program(x):
        mean, rstd = torch.batch_norm_stats(x, 1e-5)
        y = torch.batch_norm_elemt(x, None, None, mean, rstd, 1e-5)
        return y, torch.batch_norm_backward_reduce(y, x, mean, rstd, mean, True, True, True)

    wanted = program(images("cuda"))
    with ours():
        assert_close(program(images("cuda")), wanted, rtol=0, atol=0)
    assert tally.taken == {}


@pytest.mark.slow
def test_a_small_network_learns_digits_as_without_enable(device, tally):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    pictures = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32, device=device)
    labels = torch.tensor(digits.target, device=device)

    def accuracy():
        torch.manual_seed(0)
        model = nn.Sequential(
            *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.Conv2d(8, 16, 3), nn.GroupNorm(2, 16), nn.SiLU()),
            *(nn.Flatten(), nn.Linear(256, 10)),
        ).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
        for start in [*range(0, 1500, 50)] * 4:
            optimizer.zero_grad()
            batch = slice(start, start + 50)
            functional.cross_entropy(model(pictures[batch]), labels[batch]).backward()
            optimizer.step()
        return (model.eval()(pictures[1500:]).argmax(1) == labels[1500:]).float().mean().item()

    wanted = accuracy()
    with twt.enable(force=True):
        found = accuracy()
    assert found > 0.88
    assert found == pytest.approx(wanted, abs=0.015)
    assert sum(count for name, count in tally.taken.items() if "_norm" in name) == 4 * 120 + 2
