"""`block_reduce`, judged by NumPy and scikit-image, in memory, in files and on a Dask cluster."""

import random
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from support import DISGUISES, assert_same, disguise, sample

import tilewright as tw
from tilewright.api import block_runner
from tilewright.runtime.cache import forget_plans

OPS = ("mean", "sum", "max", "min")
FOUR_AXES = (2, 2, 2, 2)  # more than a pooling has


def by_numpy(x, block, op, edge="partial", propagate_nan=True):
    """One call of NumPy for each block."""
    function = getattr(np, op if propagate_nan else f"nan{op}")
    rounded = [extent + (size - 1) * (edge == "partial") for extent, size in zip(x.shape, block, strict=True)]
    y = np.zeros(np.array(rounded, int) // np.array(block, int), tw.reduce(x.ravel()[:0], op).dtype)
    with warnings.catch_warnings(action="ignore"):
        for at in np.ndindex(y.shape):
            y[at] = function(
                x[tuple(slice(i * size, (i + 1) * size) for i, size in zip(at, block, strict=True))]
            )
    return y


def draw(pick, dtype):
    rank = pick([0, 1, 2, 2, 3, 3, 4, 5, 6])
    shape = [pick([1, 2, 3, 5] if rank > 3 else [1, 3, 4, 7, 18]) for _ in range(rank)]
    block = [pick([1, 1, 2, 2, 3, 17]) for _ in shape]
    return sample(shape, dtype, pick(range(99)), special=0.03), block


@pytest.mark.slow_except(op=["mean"])
@pytest.mark.parametrize(("op", "dtype"), [("mean", "uint8"), ("max", "fp64")])
def test_against_numpy(op, dtype):
    pick = random.Random(op + dtype).choice
    for _ in range(12):
        x, block = draw(pick, dtype)
        options = {
            "edge": pick(["partial", "partial", "trim"]),
            "propagate_nan": op == "mean",
        }
        wanted = by_numpy(x, block, op, **options)
        x = pick([x, x, x.copy("F"), disguise(x, pick(DISGUISES[:3]))])
        out = pick([None, None, np.zeros_like(wanted)])
        got = tw.block_reduce(x, block, op, **options, out=out)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert out is None or got is out
        np.testing.assert_allclose(got, wanted, atol=1e-13)


@pytest.mark.parametrize("op", OPS)
def test_against_scikit_image(op):
    measure, data = pytest.importorskip("skimage.measure"), pytest.importorskip("skimage.data")
    photograph = data.astronaut()
    wanted = measure.block_reduce(photograph, (4, 4, 1), getattr(np, op))
    np.testing.assert_array_equal(tw.block_reduce(photograph, (4, 4, 1), op), wanted)


@pytest.mark.slow_except(block=[(2, 2, 1, 1)])
@pytest.mark.parametrize("block", [(2, 2, 1, 1), FOUR_AXES])
def test_rounding_on_each_back_end(machine, block):
    x = sample((3, 4, 2, 3), "int8")
    got = machine.run(tw.block_reduce, x, block, dtype=np.int8, rounding="nearest")
    assert_same(got, np.rint(by_numpy(x, block, "mean")).astype(np.int8))


def test_explain_shows_the_pooling():
    x = np.zeros((3, 9, 601), np.uint8).transpose(1, 2, 0)
    found = tw.explain(tw.block_reduce, x, (2, 2, 1), edge="trim")
    assert (found.problem.output.shape, found.instance.walk) == ((3, 4, 300), "blocks")
    with pytest.raises(tw.UnsupportedError, match="run as reductions"):
        tw.explain(tw.block_reduce, np.zeros(FOUR_AXES), 2)


def test_memory_order_and_empty_results():
    assert tw.block_reduce(np.zeros((8, 12), np.uint8, "F"), 2).flags.f_contiguous
    assert tw.block_reduce(np.zeros((0, 5), np.uint8), 2).shape == (0, 3)
    assert tw.block_reduce(np.zeros((3, 5), np.uint8), 4, edge="trim").shape == (0, 1)


@pytest.mark.slow_except(op=["mean"])
@pytest.mark.parametrize(("block", "op"), [((2, 2, 1, 1), "mean"), (FOUR_AXES, "min")])
def test_gradients(device, block, op):
    x = torch.randn(2, 2, 3, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inputs = (x.to(device).transpose(0, 2).requires_grad_(),)
    assert torch.autograd.gradcheck(lambda x: tw.block_reduce(x, block, op), inputs, fast_mode=True)
    if op == "min":  # of equal elements, one gets it all
        ties = torch.zeros(x.shape, dtype=x.dtype, device=device, requires_grad=True)
        tw.block_reduce(ties, block, op).sum().backward()
        assert ties.grad.unique().tolist() == [0, 1]


@pytest.mark.slow
def test_tracing(device):
    block = (2, 2, 1, 1)
    x = torch.from_numpy(sample((3, 4, 2, 2), "fp64", special=0)).to(device).requires_grad_()
    traced = torch.compile(lambda x: tw.block_reduce(x, block), backend="aot_eager", fullgraph=True)
    results = traced(x), tw.block_reduce(x, block)
    assert torch.equal(*results)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in results))


@pytest.mark.slow_except(order=["="], block=[(2, 2, 1, 1)])
@pytest.mark.parametrize(("order", "block"), [("=", (2, 2, 1, 1)), ("S", (2, 2, 1, 1)), ("=", FOUR_AXES)])
def test_files_need_no_temporary_of_their_size(tmp_path, monkeypatch, order, block):
    monkeypatch.setattr(block_runner, "_SLAB_ELEMENTS", 1 << 14)
    data = sample((65, 63, 32, 8), "int16")
    wanted = tw.block_reduce(torch.from_numpy(data), block, "sum").numpy()
    np.save(tmp_path / "x.npy", data.astype(data.dtype.newbyteorder(order)))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", wanted.dtype.newbyteorder(order), wanted.shape)
    tw.block_reduce(x, block, "sum", out=out)  # which compiles
    out[...] = 0
    tracemalloc.start()
    tw.block_reduce(x, block, "sum", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    forget_plans()
    assert peak < min(x.nbytes, out.nbytes) / 4
    np.testing.assert_array_equal(out, wanted)
    np.testing.assert_array_equal(wanted.sum(), data.sum())


def random_chunks(pick, shape):
    cuts = [sorted(pick(range(extent + 1)) for _ in range(pick([0, 1, 3]))) for extent in shape]
    return tuple(
        tuple(np.diff([0, *each, extent]).tolist()) for each, extent in zip(cuts, shape, strict=True)
    )


@pytest.mark.slow
def test_any_chunking_gives_the_whole_arrays_bits():
    da, pick = pytest.importorskip("dask.array"), random.Random(0).choice
    for shape, block in [((9, 600), (3, 4)), ((5, 40, 9), (2, 17, 1)), ((3, 5), (4, 2)), ((), ())]:
        x = np.random.default_rng(0).normal(size=shape)
        for chunks in (random_chunks(pick, shape), random_chunks(pick, shape), block):
            edge = pick(["partial", "trim"])
            lazy = tw.block_reduce(da.from_array(x, chunks), block, edge=edge)
            wanted = tw.block_reduce(x, block, edge=edge)
            assert (lazy.shape, lazy.dtype) == (wanted.shape, wanted.dtype)
            assert_same(np.asarray(lazy.compute(scheduler="synchronous")), wanted)


@pytest.mark.slow
def test_on_a_cluster(tmp_path):
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    x = sample((21, 30, 3), "uint8")
    lazy = tw.block_reduce(da.from_array(x, (3, 13, 3)), (4, 4, 1), "max")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same(client.compute(lazy).result(), by_numpy(x, (4, 4, 1), "max"))


def test_a_dask_array_is_checked_but_not_computed():
    da = pytest.importorskip("dask.array")
    x = da.zeros((1 << 20, 1 << 20), dtype=np.uint8, chunks=1 << 18)
    lazy = tw.block_reduce(x, 3, "sum")
    assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, (349526, 349526), np.int64)
    for array, options, words in [
        (x, {"op": "median"}, "op='median' is unknown"),
        (x, {"out": x}, "store"),
        (x[0][x[0] > 0], {}, "compute_chunk_sizes"),
    ]:
        with pytest.raises(tw.ArgumentError, match=words):
            tw.block_reduce(array, 2, **options)


IMAGE = np.zeros((4, 6), np.float32)


@pytest.mark.parametrize(
    ("x", "options", "words"),
    [
        (IMAGE, {"block": (2, 2, 1)}, "has 3 entries"),
        (IMAGE, {"block": 0}, "block=0 is out of range"),
        (IMAGE, {"block": 2.0}, "not an integer"),
        (IMAGE, {"op": np.mean}, "not a string"),
        (IMAGE, {"edge": "pad"}, "edge='pad' is unknown"),
        (IMAGE, {"op": "max", "rounding": "nearest"}, "only to a mean"),
        (IMAGE, {"dtype": "int32"}, "not a float type"),
        (IMAGE, {"out": IMAGE.T.copy()}, r"result's shape, \(2, 3\)"),
        (IMAGE, {"out": IMAGE[:2, :3]}, "out overlaps x"),
        (IMAGE.tolist(), {}, "pass a NumPy array"),
        (torch.zeros(4, 6, requires_grad=True), {"out": torch.zeros(2, 3)}, "lose its gradient"),
    ],
)
def test_errors(x, options, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.block_reduce(x, **{"block": 2} | options)
