"""Adaptive pooling, norms and unpooling."""

import random

import numpy as np
import pytest
import torch
from support import DISGUISES, assert_same, disguise, reference, sample
from torch.nn import functional

import tilewright as tw


def in_order(x, pick):
    """The array in either memory order, perhaps disguised."""
    x = pick([x, np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)])
    return disguise(x, pick(("dense",) * 3 + DISGUISES))


@pytest.mark.parametrize("size", range(1, 14))
def test_adaptive_reference_agrees_with_pytorch(size):
    x = sample((1, 2, size, 5), "fp64", size, special=0)
    for out in range(1, 16):
        values, indices = functional.adaptive_max_pool2d(torch.from_numpy(x), (out, 3), return_indices=True)
        got = reference(tw.adaptive_max_pool, x, (out, 3), return_indices=True)
        assert_same(got[0], values.numpy())
        assert_same(got[1], indices.numpy())
        wanted = functional.adaptive_avg_pool2d(torch.from_numpy(x), (out, None))
        np.testing.assert_allclose(reference(tw.adaptive_avg_pool, x, (out, None))[0], wanted, atol=1e-14)


@pytest.mark.slow_except(seed=[0])
@pytest.mark.parametrize("seed", range(12))
def test_adaptive_kernels(machine, seed):
    pick = random.Random(seed).choice
    for _ in range(10 if machine.device.kind == "cpu" else 1):
        sizes = [pick([3, 5, 8]) for _ in range(pick([0, 1, 1, 2]))] + [pick([5, 11, 14])]
        outs = [pick([1, 2, 3, None]) for _ in sizes[1:]] + [pick([3, 17])]
        x = in_order(sample((1, pick([1, 4]), *sizes), ["fp32", "int8"][seed % 2], seed, special=0.02), pick)
        tile = pick([None, "pool_tile_128x2_2x1_1x1", "pool_boxes_v1_o64_t2x2_u2_w4"])
        config = {"variant": "lines", "line": pick([4, 8192])} if machine.device.kind == "cpu" else tile
        if seed % 4 < 2:
            machine.check(tw.adaptive_avg_pool, x, outs, config=config)
        else:
            options = {"return_indices": True, "index_mode": pick(["plane", "flat", "window"])}
            machine.check(tw.adaptive_max_pool, x, outs, **options, index_dtype="int32", config=config)


def test_even_adaptive_windows_are_plain_ones():
    x = np.zeros((1, 1, 13, 12), np.float32)
    assert tw.explain(tw.adaptive_avg_pool, x, 6).problem == tw.explain(tw.avg_pool, x, (3, 2), 2).problem


def test_adaptive_sizes_of_none_and_0(machine):
    x = sample((1, 2, 3, 4), special=0)
    assert_same(machine.run(tw.adaptive_avg_pool, x, None), x)
    assert machine.run(tw.adaptive_max_pool, x, (0, None)).shape == (1, 2, 0, 4)
    assert machine.run(tw.adaptive_avg_pool, x[:0], 3).shape == (0, 2, 3, 3)


@pytest.mark.parametrize("p", [1, 2, 3, 0.5, 2.5])
def test_norm_reference_agrees_with_pytorch(p):
    x = sample((2, 3, 7, 8), "fp64", special=0)
    wanted = functional.lp_pool2d(torch.from_numpy(x).abs(), p, (3, 2), 2)
    np.testing.assert_allclose(reference(tw.lp_pool, x, p, (3, 2), 2)[0], wanted, rtol=1e-13)


@pytest.mark.slow_except(p=[2])
@pytest.mark.parametrize(
    ("p", "dtype"), [(1, "bf16"), (2, "fp32"), (3, "fp8_e4m3"), (0.7, "fp64"), (2.5, "fp32")]
)
@pytest.mark.sampled(2)
def test_norm_kernels(machine, p, dtype):
    pick = random.Random(p).choice
    for geometry in [(3, 2, 1), (8,), ((2, 7), 1, "same"), (2, 3, 3, 2)]:
        machine.check(tw.lp_pool, in_order(sample((1, 4, 8, 8), dtype, special=0.02), pick), p, *geometry)


def test_a_high_power_does_not_overflow(machine):
    x = np.array([[[1000, -2000, 0, 0]]], np.float16)
    assert_same(machine.run(tw.lp_pool, x, 40, 2), np.array([[[2000, 0]]], np.float16))


@pytest.mark.parametrize("seed", range(8))
def test_unpool_kernels(machine, seed):
    pick, dtype = random.Random(seed).choice, ["fp32", "bf16"][seed % 2]
    for _ in range(10 if machine.device.kind == "cpu" else 2):
        shape = (2, pick([1, 3, 8]), *(pick([1, 2, 5]) for _ in range(pick([1, 2, 3]))))
        size, mode = [pick([1, 3, 4]) for _ in range(pick([1, 2, 4]))], pick(["plane", "flat"])
        places = np.prod(size) * (shape[0] * shape[1] if mode == "flat" else 1)
        indices = np.random.default_rng(seed).integers(-1, places, shape)
        options = {
            "output_size": size,
            "index_mode": mode,
            "layout": pick(["channels_first", "channels_last"]),
        }
        if options["layout"] == "channels_last":
            shape, indices = (shape[0], *shape[2:], shape[1]), np.moveaxis(indices, 1, -1)
        values = in_order(sample(shape, dtype, seed), pick)
        machine.check(tw.max_unpool, values, indices=in_order(indices, pick), **options)


@pytest.mark.slow_except(seed=range(4))
@pytest.mark.parametrize("seed", range(24))
def test_unpool_by_cells(gpu, seed):
    """Every third case has a stray index, which also names another value's place."""
    pick, layout = random.Random(seed).choice, ["channels_first", "channels_last"][seed % 2]
    window = [pick([1, 2, 2, 2, 3, 4]) for _ in range(pick([1, 2, 2, 3]))]
    sizes = [taps * pick([2, 4]) + pick([0, 0, taps - 1]) for taps in window]
    channels, dtype = pick([1, 3, 8]), pick(["fp16", "int8", "fp64"])
    x = sample((2, *sizes, channels) if seed % 2 else (2, channels, *sizes), dtype, seed)
    options = {"layout": layout, "return_indices": True, "index_dtype": pick(["int32", "int64"])}
    values, indices = reference(tw.max_pool, x, window, **options)
    indices.flat[1] = -1
    if seed % 3 == 0:
        indices.flat[-1] = np.moveaxis(indices, -1 if seed % 2 else 1, 1)[-1, -1].flat[0]
    options = {"indices": disguise(indices, pick(("dense",) * 9 + DISGUISES)), "output_size": sizes}
    gpu.check(tw.max_unpool, values, **options, layout=layout, config="unpool_cells_v8_w4")


def test_unpool_by_hand(machine):
    values, indices = np.array([[[1, 2, 3, 4]]], np.float32), np.array([[[3, -1, 3, 0]]])
    got = machine.run(tw.max_unpool, values, indices=indices, output_size=(2, 2))
    assert got.tolist() == [[[[4, 0], [0, 3]]]]
    nothing = machine.run(tw.max_unpool, values[..., :0], indices=indices[..., :0], output_size=3)
    assert nothing.tolist() == [[[0, 0, 0]]]


@pytest.mark.parametrize("index", [-2, 4, 2**32 + 1])
def test_unpool_index_out_of_range(machine, index):
    values, options = np.ones((1, 1, 2), np.float32), {"indices": np.array([[[index, 2]]]), "output_size": 4}
    if machine.device.kind == "cpu":
        with pytest.raises(tw.ArgumentError, match="out of range; output_size allows -1 to 3"):
            machine.run(tw.max_unpool, values, **options)
    else:
        assert machine.run(tw.max_unpool, values, **options).tolist() == [[[0, 0, 1, 0]]]


X = np.zeros((1, 1, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tw.lp_pool(X, 0, 2), "p=0"),
        (lambda: tw.lp_pool(X, float("inf"), 2), "max_pool"),
        (lambda: tw.lp_pool(X, float("nan"), 2), "p=nan"),
        (lambda: tw.lp_pool(X, "2", 2), "p='2'"),
        (lambda: tw.lp_pool(X.astype(int), 2, 2), "needs floats"),
        (lambda: tw.adaptive_avg_pool(X, -1), "output_size=-1"),
        (lambda: tw.adaptive_avg_pool(X, (2, 2)), "2 entries"),
        (lambda: tw.adaptive_avg_pool(X, 2**50), "limit"),
        (lambda: tw.max_unpool(X, None, 8), "indices=None"),
        (lambda: tw.max_unpool(X, [[[0, 1, 2, 3]]], 8), "indices is a builtins.list"),
        (lambda: tw.max_unpool(X, X.astype(int), 8, index_mode="window"), "index_mode"),
        (lambda: tw.max_unpool(X, X.astype(int), ()), "output_size"),
        (lambda: tw.max_unpool(X, X.astype(int), 2**60), "limit"),
        (lambda: tw.max_unpool(X, (same := X.astype(np.int32)), 4, out=same.view(np.float32)), "overlaps"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(tw.TilewrightError, match=words):
        call()
