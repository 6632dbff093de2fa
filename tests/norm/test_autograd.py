"""The norms on tensors: against PyTorch, and under gradcheck and tracers."""

import copy
from functools import partial

import pytest
import torch
from torch.nn import functional

import tilewright as tw
from tilewright.runtime.cache import forget_plans
from tilewright.runtime.native.build import load

ACTIVATIONS = {None: lambda z: z, "relu": functional.relu, "silu": functional.silu}
MODES = ["training", "inference", "group"]


def tensors(shape, device, dtype=torch.float64):
    """x, weight and bias, which need gradients, and the running statistics."""
    generator = torch.Generator().manual_seed(0)
    x, weight, bias, mean = (
        torch.randn(each, generator=generator).to(device, dtype) for each in (shape, *[shape[1:2]] * 3)
    )
    return [each.requires_grad_() for each in (x, weight, bias)], [mean, mean.abs() + 0.5]


def ours(mode, activation, statistics, x, weight=None, bias=None, **options):
    if mode == "group":
        return tw.group_norm(x, 2, weight, bias, activation=activation, **options)
    return tw.batch_norm(
        x, *statistics, weight, bias, training=mode == "training", activation=activation, **options
    )


def theirs(mode, activation, statistics, x, weight=None, bias=None):
    if mode == "group":
        return ACTIVATIONS[activation](functional.group_norm(x, 2, weight, bias))
    return ACTIVATIONS[activation](functional.batch_norm(x, *statistics, weight, bias, mode == "training"))


def assert_like_pytorch(function, mode, activation, inputs, statistics, dy):
    other = copy.deepcopy(statistics)
    for _ in range(2):  # the second call is warm
        y, wanted = function(statistics, *inputs), theirs(mode, activation, other, *inputs)
        torch.testing.assert_close(
            (y, statistics, torch.autograd.grad(y, inputs, dy)),
            (wanted, other, torch.autograd.grad(wanted, inputs, dy)),
        )


@pytest.mark.slow_except(activation=["silu"], native=["0"])
@pytest.mark.parametrize("native", ["0", "1"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("mode", MODES)
def test_like_pytorch(device, mode, activation, native, monkeypatch):
    """dy is dense, in the other memory order, and broadcast."""
    monkeypatch.setenv("TILEWRIGHT_NATIVE", native)
    if native == "1":
        load()
    forget_plans()
    inputs, statistics = tensors((3, 4, 2, 5), device)
    dy = inputs[0].detach().cos()
    for each in (dy, dy.contiguous(memory_format=torch.channels_last), dy[:1].expand_as(dy)):
        assert_like_pytorch(partial(ours, mode, activation), mode, activation, inputs, statistics, each)
    forget_plans()


@pytest.mark.slow_except(activation=["silu"], given=[3], layout=["channels_first"])
@pytest.mark.parametrize(
    ("given", "layout"), [(3, "channels_first"), (1, "channels_first"), (2, "channels_last")]
)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.sampled(2)
def test_first_and_second_derivatives(device, mode, activation, given, layout):
    inputs, statistics = tensors((2, 4, 4), device)
    function = partial(ours, mode, activation, statistics, layout=layout)
    assert torch.autograd.gradcheck(function, inputs[:given], fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs[:given], fast_mode=True)


def test_only_the_inputs_and_the_statistics_are_saved(device):
    inputs, statistics = tensors((3, 4, 2, 5), device)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        ours("training", "silu", statistics, *inputs)
    assert [each.shape for each in saved] == [(3, 4, 2, 5), *[(4,)] * 4]
    assert saved[0].data_ptr() == inputs[0].data_ptr()


def test_a_forced_instance_updates_the_running_statistics_once(device):
    inputs, statistics = tensors((3, 4, 2, 5), device)
    config = "norm_tasks_n256_planes" if device == "cpu" else "norm_planes_u4_r8_n2_w4"
    function = partial(ours, "training", "silu", config=config)
    assert_like_pytorch(function, "training", "silu", inputs, statistics, inputs[0].detach().cos())


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.sampled(2)
def test_torch_compile(device, mode, dynamic):
    torch.compiler.reset()
    inputs, statistics = tensors((3, 4, 2, 5), device)

    def step(statistics, x, weight, bias):
        return ours(mode, "silu", statistics, x, weight, bias)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    assert_like_pytorch(compiled, mode, "silu", inputs, statistics, inputs[0].detach().cos())


@pytest.mark.slow
def test_per_sample_gradients(device):
    (x, weight, bias), _ = tensors((3, 4, 2, 5), device)

    def per_sample(norm):
        def loss(weight, sample):
            return norm("group", "silu", None, sample[None], weight, bias).square().sum()

        return torch.vmap(torch.func.grad(loss), (None, 0))(weight, x)

    torch.testing.assert_close(per_sample(ours), per_sample(theirs))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["batch_norm", "group_norm"])
def test_opinfo_samples(device, name):
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(each for each in op_db if each.name == f"nn.functional.{name}" and not each.variant_test_name)
    compared = 0
    for sample in info.sample_inputs(device, torch.float64, requires_grad=True):
        x, (arguments, options) = sample.input, copy.deepcopy((sample.args, sample.kwargs))
        if x.ndim > 5 or x.numel() == 0 or min(options.get("momentum", 0), options.get("eps", 0)) < 0:
            continue
        y, wanted = getattr(tw, name)(x, *arguments, **options), info(x, *sample.args, **sample.kwargs)
        torch.testing.assert_close((y, arguments), (wanted, sample.args))
        dy = wanted.detach().cos()
        torch.testing.assert_close(torch.autograd.grad(y, x, dy), torch.autograd.grad(wanted, x, dy))
        compared += 1
    assert compared >= 7
