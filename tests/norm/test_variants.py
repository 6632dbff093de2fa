"""Every variant of the norms and of their gradient, forced, against the reference."""

import numpy as np
import pytest
from norm_calls import affine, norm, norm_backward, normal, running, saved_statistics

import tilewright as tw

# name: (shape, channels last in memory, groups, training, dtype, the parameters' dtype, activation)
CASES = {
    "batch-first": ((5, 3, 6, 20), False, None, True, "bf16", "fp32", "relu"),
    "batch-last": ((3, 24, 7, 9), True, None, True, "fp16", "fp16", None),
    "group-first": ((2, 6, 3, 4, 5), False, 2, True, "fp32", "fp32", "silu"),
    "group-last": ((2, 12, 150), True, 2, True, "bf16", "bf16", "silu"),
    "inference-first": ((3, 4, 7, 7), False, None, False, "fp16", "fp32", "silu"),
    "inference-last": ((3, 10, 5, 5), True, None, False, "fp32", "fp32", "relu"),
    "no-spatial-axes": ((70, 3), False, None, True, "fp64", "fp64", "silu"),
    "groups-of-vectors": ((3, 8), False, 2, True, "fp32", None, None),
    "one-channel": ((3, 1, 33, 35), True, None, True, "fp32", None, None),
    "257-channels": ((4, 257, 2), True, None, True, "bf16", "bf16", "relu"),
    "odd-planes": ((9, 8, 7, 7), False, None, True, "fp64", "fp64", None),
    "instance-norm": ((2, 3, 41, 31), False, 3, True, "fp16", "fp32", "relu"),
    "one-group": ((2, 5, 9, 9), True, 1, True, "fp64", "fp64", None),
    "one-value": ((2, 3, 1), False, 3, True, "fp32", "fp32", None),
    "three-channels": ((2, 3, 25, 25), True, None, True, "fp16", "fp32", None),
}
QUICK = ["batch-first", "group-last", "inference-last"]


def instances_for(machine, fn, x, /, **arguments):
    """One instance of each GPU variant that fits, or both foldings of the CPU's. A real GPU runs them all."""
    found = machine.explain(fn, x, **arguments)
    fitting = [each for each in tw.instances(fn.op.name) if each.supports(found.problem, found.device)]
    if machine.device.kind != "interpret":
        return fitting
    return list({each.variant: each for each in reversed(fitting)}.values())


def case_arguments(name):
    shape, last, groups, training, dtype, parameters, activation = CASES[name]
    arguments = {"groups": groups, "training": training, "activation": activation}
    if parameters:
        arguments |= affine(shape[1], parameters)
    return normal(shape, dtype, channels_last=last), arguments


@pytest.mark.slow_except(name=QUICK)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(4)
def test_forward(machine, name):
    x, arguments = case_arguments(name)
    if not arguments["training"]:
        arguments |= running(x.shape[1], CASES[name][5])
    for instance in instances_for(machine, norm, x, **arguments):
        machine.check(norm, x, **arguments, config=instance, copies=0)


@pytest.mark.slow_except(name=QUICK)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(3)
def test_backward(machine, name):
    x, arguments = case_arguments(name)
    shape, last, groups, _, dtype, *_ = CASES[name]
    dy = normal(shape, dtype, 1, channels_last=last)
    arguments |= {"x": x} | saved_statistics(shape, groups, dtype)
    for instance in instances_for(machine, norm_backward, dy, **arguments):
        machine.check(norm_backward, dy, **arguments, config=instance, copies=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["batch-first", "group-first", "inference-first", "inference-last"])
def test_backward_without_parameter_gradients(machine, name):
    """Inference takes the running statistics here, as PyTorch's operator does."""
    x, arguments = case_arguments(name)
    shape, last, groups, training, dtype, *_ = CASES[name]
    dy = normal(shape, dtype, 1, channels_last=last)
    arguments |= {"x": x, "parameters": False}
    arguments |= saved_statistics(shape, groups, dtype) if training else running(shape[1])
    for instance in instances_for(machine, norm_backward, dy, **arguments):
        machine.check(norm_backward, dy, **arguments, config=instance)


@pytest.mark.slow_except(last=[False], groups=[None])
@pytest.mark.parametrize("groups", [None, 1])
@pytest.mark.parametrize("last", [False, True])
def test_split_sums_on_the_cpu_do_not_depend_on_the_threads(cpu, last, groups):
    shape = (3 if groups is None else 1, 5, 301, 403)
    x, dy = (normal(shape, "bf16", seed, channels_last=last) for seed in (0, 1))
    options = {"groups": groups, "activation": "relu", **affine(5)}
    saved = {"x": x, **saved_statistics(shape, groups, "bf16")}
    assert cpu.explain(norm, x, **options).launches == 3
    results = cpu.check(norm, x, **options) + cpu.check(norm_backward, dy, **saved, **options)
    tw.set_num_threads(1)
    try:
        alone = norm(x, **options) + norm_backward(dy, **saved, **options)
    finally:
        tw.set_num_threads(None)
    assert all(np.array_equal(a, b) for a, b in zip(results, alone, strict=True))
