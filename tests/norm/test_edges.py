"""The norms on awkward data, their running statistics, and the calls that they refuse."""

import numpy as np
import pytest
import torch
from norm_calls import affine, norm, norm_backward, normal, running
from support import DISGUISES, disguise, reference
from torch.nn import functional

import tilewright as tw
from tilewright.backends.arrays import NUMPY
from tilewright.backends.devices import to_numpy
from tilewright.ops.norm import NORM, NORM_BACKWARD
from tilewright.ops.norm.problem import NormBackwardOptions, NormOptions
from tilewright.runtime.chain import Buffer, Chain

ORDERS = pytest.mark.parametrize("last", [False, True], ids=["first", "last"])


def one_of_each_variant(machine, x, **arguments):
    found = machine.explain(norm, x, **arguments)
    fitting = [each for each in tw.instances("norm") if each.supports(found.problem, found.device)]
    return {(each.variant, each.knobs.get("vectors")): each for each in reversed(fitting)}.values()


@pytest.mark.slow_except(last=[False], outlier=[1e8])
@pytest.mark.parametrize("outlier", [None, 1e8, -3e4])
@ORDERS
def test_variances_do_not_cancel(machine, last, outlier):
    x = normal((4, 2, 32, 32), channels_last=last, mean=1e4)
    if outlier:
        x[0, :, 0, 0] = outlier
    exact = x.astype(np.float64)
    for instance in one_of_each_variant(machine, x):
        _, mean, rstd = machine.check(norm, x, config=instance)
        np.testing.assert_allclose(mean, exact.mean((0, 2, 3)), 1e-6)
        np.testing.assert_allclose(rstd.astype(np.float64) ** -2, exact.var((0, 2, 3)) + 1e-5, 1e-5)


@pytest.mark.slow
@ORDERS
def test_long_sums_do_not_cancel(device, last):
    x = normal((64, 8, 128, 128), channels_last=last, mean=1e4)
    x[0, :4, 0, 0] = 1e7
    _, _, rstd = norm(torch.from_numpy(x).to(device))
    np.testing.assert_allclose(to_numpy(rstd) ** -2.0, x.astype(np.float64).var((0, 2, 3)) + 1e-5, 1e-5)


@pytest.mark.slow_except(last=[False])
@ORDERS
def test_a_constant_channel_gives_exactly_the_bias(machine, last):
    x = normal((3, 4, 5, 7), channels_last=last)
    x[...] = np.float32([0.1, -12345.678, 0, 3e7])[:, None, None]
    parameters = affine(4)
    for instance in one_of_each_variant(machine, x):
        y, mean, _ = machine.run(norm, x, **parameters, config=instance)
        assert (y == parameters["bias"][:, None, None]).all(), instance
        assert (mean == x[0, :, 0, 0]).all(), instance


@pytest.mark.slow_except(last=[True], groups=[None])
@pytest.mark.parametrize("groups", [None, 6])
@ORDERS
def test_nan_and_inf_stay_in_their_cohort(machine, last, groups):
    x = normal((2, 6, 3, 5), channels_last=last)
    x[0, 0, 0, 0], x[1, 2, 2, 4], x[0, 3, 1, 1] = np.inf, np.nan, -np.inf
    spoiled = ~np.isfinite(x).all((2, 3) if groups else (0, 2, 3), keepdims=True)
    for instance in one_of_each_variant(machine, x, groups=groups):
        y, *_ = machine.check(norm, x, groups=groups, activation="relu", config=instance)
        assert (np.isnan(y) == spoiled).all()


@pytest.mark.slow_except(last=[False], dtype=["fp32"])
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@ORDERS
def test_running_statistics(machine, last, dtype):
    x, before = normal((3, 4, 2, 5), dtype, channels_last=last), running(4, dtype)
    exact = x.astype(np.float64)
    wanted = [exact.mean((0, 2, 3)), exact.var((0, 2, 3), ddof=1)]
    for instance in one_of_each_variant(machine, x):
        statistics = [machine.put(each.copy()) for each in before.values()]
        tw.batch_norm(machine.put(x), *statistics, training=True, momentum=0.25, config=instance)
        for got, old, new in zip(statistics, before.values(), wanted, strict=True):
            blend = 0.75 * old.astype(np.float64) + 0.25 * new
            np.testing.assert_allclose(to_numpy(got).astype(float), blend, 2**-8 if dtype == "bf16" else 1e-5)


def test_strided_running_statistics_are_updated_too():
    x, both = normal((3, 4, 2, 5)), np.ones((4, 2), np.float32)
    tw.batch_norm(x, both[:, 0], both[:, 1], training=True, momentum=1)
    np.testing.assert_allclose(both.T, [x.mean((0, 2, 3)), x.var((0, 2, 3), ddof=1)], 1e-5)


@pytest.mark.parametrize("how", DISGUISES)
@ORDERS
def test_any_strides(cpu, last, how):
    x = disguise(normal((3, 4, 2, 5), channels_last=last), how)
    cpu.check(norm, x, copies=0 if how in ("dense", "misaligned") else 1)
    assert (norm(x)[0].strides[1] == 4) == last


@pytest.mark.parametrize("layout", ["channels_last", "NHWC"])
def test_layout_names_the_channel_axis(layout):
    x = normal((3, 4, 2, 5), channels_last=True)
    y = tw.batch_norm(np.moveaxis(x, 1, -1), training=True, layout=layout)
    assert np.array_equal(y, np.moveaxis(tw.batch_norm(x, training=True), 1, -1))


@pytest.mark.slow_except(shape=[(0, 4, 3)])
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_input(device, shape):
    x = torch.zeros(shape, device=device, requires_grad=True)
    mean, variance, weight = (torch.ones(4, device=device) for _ in range(3))
    weight.requires_grad_()
    for y in (tw.batch_norm(x, mean, variance, weight, training=True), tw.group_norm(x, 2, weight)):
        dx, dweight = torch.autograd.grad(y.sum(), (x, weight))
        assert (y.shape, dx.shape, dweight.tolist()) == (shape, shape, [0] * 4)
    assert mean.tolist() == variance.tolist() == [1] * 4


def test_the_reference_agrees_with_pytorch():
    x, dy = (torch.from_numpy(normal((3, 6, 5), "fp64", seed)) for seed in (0, 1))
    weight, bias = (torch.from_numpy(each).requires_grad_() for each in affine(6, "fp64").values())
    x.requires_grad_()
    for groups, activation in ((None, "relu"), (2, "silu")):
        z = (
            functional.group_norm(x, 2, weight, bias)
            if groups
            else functional.batch_norm(x, None, None, weight, bias, True)
        )
        y = getattr(functional, activation)(z)
        arrays = {"x": x, "weight": weight, "bias": bias}
        arrays = {name: each.detach().numpy() for name, each in arrays.items()}
        options = {"groups": groups, "activation": activation}
        found, mean, rstd = reference(norm, *arrays.values(), **options)
        gradients = reference(norm_backward, dy.numpy(), **arrays, mean=mean, rstd=rstd, **options)
        for ours, theirs in zip(
            (found, *gradients), (y, *torch.autograd.grad(y, (x, weight, bias), dy)), strict=True
        ):
            np.testing.assert_allclose(ours, theirs.detach(), 1e-11, 1e-13)


def test_both_passes_run_in_one_chain(cpu):
    x, dy, statistics = normal((3, 4, 2, 5)), normal((3, 4, 2, 5), seed=1), running(4)
    arrays = {"dy": dy, "x": x, **statistics}
    given = {name: Buffer(at, NUMPY.view(each)) for at, (name, each) in enumerate(arrays.items())}
    chain = Chain(cpu.device, len(given))
    inputs = {name: given[name] for name in ("x", *statistics)}
    outputs = chain.add(NORM, inputs, NormOptions(statistics=True, momentum=1))
    saved = {"dy": given["dy"], "x": given["x"], "mean": outputs["mean"], "rstd": outputs["rstd"]}
    gradients = chain.add(NORM_BACKWARD, saved, NormBackwardOptions(bias_gradient=True))
    mean, dbias = chain.runner([outputs["mean"], gradients["dbias"]], x)(tuple(arrays.values()), None)
    np.testing.assert_allclose([mean, statistics["running_mean"]], [x.mean((0, 2, 3))] * 2, 1e-5)
    np.testing.assert_allclose(dbias, dy.sum((0, 2, 3)), 1e-5)
    with pytest.raises(tw.UnsupportedError, match="dense copy of x"):
        chain.add(NORM, {"x": Buffer(1, NUMPY.view(x[..., ::2]))}, NormOptions())


X, ONES = np.zeros((2, 4, 3), np.float32), np.ones(4, np.float32)
TRAINING = {"training": True}


@pytest.mark.parametrize(
    ("fn", "arguments", "options", "words"),
    [
        (tw.batch_norm, (X,), {}, "inference needs running_mean"),
        (tw.batch_norm, (X, ONES), {}, "only one of running_mean and running_var"),
        (tw.batch_norm, (X[:1, :, :1],), TRAINING, "one value and no variance"),
        (tw.batch_norm, (ONES,), TRAINING, "0 to 3 spatial axes"),
        (tw.batch_norm, (X.astype(np.int32),), TRAINING, "x has dtype int32"),
        (tw.batch_norm, (X, ONES[:3], ONES), {}, r"running_mean has shape \(3,\)"),
        (tw.batch_norm, (X, ONES, ONES, ONES.astype(np.float16)), {}, "weight has dtype fp16"),
        (tw.batch_norm, (X, np.broadcast_to(ONES, 4), ONES), TRAINING, "running_mean is read-only"),
        (tw.batch_norm, (X, ONES, torch.ones(4)), {}, "running_var is a torch tensor"),
        (
            tw.batch_norm,
            (torch.ones(2, 4), torch.ones(4, requires_grad=True), torch.ones(4)),
            {},
            "no gradient",
        ),
        (tw.batch_norm, (X, ONES, ONES), {"momentum": None}, "momentum=None is not a number"),
        (tw.batch_norm, (X, ONES, ONES), {"eps": -1}, "eps=-1 is out of range"),
        (tw.batch_norm, (X, ONES, ONES), {"activation": "gelu"}, "activation='gelu' is unknown"),
        (tw.batch_norm, (X, ONES, ONES), {"out": X}, "out overlaps x"),
        (tw.group_norm, (X, 3), {}, "groups=3 does not divide"),
        (tw.group_norm, (X, None), {}, "groups=None is not an integer"),
        (tw.group_norm, (X, 2), {"layout": "NHWC"}, "names 4 axes"),
    ],
)
def test_refusals(fn, arguments, options, words):
    with pytest.raises(tw.TilewrightError, match=words):
        fn(*arguments, **options)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, 4])
@ORDERS
def test_more_than_two_to_the_31_elements(last, groups):
    """All samples are the same, so a small batch gives the answer."""
    form = torch.channels_last if last else torch.contiguous_format
    generator = torch.Generator("cuda").manual_seed(0)
    sample, gradient = torch.randn(2, 1, 64, 256, 256, generator=generator, device="cuda").half()

    def run(batch):
        x, dy = (each.expand(batch, -1, -1, -1).contiguous(memory_format=form) for each in (sample, gradient))
        x.requires_grad_()
        y = tw.group_norm(x, groups) if groups else tw.batch_norm(x, training=True)
        return y.detach(), torch.autograd.grad(y, x, dy)[0]

    for large, small in zip(run(520), run(2), strict=True):
        assert large.numel() > 2**31
        for at in (0, 511, 512, 519):
            torch.testing.assert_close(large[at], small[0], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("shape", [(64, 512, 7, 7), (1, 16384, 8, 8), (2, 64, 112, 112)], ids=str)
@pytest.mark.parametrize("options", [{"groups": 1}, {"groups": None}, {"training": False}], ids=str)
def test_small_planes_share_a_task_on_the_cpu(cpu, shape, options):
    x, given = np.empty(shape, np.float32), running(shape[1]) if "training" in options else {}
    found = cpu.explain(norm, x, **options, **given)
    launches = found.instance.lower(found.problem, found.device).launches
    assert max(each.items for each in launches) <= x.size // 1024
